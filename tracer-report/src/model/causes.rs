//! What an operation's time went on.

use std::cmp::Reverse;
use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexMap;
use tracer_common::frame::{Frame, Frames};

use super::frames;

/// Traced text: any bytes but NUL.
use super::GroupName;

pub type Name = Arc<[u8]>;

/// Declares an enum whose variants have the names that scripts and files know them by.
macro_rules! words {
    ($(#[$doc:meta])* $ty:ident { $($variant:ident = $name:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $ty { $($variant),* }

        impl $ty {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn named(name: &[u8]) -> Self {
                $(if name == $name.as_bytes() { return Self::$variant; })*
                Self::Unknown
            }
        }
    };
}

words! {
    /// Where a chain of waits ends.
    Cause {
        Running = "running",
        Runnable = "runnable",
        Throttled = "throttled",
        Disk = "disk",
        Network = "network",
        Timer = "timer",
        Memory = "memory",
        Lock = "lock",
        Outside = "outside",
        Unknown = "unknown",
    }
}

words! {
    /// What one thread waits for: `curwait->w_cause`.
    Wait {
        Futex = "futex",
        Lock = "lock",
        Poll = "poll",
        Pipe = "pipe",
        Timer = "timer",
        Timeout = "timeout",
        Idle = "idle",
        Disk = "disk",
        Network = "network",
        Child = "child",
        Memory = "memory",
        Signal = "signal",
        Stopped = "stopped",
        Other = "other",
        Cpu = "cpu",
        Quota = "quota",
        Unknown = "unknown",
    }
}

impl Wait {
    /// As in "it waits for …".
    pub fn object(self) -> &'static str {
        match self {
            Self::Futex => "another thread",
            Self::Lock => "a lock",
            Self::Poll => "its descriptors",
            Self::Pipe => "a pipe or local socket",
            Self::Timer | Self::Timeout => "a timer",
            Self::Idle => "work",
            Self::Disk => "a disk",
            Self::Network => "the network",
            Self::Child => "a child",
            Self::Memory => "memory",
            Self::Signal => "a signal",
            Self::Stopped => "a signal to continue",
            Self::Cpu => "a CPU",
            Self::Quota => "its CPU quota",
            Self::Other | Self::Unknown => "something",
        }
    }

    /// Whether such a wait is, as a rule, for some other thread to do its work or to hand some over.
    pub fn is_for_others(self) -> bool {
        use Wait::*;
        matches!(self, Futex | Poll | Timeout | Pipe | Idle | Child | Signal)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Who {
    pub tid: u32,
    pub pid: u32,
    pub comm: Name,
    /// Those of its process, or empty if they were not taken.
    pub arguments: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stack {
    pub kernel: Frames,
    pub user: Frames,
}

impl Stack {
    /// Innermost first, without the scheduler's own.
    pub fn frames(&self) -> impl Iterator<Item = &Arc<Frame>> {
        frames::past_scheduler(&self.kernel)
            .iter()
            .chain(&*self.user)
    }

    pub fn is_empty(&self) -> bool {
        self.kernel.is_empty() && self.user.is_empty()
    }

    /// The function that best tells a reader where this is: the program's own, if that has a name.
    pub fn place(&self) -> Option<&str> {
        let frames = if self.user.is_empty() {
            frames::past_scheduler(&self.kernel)
        } else {
            &self.user
        };
        frames::own_function(&self.user).or_else(|| frames.first()?.function.as_deref())
    }
}

/// A thread that waits for the next in a chain.
#[derive(Clone, Debug)]
pub struct Link {
    pub who: Who,
    pub wait: Wait,
    pub stack: Stack,
}

/// Time that has one cause, in one thread, at one place.
#[derive(Clone, Debug)]
pub struct Part {
    pub cause: Cause,
    pub ns: u64,
    pub who: Who,
    /// A file, a peer, a cgroup, or why no more is known.
    pub detail: Name,
    pub device: Name,
    pub stack: Stack,
    /// From the operation's thread on. A long one lacks its middle.
    pub chain: Vec<Link>,
    pub omitted_links: usize,
}

/// Parts that have something in common, largest first.
pub struct Group<'p> {
    pub ns: u64,
    pub parts: Vec<&'p Part>,
}

impl<'p> Group<'p> {
    /// Largest first.
    pub fn all<K: Hash + Eq>(
        parts: impl IntoIterator<Item = &'p Part>,
        key: impl Fn(&'p Part) -> K,
    ) -> Vec<Self> {
        let mut groups = IndexMap::<K, Vec<&Part>>::new();
        for part in parts {
            groups.entry(key(part)).or_default().push(part);
        }
        let group = |mut parts: Vec<&'p Part>| {
            parts.sort_by_key(|part| Reverse(part.ns));
            let ns = parts.iter().map(|part| part.ns).sum();
            Self { ns, parts }
        };
        let mut groups: Vec<_> = groups.into_values().map(group).collect();
        groups.sort_by_key(|group| Reverse(group.ns));
        groups
    }

    pub fn largest(&self) -> &'p Part {
        self.parts[0]
    }

    pub fn split<K: Hash + Eq>(&self, key: impl Fn(&'p Part) -> K) -> Vec<Self> {
        Self::all(self.parts.iter().copied(), key)
    }

    /// By the functions in their stacks. Running time that no sample fell in comes last.
    pub fn by_stack(&self) -> Vec<Self> {
        let mut groups = self
            .split(|part| Vec::from_iter(part.stack.frames().map(|it| (&it.module, &it.function))));
        groups.sort_by_key(|group| group.largest().stack.is_empty());
        groups
    }
}

/// A stretch of time on one thread, for a timeline.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub who: Who,
    pub start_ns: u64,
    pub end_ns: u64,
    /// The cause, or what the thread waits for while the path is elsewhere.
    pub what: Result<Cause, Wait>,
    pub detail: Name,
}

#[derive(Clone, Debug)]
pub struct Operation {
    pub group: Option<GroupName>,
    pub name: Name,
    pub who: Who,
    pub start_ns: u64,
    pub latency_ns: u64,
    pub unfinished: bool,
    /// They add up to its latency.
    pub parts: Vec<Part>,
    /// Only for a timeline.
    pub stretches: Vec<Stretch>,
}

/// What a thread is doing when tracing stops.
#[derive(Clone, Debug)]
pub struct Waiter {
    pub who: Who,
    /// `None` if it is running.
    pub wait: Option<Wait>,
    pub detail: Name,
    /// The thread that holds its lock. One that is not known to be alive has no name.
    pub owner: Option<Who>,
    pub age_ns: u64,
    pub began_earlier: bool,
    pub stack: Stack,
}

/// All the operations of a trace, or of an interval.
#[derive(Clone, Debug, Default)]
pub struct Diagnosis {
    /// Under `--per`, each group has one.
    pub group: Option<GroupName>,
    /// That of the first operation.
    pub name: Name,
    pub has_several_names: bool,
    pub operations: u64,
    pub unfinished: u64,
    /// With those that were too quick to be explained, if the script counted them.
    pub seen: Option<u64>,
    pub longest_ns: u64,
    pub parts: Vec<Part>,
    /// Every selected thread, if the script asks.
    pub waiters: Option<Vec<Waiter>>,
    /// In each, every thread waits for the next, and the last for the first.
    pub deadlocks: Vec<Vec<Waiter>>,
}
