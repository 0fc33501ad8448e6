//! What this process has used, together with the children that name frames for it.

use std::collections::HashMap;
use std::sync::Mutex;
use std::{fs, io};

use procfs_core::FromRead;
use procfs_core::process::{MMapPath, MemoryMaps, Schedstat, Status};
use tracer_common::clock;

use crate::{lock, proc};

const BPF_MAP: &str = "anon_inode:bpf-map";

#[derive(Clone, Copy)]
pub struct Usage {
    pub on_cpu_ns: u64,
    pub peak_bytes: u64,
}

/// The helpers that are running, and what those that have ended used.
static HELPERS: Mutex<(Vec<u32>, Usage)> = Mutex::new((Vec::new(), Usage::NONE));

impl Usage {
    const NONE: Self = Self {
        on_cpu_ns: 0,
        peak_bytes: 0,
    };

    /// With that of another helper, which took its place.
    fn then(self, next: Self) -> Self {
        Self {
            on_cpu_ns: self.on_cpu_ns + next.on_cpu_ns,
            peak_bytes: self.peak_bytes.max(next.peak_bytes),
        }
    }
}

pub(crate) fn helper_started(pid: u32) {
    lock(&HELPERS).0.push(pid);
}

/// Call it while the helper is still there.
pub(crate) fn helper_ends(pid: u32) {
    let (running, ended) = &mut *lock(&HELPERS);
    running.retain(|&it| it != pid);
    *ended = ended.then(of_helper(pid));
}

/// A helper has one thread.
fn of_helper(pid: u32) -> Usage {
    let figures = Schedstat::from_file(format!("/proc/{pid}/schedstat"));
    Usage {
        on_cpu_ns: figures.map_or(0, |it| it.sum_exec_runtime),
        peak_bytes: peak_bytes(&pid.to_string()).unwrap_or(0),
    }
}

fn peak_bytes(process: &str) -> io::Result<u64> {
    let status: Status = proc::parse(&format!("/proc/{process}/status"))?;
    Ok(1024 * status.vmhwm.unwrap_or(0))
}

pub fn own() -> io::Result<Usage> {
    let (running, ended) = &*lock(&HELPERS);
    let helpers = (running.iter()).fold(*ended, |all, &pid| all.then(of_helper(pid)));
    Ok(Usage {
        on_cpu_ns: clock::on_cpu_ns() + helpers.on_cpu_ns,
        peak_bytes: peak_bytes("self")?.saturating_sub(mapped_bytes_of_maps()?)
            + helpers.peak_bytes,
    })
}

/// That memory is the kernel's. A ring buffer is even mapped twice.
fn mapped_bytes_of_maps() -> io::Result<u64> {
    let mappings: MemoryMaps = proc::parse("/proc/self/smaps")?;
    let is_map = |path: &MMapPath| matches!(path, MMapPath::Path(it) if it.as_os_str() == BPF_MAP);
    let maps = mappings.iter().filter(|it| is_map(&it.pathname));
    Ok(maps.filter_map(|it| it.extension.map.get("Rss")).sum())
}

/// The kernel's memory for the maps and programs that we hold.
pub fn bytes_of_bpf_objects() -> io::Result<u64> {
    let mut objects = HashMap::new();
    for descriptor in fs::read_dir("/proc/self/fdinfo")? {
        // Another thread may have closed it.
        let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        let field = |name: &str| {
            let text = info.lines().find_map(|line| line.strip_prefix(name))?;
            text.trim().parse::<u64>().ok()
        };
        let id = (field("map_id:"), field("prog_id:"));
        objects.extend(field("memlock:").map(|bytes| (id, bytes)));
    }
    Ok(objects.values().sum())
}
