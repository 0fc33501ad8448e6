//! Tells a wait for a lock from a wait for work. To the kernel both are a futex, so the names in the
//! waiter's stack decide, and failing those the value that it waits on.

use crate::model::causes::Stack;
use crate::model::frames::own_function;

/// How many frames, from the innermost, can belong to the lock.
const DEPTH: usize = 14;

/// Parts of the names of functions. The first frame that has any decides.
const SHARED: [&str; 7] = [
    "mutex_lock",
    "mutex_timedlock",
    "mutex_clocklock",
    "lll_lock",
    "::mutex::",
    "::rwlock::",
    "take_gil",
];
const READ_WRITE: [&str; 1] = ["pthread_rwlock_"];
const OWN_FUTEX: [&str; 8] = [
    "LWLockAcquire",
    "LWLockWaitForVar",
    "ObjectMonitor::enter",
    "ObjectMonitor::Enter",
    "ObjectSynchronizer::enter",
    "lock_slow",
    "Mutex::LockSlow",
    "runtime.lock2",
];
const EITHER: [&str; 2] = ["Unsafe_Park", "PyThread_acquire_lock"];
const FOR_WORK: [&str; 6] = [
    "Condvar",
    "mpsc::",
    "mpmc::",
    "pthread_join",
    "clockjoin",
    "barrier",
];
/// These are for work, unless a lock further out is built on them.
const PRIMITIVES: [&str; 5] = [
    "::park",
    "cond_wait",
    "cond_timedwait",
    "cond_clockwait",
    "sem_wait",
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// A lock whose waiters share the futex.
    Shared,
    /// The same, with a futex for readers and another for writers.
    ReadWrite,
    /// A lock whose waiters each have their own, and what to call it.
    OwnFutex(String),
    /// A lock if its wakers also wait there, and work if they never do.
    Either(Option<String>),
    Work,
}

/// `looks_like_lock` is what the kernel side made of the futex's value.
pub fn of(stack: &Stack, looks_like_lock: bool) -> Purpose {
    let mut fallback = if looks_like_lock {
        Purpose::Shared
    } else {
        Purpose::Work
    };
    for (at, frame) in stack.user.iter().enumerate().take(DEPTH) {
        let Some(function) = frame.function.as_deref() else {
            continue;
        };
        let has = |parts: &[&str]| parts.iter().any(|part| function.contains(part));
        let title = || {
            let function = function.split('(').next().unwrap_or_default();
            match own_function(&stack.user[at + 1..]) {
                Some(caller) => format!("{function} in {caller}"),
                None => function.into(),
            }
        };
        match () {
            () if has(&OWN_FUTEX) => return Purpose::OwnFutex(title()),
            () if has(&EITHER) => return Purpose::Either(function.contains("Park").then(title)),
            () if has(&FOR_WORK) => return Purpose::Work,
            () if has(&READ_WRITE) => return Purpose::ReadWrite,
            () if has(&SHARED) => return Purpose::Shared,
            () if has(&PRIMITIVES) => fallback = Purpose::Work,
            () => {}
        }
    }
    fallback
}
