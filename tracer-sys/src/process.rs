//! Forking, and the dispositions of signals.

use std::io;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};

use rustix::process::{Pid, Signal};

/// Runs `child` in a new process, which then exits with the status that it returns. Call this
/// before any thread has been started, or take no lock in the child: it would wait for ever on one
/// that a thread held.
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

/// Makes a write past `ulimit -f` fail like any other, where it would have killed us. A program that
/// we start does not inherit a handler, as it would an ignored signal.
pub fn survive_file_size_limit() {
    extern "C" fn go_on(_: libc::c_int) {}
    if !is_ignored(Signal::XFSZ) {
        let handler = go_on as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // SAFETY: the handler does nothing.
        unsafe { libc::signal(libc::SIGXFSZ, handler) };
    }
}

/// Our process group and session. Either is 0, which rustix cannot express, when its leader is
/// outside our PID namespace.
pub fn group_and_session() -> (i32, i32) {
    // SAFETY: neither has preconditions.
    unsafe { (libc::getpgrp(), libc::getsid(0)) }
}

/// The signal that an [`Interruption`] is holding back, or 0.
static HELD: AtomicI32 = AtomicI32::new(0);

/// Holds back SIGINT and SIGTERM, so that slow work can stop and tidy up. Dropping it delivers one
/// that has come.
pub struct Interruption([(libc::c_int, libc::sighandler_t); 2]);

impl Interruption {
    pub fn hold() -> Self {
        extern "C" fn note(signal: libc::c_int) {
            HELD.store(signal, Ordering::Relaxed);
        }
        let handler = note as extern "C" fn(libc::c_int) as libc::sighandler_t;
        // SAFETY: the handler only stores to an atomic.
        let catch = |signal| (signal, unsafe { libc::signal(signal, handler) });
        Self([libc::SIGINT, libc::SIGTERM].map(catch))
    }

    pub fn has_come(&self) -> bool {
        HELD.load(Ordering::Relaxed) != 0
    }
}

impl Drop for Interruption {
    fn drop(&mut self) {
        for (signal, previous) in self.0 {
            // SAFETY: it was the disposition before.
            unsafe { libc::signal(signal, previous) };
        }
        if let signal @ 1.. = HELD.swap(0, Ordering::Relaxed) {
            // SAFETY: no handler is installed, and raising a signal has no preconditions.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
    }
}
