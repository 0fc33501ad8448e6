//! The compiler's way to files.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tracer_ebpf::System;

use crate::sys::tracefs;
use tracer_report::notice;

pub struct Files;

impl System for Files {
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn read_tracefs(&self, name: &str) -> io::Result<Vec<u8>> {
        tracefs::read(name)
    }

    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)> {
        // A traced process chooses these paths, and merely opening a device or a FIFO can do harm.
        let (handle, alias) = pin(path)?;
        if !handle.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok((File::open(&alias)?, fs::read_link(&alias)?))
    }

    fn pending_command(&self, pid: u32) -> Option<PathBuf> {
        let look = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        // This fails unless the process is our child.
        waitid(WaitId::Pid(Pid::from_raw(pid.try_into().ok()?)?), look).ok()?;
        command_name(&std::env::args_os().collect::<Vec<_>>())
    }

    fn warn(&self, message: &str) {
        notice!("{message}");
    }
}

/// Holds what is at `path` without opening it, and gives a path that means it while it is held.
pub fn pin(path: &Path) -> io::Result<(File, PathBuf)> {
    let handle = File::options()
        .read(true)
        .custom_flags(libc::O_PATH)
        .open(path)?;
    let alias = format!("/proc/self/fd/{}", handle.as_raw_fd());
    Ok((handle, alias.into()))
}

/// The first word after `--`, or of the value of `-c`.
fn command_name(words: &[OsString]) -> Option<PathBuf> {
    let mut rest = words.iter().skip_while(|&word| word != "--");
    rest.nth(1).map(PathBuf::from).or_else(|| {
        let value = words.iter().enumerate().find_map(|(index, word)| {
            let flags = word.as_bytes().strip_prefix(b"-")?;
            match &flags[flags.iter().position(|flag| !b"CeFlqSvwZ".contains(flag))?..] {
                b"c" => words.get(index + 1).map(|next| next.as_bytes()),
                other => other.strip_prefix(b"c"),
            }
        })?;
        let name = value
            .split(u8::is_ascii_whitespace)
            .find(|it| !it.is_empty())?;
        Some(OsStr::from_bytes(name).into())
    })
}
