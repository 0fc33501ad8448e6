//! What the compiler needs to know about the machine that it runs on.

mod files;

use std::borrow::Cow;
use std::os::unix::fs::MetadataExt;
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use rustix::time::{ClockId, clock_gettime};
use tracer_ebpf::Machine;

use self::files::Files;
pub use self::files::pin;
use crate::sys::btf::{self, PATH as BTF};

/// The kernel's `PROC_PID_INIT_INO`.
const ROOT_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

pub fn read_btf() -> Result<Cow<'static, [u8]>> {
    btf::read().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => anyhow!(
            "{BTF} is missing, so the kernel's types are unknown: \
             tracing needs a kernel built with CONFIG_DEBUG_INFO_BTF=y, and /sys mounted"
        ),
        _ => anyhow!(error).context(format!("cannot read the kernel's types from {BTF}")),
    })
}

pub fn describe() -> Result<Machine> {
    let cpus = aya::util::nr_cpus().map_err(unreadable)?;
    let namespace = fs::metadata("/proc/self/ns/pid")
        .context("cannot read /proc/self/ns/pid (is /proc mounted?)")?;
    Ok(Machine {
        cpus: cpus as u32,
        root_pid_namespace: namespace.ino() == ROOT_PID_NAMESPACE,
        wall_clock_offset_ns: nanoseconds(ClockId::Realtime) - nanoseconds(ClockId::Monotonic),
        system: Box::new(Files),
    })
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(unreadable)
}

fn unreadable((path, error): (&str, io::Error)) -> anyhow::Error {
    anyhow!(error).context(format!("cannot read {path}"))
}

/// Now, by the clock that probes read.
pub fn monotonic_ns() -> u64 {
    nanoseconds(ClockId::Monotonic) as u64
}

fn nanoseconds(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}
