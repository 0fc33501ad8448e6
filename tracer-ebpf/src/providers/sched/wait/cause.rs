//! Sorts a sleep by its cause.

use super::interrupt::Source;
use super::notes::Note;
use super::sleep::{Known, Sleep};
use super::{WaitFact, object, word};
use crate::build::{Builder, Test};
use crate::ir::Operand;
use crate::read::task::TASK_UNINTERRUPTIBLE;

/// Bits of a task's `__state`.
const STOPPED_OR_TRACED: u32 = 0x4 | 0x8;
const WAKEKILL: u32 = 0x100;
const NO_LOAD: u32 = 0x400;

/// Of `futex`: the operation without its flags, and the operations.
const FUTEX_OPERATION: u32 = 0x7f;
pub const FUTEX_WAIT: u32 = 0;
const FUTEX_WAIT_BITSET: u32 = 9;
const FUTEX_LOCK_PI: [u32; 2] = [6, 13];
/// In a lock's word, beside its owner's ID.
pub const FUTEX_WAITERS: u32 = 1 << 31;
/// `F_SETLKW`, `F_SETLKW64` and `F_OFD_SETLKW`
const WAITING_LOCKS: [u32; 3] = [7, 14, 38];

const FILE_TYPE: u32 = 0o170_000;
const FIFO: u32 = 0o010_000;
const ON_DISK: [u32; 3] = [0o100_000, 0o040_000, 0o060_000];
const AF_UNIX: u32 = 1;

#[derive(Clone, Copy)]
pub enum Cause {
    Lock,
    /// Any other wait on a futex: for a condition, a semaphore or a thread's end.
    Futex,
    Disk,
    Network,
    Pipe,
    Timer,
    /// A wait for something else, that ran out of time.
    Timeout,
    Child,
    Memory,
    /// For any of several descriptors.
    Poll,
    Signal,
    Stopped,
    /// A kernel thread with nothing to do.
    Idle,
    Other,
    /// The thread has moved on.
    Unknown,
    Cpu,
    Quota,
}

impl Cause {
    pub const fn word(self) -> i64 {
        word(match self {
            Self::Lock => "lock",
            Self::Futex => "futex",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Pipe => "pipe",
            Self::Timer => "timer",
            Self::Timeout => "timeout",
            Self::Child => "child",
            Self::Memory => "memory",
            Self::Poll => "poll",
            Self::Signal => "signal",
            Self::Stopped => "stopped",
            Self::Idle => "idle",
            Self::Other => "other",
            Self::Unknown => "unknown",
            Self::Cpu => "cpu",
            Self::Quota => "quota",
        })
    }
}

/// What a system call says about a wait in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Other,
    Futex,
    /// A wait on futexes whose arguments we do not read.
    Futexes,
    Flock,
    Fcntl,
    Sleep,
    Child,
    Signal,
    Poll,
    Sync,
    /// On the descriptor in its first argument.
    Descriptor,
    /// Between two descriptors, either of which can be the slow one.
    Transfer,
}

#[rustfmt::skip]
const CALLS: &[(Call, &[&str])] = &[
    (Call::Futex, &["futex", "futex_time64"]),
    (Call::Futexes, &["futex_waitv", "futex_wait"]),
    (Call::Flock, &["flock"]),
    (Call::Fcntl, &["fcntl", "fcntl64"]),
    (Call::Sleep, &["nanosleep", "clock_nanosleep", "clock_nanosleep_time64"]),
    (Call::Child, &["wait4", "waitid", "waitpid", "vfork", "clone", "clone3"]),
    (Call::Signal, &["pause", "rt_sigsuspend", "rt_sigtimedwait"]),
    (Call::Poll, &["poll", "ppoll", "select", "_newselect", "pselect6", "epoll_wait", "epoll_pwait",
        "epoll_pwait2", "io_getevents", "io_pgetevents", "io_uring_enter"]),
    (Call::Sync, &["sync", "msync"]),
    (Call::Descriptor, &["read", "write", "pread64", "pwrite64", "readv", "writev", "preadv", "pwritev",
        "preadv2", "pwritev2", "fsync", "fdatasync", "syncfs", "sync_file_range", "fallocate",
        "ftruncate", "getdents", "getdents64", "fstat", "fchmod", "fchown", "fadvise64", "readahead",
        "lseek", "ioctl", "accept", "accept4", "connect", "recvfrom", "recvmsg", "recvmmsg", "sendto",
        "sendmsg", "sendmmsg", "vmsplice", "copy_file_range"]),
    (Call::Transfer, &["sendfile", "sendfile64", "splice", "tee"]),
];

