//! All that this crate asks of the kernel, as a trait. Tests implement it with a simulated machine.

use std::io;

use procfs_core::FromRead;

/// The part of `perf_event_attr` that selects what is counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Encoding {
    /// The PMU's number.
    pub kind: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub modes: Modes,
}

/// perf's modifiers. The default counts everything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Modes {
    pub exclude_user: bool,
    pub exclude_kernel: bool,
    pub exclude_hypervisor: bool,
    pub exclude_host: bool,
    pub exclude_guest: bool,
    pub exclude_idle: bool,
    pub pinned: bool,
}

/// What is counted.
#[derive(Clone, Debug)]
pub enum Subject {
    /// A child of ours that has yet to call `exec`, and its descendants.
    Command(u32),
    /// A running process, and what it starts from now on.
    Process(u32),
    /// Whatever runs on these, which are sorted.
    Cpus(Vec<u32>),
}

/// Where a counter counts. A thread's counter follows what the thread starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    Cpu(u32),
    Thread(u32),
    /// A process, from its next `exec` on.
    AfterExec(u32),
}

/// A counter's totals since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    pub count: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// What a process and the children that it has waited for have used.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    pub user_ns: Option<u64>,
    pub system_ns: Option<u64>,
    pub peak_bytes: Option<u64>,
    pub read_bytes: Option<u64>,
    pub written_bytes: Option<u64>,
}

pub trait Counter {
    /// `None` if the counter was pinned and has lost its place.
    fn read(&self) -> io::Result<Option<Reading>>;
    /// Names it as the leader of a group.
    fn descriptor(&self) -> i32;
}

pub trait Machine {
    /// A file of sysfs or procfs, trimmed.
    fn read(&self, path: &str) -> Option<String>;
    /// The names in a folder, sorted; none if it is missing.
    fn list(&self, path: &str) -> Vec<String>;
    /// Where a symbolic link leads.
    fn resolve(&self, path: &str) -> Option<String>;
    fn open(
        &self,
        encoding: &Encoding,
        site: Site,
        leader: Option<i32>,
    ) -> io::Result<Box<dyn Counter>>;
    /// The rate of the time-stamp counter, at which reference cycles tick too.
    fn reference_hertz(&self) -> Option<f64>;
    /// The resource usage of a child of ours that has ended and is not yet reaped.
    fn final_resources(&self, pid: u32) -> Option<Resources>;
}

pub(crate) fn parse_proc<T: FromRead>(machine: &dyn Machine, path: &str) -> Option<T> {
    T::from_read(machine.read(path)?.as_bytes()).ok()
}

impl Reading {
    /// The count since `earlier`, scaled up for the time that the counter had to give way to
    /// others, and the share of the time that it ran. `None` if it was never scheduled.
    pub fn since(self, earlier: Self) -> Option<(f64, f64)> {
        let count = self.count.wrapping_sub(earlier.count) as f64;
        let enabled = self.enabled_ns.saturating_sub(earlier.enabled_ns);
        match self.running_ns.saturating_sub(earlier.running_ns) {
            // Both are 0 for a thread that slept throughout.
            running if running >= enabled => Some((count, 1.0)),
            0 => None,
            running => {
                let share = running as f64 / enabled as f64;
                Some((count / share, share))
            }
        }
    }
}
