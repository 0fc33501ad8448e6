//! Disks that were already stuck when tracing began. No probe saw their I/O start, but the kernel's
//! statistics show requests in flight and none completing.

use tracer_common::manifest::Manifest;
use tracer_common::probe::UNFINISHED;
use tracer_ebpf::DeviceNumber;
use tracer_process::kernel::{Disk, busy_disks};

/// The disks that have had requests in flight, and completed none, since the start.
#[derive(Default)]
pub struct StalledDisks(Vec<Disk>);

impl StalledDisks {
    /// Finds none unless the script asks for unfinished I/O.
    pub fn suspect(manifest: &Manifest, wanted: Option<DeviceNumber>) -> Self {
        let mut probes = manifest.probes.values();
        let asks = probes.any(|probe| probe.provider == "io" && probe.name == UNFINISHED);
        let mut disks = if asks { busy_disks() } else { Vec::new() };
        disks.retain(|disk| match wanted {
            Some(wanted) => disk.number == (wanted.major, wanted.minor),
            None => !disk.is_partition(),
        });
        Self(disks)
    }

    /// Each one's name, and how many of its requests are from before the start.
    pub fn check(&mut self) -> impl Iterator<Item = (&str, u64)> {
        if !self.0.is_empty() {
            let now = busy_disks();
            let is_same = |a: &Disk, b: &Disk| (a.number, a.completed) == (b.number, b.completed);
            self.0
                .retain(|then| now.iter().any(|disk| is_same(disk, then)));
        }
        self.0
            .iter()
            .map(|disk| (disk.name.as_str(), disk.in_flight))
    }
}