impl Sleep {
    /// A [`Call`].
    pub fn find_call(self, b: &Builder) -> Operand {
        self.routine(b, "waiting_call", |sleep| {
            b.return_if(sleep.state(b).zero(), Call::Other as u32);
            b.return_if(!b.has_user_code(sleep.task(b)), Call::Other as u32);
            let known = b.arch().syscalls.numbers();
            let mut table = Vec::new();
            for &(call, names) in CALLS {
                for numbers in names.iter().filter_map(|name| known.get(name)) {
                    for (number, abi) in numbers.iter().zip(0..) {
                        if let Some(index) = number.map(|number| 2 * number as usize + abi) {
                            table.resize(table.len().max(index + 2), Call::Other as u32);
                            table[index] = call as u32;
                        }
                    }
                }
            }
            let number = b.syscall_number(sleep.registers(b));
            b.table_entry(
                &table,
                b.add(b.shl(number, 1), b.is_in_compat_syscall(sleep.task(b))),
            )
        })
    }

    pub fn call(self, b: &Builder) -> Operand {
        self.known(b, Known::Call)
    }

    pub fn is_in(self, b: &Builder, call: Call) -> Test {
        self.call(b).is(call as u32)
    }

    pub fn argument(self, b: &Builder, index: u32) -> Operand {
        b.syscall_argument(
            self.registers(b),
            b.is_in_compat_syscall(self.task(b)),
            index,
        )
    }

    /// 1 if it entered the kernel by a fault or an interrupt, else 0.
    pub fn is_in_no_call(self, b: &Builder) -> Operand {
        let is_outside = b.truth(b.syscall_number(self.registers(b)).less(0));
        b.and(is_outside, b.truth(b.has_user_code(self.task(b))))
    }

    /// 1 if it has paused for having dirtied too much, else 0.
    pub fn is_at_dirty_limit(self, b: &Builder) -> Operand {
        let is_next = self
            .notes(b)
            .get(b, Note::DirtyPause)
            .is(b.field(self.task(b), "nvcsw"));
        let is_killable = b.truth(b.and(self.state(b), WAKEKILL).nonzero());
        b.and(
            b.and(b.truth(is_next), is_killable),
            b.field(self.task(b), "in_iowait"),
        )
    }

    pub fn futex_operation(self, b: &Builder) -> Operand {
        b.and(self.argument(b, 1), FUTEX_OPERATION)
    }

    /// 1 if the futex passes its owner's priority on, and so holds its ID; else 0.
    pub fn inherits_priority(self, b: &Builder) -> Operand {
        b.is_among(self.futex_operation(b), &FUTEX_LOCK_PI)
    }

    /// 1 if it waits for a lock on a file, else 0.
    pub fn is_locking_file(self, b: &Builder) -> Operand {
        let waits = b.is_among(b.low_u32(self.argument(b, 1)), &WAITING_LOCKS);
        let by_fcntl = b.and(b.truth(self.is_in(b, Call::Fcntl)), waits);
        b.or(b.truth(self.is_in(b, Call::Flock)), by_fcntl)
    }
}

