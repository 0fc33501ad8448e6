//! From a command's name to the program that will run.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::files;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The kernel's limits on a `#!` line, and on scripts that run scripts.
const SCRIPT_LINE: u64 = 256;
const SCRIPT_DEPTH: usize = 5;

/// Searches `PATH`, as `execvp` would.
pub fn find_program(name: &OsStr) -> Result<PathBuf> {
    let runnable = |path: &Path| -> io::Result<()> {
        access(path, Access::EXEC_OK)?;
        if path.is_dir() {
            Err(Errno::ISDIR.into())
        } else {
            Ok(())
        }
    };
    if name.as_encoded_bytes().contains(&b'/') {
        runnable(name.as_ref()).with_context(|| format!("cannot run `{}`", name.display()))?;
        return Ok(name.into());
    }
    let folders = std::env::var_os("PATH").unwrap_or_else(|| DEFAULT_PATH.into());
    // An empty entry is the current folder; without the dot, `exec` would search again.
    let mut paths =
        std::env::split_paths(&folders).map(|folder| Path::new(".").join(folder).join(name));
    match paths.find(|path| runnable(path).is_ok()) {
        Some(path) => Ok(path),
        None => bail!("cannot run `{}`: command not found", name.display()),
    }
}

/// The programs that run, one after another, when `path` does: itself or, for a script, the
/// interpreter on its `#!` line, after `env` if that is named first.
pub fn programs_behind(path: &Path) -> Vec<PathBuf> {
    let mut programs = vec![path.to_owned()];
    for _ in 0..SCRIPT_DEPTH {
        let last = programs.last().and_then(|path| files::regular(path).ok());
        let start = last.and_then(|file| files::start_of(&file, SCRIPT_LINE).ok());
        let Some(script) = start.as_ref().and_then(|start| start.strip_prefix(b"#!")) else {
            break;
        };
        programs.pop();
        let line = script.split(|&byte| byte == b'\n').next().unwrap_or(script);
        let words = line.split(u8::is_ascii_whitespace);
        for word in words.filter(|word| !word.is_empty() && !word.starts_with(b"-")) {
            let name = OsStr::from_bytes(word);
            programs.push(find_program(name).unwrap_or_else(|_| name.into()));
            if !word.ends_with(b"/env") {
                break;
            }
        }
    }
    programs
}
