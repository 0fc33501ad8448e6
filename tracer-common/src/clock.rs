//! The clocks as probes read them. In a time namespace, a process's own clocks are offset from
//! those of the kernel.

use std::fs;
use std::sync::LazyLock;

use rustix::time::{ClockId, Timespec, clock_gettime};

const SECOND: i64 = 1_000_000_000;

/// A line for each clock: its name, then seconds and nanoseconds. It is empty on a kernel without
/// time namespaces.
static OFFSETS: LazyLock<String> = LazyLock::new(|| {
    let offsets = |process: &str| fs::read_to_string(format!("/proc/{process}/timens_offsets"));
    let namespace = |kind: &str| fs::read_link(format!("/proc/self/ns/{kind}")).ok();
    // The file describes the namespace of a process's children. After `unshare` with no `fork`,
    // an older kernel leaves the process itself in the one that its parent gave it.
    let offsets = match namespace("time") == namespace("time_for_children") {
        true => offsets("self"),
        false => offsets(&std::os::unix::process::parent_id().to_string()),
    };
    offsets.unwrap_or_default()
});

/// Now, on the clock of `timestamp` and of all the times in results.
pub fn monotonic_ns() -> u64 {
    outside_namespace(ClockId::Monotonic, "monotonic")
}

/// Now, on the clock of a task's `start_boottime`.
pub fn boottime_ns() -> u64 {
    outside_namespace(ClockId::Boottime, "boottime")
}

/// What to add to [`monotonic_ns`] for the time since 1970.
pub fn wall_clock_offset_ns() -> i64 {
    let monotonic = monotonic_ns();
    nanoseconds(clock_gettime(ClockId::Realtime)) - monotonic as i64
}

/// How long this process has been on a CPU, with all its threads.
pub fn on_cpu_ns() -> u64 {
    nanoseconds(clock_gettime(ClockId::ProcessCPUTime)) as u64
}

fn outside_namespace(clock: ClockId, name: &str) -> u64 {
    let offset = offset(&OFFSETS, name).unwrap_or(0);
    (nanoseconds(clock_gettime(clock)) - offset) as u64
}

fn offset(offsets: &str, name: &str) -> Option<i64> {
    let line = offsets.lines().find_map(|line| line.strip_prefix(name))?;
    let mut numbers = line.split_whitespace().map(|word| word.parse::<i64>().ok());
    Some(numbers.next()?? * SECOND + numbers.next()??)
}

fn nanoseconds(time: Timespec) -> i64 {
    time.tv_sec * SECOND + time.tv_nsec
}