/// A [`Cause`], as far as it can be told without knowing what ends the sleep.
pub fn of(b: &Builder, sleep: Sleep) -> Operand {
    sleep.routine(b, "wait_cause", |sleep| {
        let (task, state) = (sleep.task(b), sleep.state(b));
        let it_is = |test: Test, cause: Cause| b.return_if(test, cause.word());
        let has = |bits: u32| b.and(state, bits).nonzero();
        it_is(state.zero(), Cause::Unknown);
        it_is(has(STOPPED_OR_TRACED), Cause::Stopped);
        it_is(sleep.notes(b).get(b, Note::Lock).nonzero(), Cause::Lock);
        it_is(sleep.fact(b, WaitFact::Shortage).nonzero(), Cause::Memory);
        b.when(has(TASK_UNINTERRUPTIBLE), || {
            it_is(b.field(task, "in_iowait").nonzero(), Cause::Disk)
        });
        b.when(!b.has_user_code(task), || {
            it_is(
                b.and(state, TASK_UNINTERRUPTIBLE | NO_LOAD)
                    .is(TASK_UNINTERRUPTIBLE),
                Cause::Other,
            );
            b.ret(Cause::Idle.word());
        });
        let call = sleep.call(b);
        b.when(call.is(Call::Futex as u32), || {
            it_is(is_futex_a_lock(b, sleep).nonzero(), Cause::Lock);
            b.ret(Cause::Futex.word());
        });
        for (which, cause) in [
            (Call::Futexes, Cause::Futex),
            (Call::Sleep, Cause::Timer),
            (Call::Child, Cause::Child),
            (Call::Signal, Cause::Signal),
            (Call::Poll, Cause::Poll),
            (Call::Sync, Cause::Disk),
        ] {
            it_is(call.is(which as u32), cause);
        }
        it_is(sleep.is_locking_file(b).nonzero(), Cause::Lock);
        let socket = object::own_socket(b, sleep);
        b.when(socket.nonzero(), || {
            it_is(
                b.field(b.pointer(socket, "sock_common"), "skc_family")
                    .is(AF_UNIX),
                Cause::Pipe,
            );
            b.ret(Cause::Network.word());
        });
        let file = b.pointer(object::open_file(b, sleep), "file");
        let kind = b.and(b.field(file, "f_inode->i_mode"), FILE_TYPE);
        it_is(kind.is(FIFO), Cause::Pipe);
        // A file in `/proc` or `/sys` has no size until it is read.
        let is_real = b.or(
            b.field(file, "f_inode->i_sb->s_bdev"),
            b.field(file, "f_inode->i_size"),
        );
        let is_real = b.or(is_real, b.and(state, TASK_UNINTERRUPTIBLE));
        b.when(is_real.nonzero(), || {
            it_is(b.is_among(kind, &ON_DISK).nonzero(), Cause::Disk)
        });
        b.when(has(TASK_UNINTERRUPTIBLE), || {
            it_is(b.field(task, "nameidata").nonzero(), Cause::Disk)
        });
        Cause::Other.word().into()
    })
}

/// The kernel does not know what a futex is for. But the C library's, C++'s and Rust's locks wait
/// for the word to stop being one of a few values.
fn is_futex_a_lock(b: &Builder, sleep: Sleep) -> Operand {
    let (operation, value) = (sleep.futex_operation(b), b.low_u32(sleep.argument(b, 2)));
    let has_waiters = b.and(b.lshr(value, 31), b.truth(value.differs(u32::MAX)));
    let is_held = b.or(b.is_among(value, &[2, 3, FUTEX_WAITERS - 1]), has_waiters);
    let waits = b.is_among(operation, &[FUTEX_WAIT, FUTEX_WAIT_BITSET]);
    b.or(b.and(waits, is_held), sleep.inherits_priority(b))
}

/// A wait for any of several things was for the one that ended it.
pub fn refine(b: &Builder, cause: Operand, source: Operand) -> Operand {
    b.routine("refine_cause", [cause, source], |[cause, source]| {
        b.block(|is_vague| {
            for vague in [Cause::Futex, Cause::Poll, Cause::Signal, Cause::Other] {
                b.goto_if(cause.is(vague.word()), is_vague);
            }
            b.ret(cause);
        });
        b.return_if(source.is(Source::Timer.word()), Cause::Timeout.word());
        b.return_if(cause.is(Cause::Futex.word()), cause);
        b.return_if(source.is(Source::Disk.word()), Cause::Disk.word());
        b.return_if(source.is(Source::Network.word()), Cause::Network.word());
        b.return_if(source.is(Source::Packet.word()), Cause::Network.word());
        cause
    })
}
