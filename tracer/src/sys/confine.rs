//! Limits on a forked child that reads untrusted files.

use std::os::fd::{AsRawFd, BorrowedFd};

/// Closes every other descriptor. Call it only in a child that never returns to their owners.
pub fn close_all_but(kept: BorrowedFd<'_>) {
    let kept = kept.as_raw_fd() as u32;
    let below = kept.checked_sub(1).map(|last| (0, last));
    for (first, last) in below.into_iter().chain([(kept + 1, u32::MAX)]) {
        // SAFETY: the caller never uses or drops those descriptors.
        unsafe { libc::syscall(libc::SYS_close_range, first, last, 0) };
    }
}

/// From now on, files are opened with this user's and this group's rights. Without the privilege
/// to change them, nothing happens.
pub fn open_files_as(user: u32, group: u32) {
    // SAFETY: neither has preconditions.
    unsafe {
        libc::setfsgid(group);
        libc::setfsuid(user);
    }
}
