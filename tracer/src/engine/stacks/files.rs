//! Opening files that other users control.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, open, openat2};

/// Names a file without opening it, which for a device or a pipe would have effects.
const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

pub fn descriptor_path(file: impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// Opens a regular file, and nothing else.
pub fn regular(path: impl AsRef<Path>) -> io::Result<File> {
    reopen(open(path.as_ref(), LOCATE, Mode::empty())?)
}

pub fn folder(path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let flags = LOCATE | OFlags::DIRECTORY;
    Ok(open(path.as_ref(), flags, Mode::empty())?)
}

/// Finds `path` with `root` for its root, through no symbolic link.
pub fn locate_in(root: impl AsFd, path: impl AsRef<Path>) -> io::Result<OwnedFd> {
    let how = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
    Ok(openat2(root, path.as_ref(), LOCATE, Mode::empty(), how)?)
}

/// As [`regular`], for a path that [`locate_in`] finds.
pub fn regular_in(root: impl AsFd, path: impl AsRef<Path>) -> io::Result<File> {
    reopen(locate_in(root, path)?)
}

fn reopen(located: OwnedFd) -> io::Result<File> {
    if FileType::from_raw_mode(fstat(&located)?.st_mode) != FileType::RegularFile {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Not blocking, or the holder of a lease could keep us waiting.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(open(descriptor_path(&located), flags, Mode::empty())?.into())
}

/// Changes when a file is written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Version(u64, i64, i64);

impl Version {
    pub fn of(file: &File) -> Option<Self> {
        let status = file.metadata().ok()?;
        Some(Self(status.size(), status.mtime(), status.mtime_nsec()))
    }
}
