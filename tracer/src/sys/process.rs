//! Forking, and the dispositions of signals.

use std::io;
use std::mem::MaybeUninit;

use rustix::process::{Pid, Signal};

/// Runs `child` in a new process, which then exits with the status that it returns. Call this
/// before any thread has been started: the child would wait for ever on a lock that one held.
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    // SAFETY: the child has a copy of all memory, and never returns into our caller.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Pid::from_raw(pid).map_or_else(|| exit_at_once(child()), Ok),
    }
}

/// Exits without flushing anything, so that a stalled reader cannot delay it.
pub fn exit_at_once(status: u8) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

pub fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the call only fills in `action`, for which zeros are valid too.
    unsafe {
        libc::sigaction(signal.as_raw(), std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Gives a signal its default action.
pub fn reset(signal: Signal) {
    // SAFETY: no handler is installed.
    unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
}

/// Our process group and session. Either is 0, which rustix cannot express, when its leader is
/// outside our PID namespace.
pub fn group_and_session() -> (i32, i32) {
    // SAFETY: neither has preconditions.
    unsafe { (libc::getpgrp(), libc::getsid(0)) }
}
