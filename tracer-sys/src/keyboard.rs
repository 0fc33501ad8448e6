//! Single keys from the terminal on standard input, which is put back as it was however we end.
//!
//! Dropping the [`Keyboard`] puts it back, and so do Ctrl-Z, Ctrl-\ and an abort. For SIGKILL and
//! every other sudden end there is a child process, which does it once we are gone.

use std::io::{self, PipeWriter};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::fs::{Mode, OFlags};
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::stdio::stdin;
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

const CONTROL_L: u8 = 0x0c;
/// Tells our modes from those of a line editor, which sets `VTIME` to 0. While `VMIN` is 1, it delays no read.
const OUR_VTIME: u8 = 201;
/// The signals that stop or end us with no chance to drop anything.
const SUDDEN: [Signal; 3] = [Signal::TSTP, Signal::QUIT, Signal::ABORT];

struct Modes {
    found: Termios,
    ours: Termios,
}

static MODES: OnceLock<Modes> = OnceLock::new();
static HAS_RESUMED: AtomicBool = AtomicBool::new(false);

pub struct Keyboard {
    /// Opened anew, so that our reads never wait and those of the shell still do.
    terminal: OwnedFd,
    /// The child, and the pipe whose closing wakes it.
    keeper: Option<(Pid, PipeWriter)>,
}

impl Keyboard {
    /// `None` unless standard input is our terminal, and we are in its foreground.
    pub fn take() -> Option<Self> {
        let found = termios::tcgetattr(stdin())
            .ok()
            .filter(|_| is_foreground())?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let terminal = rustix::fs::open("/dev/tty", flags, Mode::empty()).ok()?;
        let mut ours = found.clone();
        ours.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        // A shell may read before the modes are back. With 0, it would find no more input, and exit.
        ours.special_codes[SpecialCodeIndex::VMIN] = 1;
        ours.special_codes[SpecialCodeIndex::VTIME] = OUR_VTIME;
        MODES.get_or_init(|| Modes { found, ours });
        let heeded = SUDDEN
            .into_iter()
            .filter(|&it| !crate::process::is_ignored(it));
        heeded.for_each(|signal| catch(signal.as_raw()));
        let keeper = start_keeper().ok();
        Some(Self { terminal, keeper })
    }

    /// What has been typed since the last call, or `None` while we are in the background. Coming back
    /// after Ctrl-Z reads as Ctrl-L, the key that redraws a screen.
    pub fn read(&mut self) -> Option<Vec<u8>> {
        let modes = MODES.get().filter(|_| is_foreground())?;
        if !is_set(&modes.ours) {
            termios::tcsetattr(stdin(), OptionalActions::Now, &modes.ours).ok()?;
        }
        let mut buffer = [0; 256];
        let length = rustix::io::read(&self.terminal, &mut buffer).unwrap_or(0);
        let redraw = HAS_RESUMED
            .swap(false, Ordering::Relaxed)
            .then_some(CONTROL_L);
        Some(buffer[..length].iter().copied().chain(redraw).collect())
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        give_back();
        if let Some((keeper, _pipe)) = self.keeper.take() {
            let _ = process::kill_process(keeper, Signal::KILL);
            let _ =
                rustix::io::retry_on_intr(|| process::waitpid(Some(keeper), WaitOptions::empty()));
        }
    }
}

fn is_foreground() -> bool {
    // SAFETY: neither has preconditions. A group that is outside our PID namespace shows as 0.
    let (foreground, ours) = unsafe { (libc::tcgetpgrp(libc::STDIN_FILENO), libc::getpgrp()) };
    foreground > 0 && foreground == ours
}

fn is_set(modes: &Termios) -> bool {
    let brief = |it: &Termios| (it.local_modes, it.special_codes[SpecialCodeIndex::VTIME]);
    termios::tcgetattr(stdin()).is_ok_and(|now| brief(&now) == brief(modes))
}

/// Puts the terminal back until the next [`Keyboard::read`], unless a shell or the like has already
/// set modes of its own. A signal handler may call it.
pub fn give_back() {
    let Some(modes) = MODES.get().filter(|modes| is_set(&modes.ours)) else {
        return;
    };
    let [mut blocked, mut before] = [MaybeUninit::<libc::sigset_t>::zeroed(); 2];
    // The shell may have taken the terminal already, and SIGTTOU would then stop us.
    // SAFETY: zeros are an empty set of signals.
    unsafe {
        libc::sigaddset(blocked.as_mut_ptr(), libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, blocked.as_ptr(), before.as_mut_ptr());
    }
    let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &modes.found);
    // SAFETY: `before` was filled in above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
}

/// Has the terminal put back before the signal takes its default action.
fn catch(signal: libc::c_int) {
    extern "C" fn handle(signal: libc::c_int) {
        // SAFETY: `errno` is this thread's, and raising a signal has no preconditions.
        unsafe {
            let errno = *libc::__errno_location();
            give_back();
            libc::raise(signal);
            HAS_RESUMED.store(true, Ordering::Relaxed);
            catch(signal);
            *libc::__errno_location() = errno;
        }
    }
    // SAFETY: zeros are a valid action, and the handler makes only system calls.
    unsafe {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed().assume_init();
        action.sa_sigaction = handle as extern "C" fn(libc::c_int) as libc::sighandler_t;
        action.sa_flags = libc::SA_RESETHAND | libc::SA_NODEFER | libc::SA_RESTART;
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

/// Other threads may hold locks, so the child makes only system calls.
fn start_keeper() -> io::Result<(Pid, PipeWriter)> {
    let (ended, pipe) = io::pipe()?;
    let keeper = crate::process::fork(|| {
        // With a session and a name of its own, what kills us does not kill it too.
        let _ = process::setsid();
        let _ = rustix::thread::set_name(c"tty-keeper");
        // It must hold no probe open, and no end of a pipe but this one.
        // SAFETY: the child uses no other descriptor after this, and drops nothing.
        unsafe {
            libc::dup2(ended.as_raw_fd(), libc::STDOUT_FILENO);
            libc::close(pipe.as_raw_fd());
            libc::syscall(
                libc::SYS_close_range,
                libc::STDERR_FILENO,
                libc::c_uint::MAX,
                0,
            );
        }
        let _ = rustix::io::retry_on_intr(|| rustix::io::read(rustix::stdio::stdout(), &mut [0]));
        give_back();
        0
    })?;
    Ok((keeper, pipe))
}
