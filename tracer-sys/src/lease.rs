//! Read leases. Whoever opens a leased file for writing waits until the lease is given up.

use std::fs::File;
use std::os::fd::AsRawFd;

const F_SETSIG: i32 = 10;

fn control(file: &File, command: i32, argument: i32) -> i32 {
    // SAFETY: none of the commands used here takes an address.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

/// Fails if the file is open for writing, or its file system has no leases.
pub fn take(file: &File) -> bool {
    // The default signal for a waiting writer would kill us. This one is ignored.
    control(file, F_SETSIG, libc::SIGURG) == 0
        && control(file, libc::F_SETLEASE, libc::F_RDLCK) == 0
}

/// Whether a writer waits for a lease that has been taken.
pub fn is_wanted(file: &File) -> bool {
    control(file, libc::F_GETLEASE, 0) == libc::F_UNLCK
}

pub fn give_up(file: &File) {
    control(file, libc::F_SETLEASE, libc::F_UNLCK);
}
