//! The disks that the benchmark used: whose traffic each had, beside the kernel's own count.

use std::collections::{BTreeMap, HashSet};

use tracer_common::disk::{DiskNumber, DiskTotals, Traffic};

use super::super::Ending;
use super::super::row::name;
use super::counts::{Counts, Owner, Queue, Transfer};
use super::files::{Files, Kind};
use crate::model::audit::{Disk, KernelCount, Source};

/// A disk is left out if another had this many times as much of the benchmark.
const NEGLIGIBLE: i64 = 1000;

impl Ending {
    /// A device can come or go during the run.
    fn all_disks(&self) -> impl Iterator<Item = &DiskTotals> {
        self.disks_after.iter().chain(&self.disks_before)
    }

    pub(super) fn named(&self, name: &str) -> Option<&DiskTotals> {
        self.all_disks().find(|it| it.name == name)
    }

    fn numbered(&self, number: DiskNumber) -> Option<&DiskTotals> {
        self.all_disks().find(|it| it.number == number)
    }

    /// The device whose account this one's I/O is in, unless `--device` leaves it out. Partitions
    /// share their disk's queue, so they share its account.
    pub(super) fn audited(&self, number: DiskNumber) -> Option<DiskNumber> {
        let whole = self.numbered(number).map_or(number, |it| it.whole);
        match self.device {
            Some(wanted) => [number, whole].contains(&wanted).then_some(wanted),
            None => Some(whole),
        }
    }

    fn kernel_count(&self, number: DiskNumber) -> Option<KernelCount> {
        let [before, after] = [&self.disks_before, &self.disks_after]
            .map(|all| all.iter().find(|it| it.number == number));
        let (traffic, flushes) = before
            .map(|it| (it.traffic, it.flushes))
            .unwrap_or_default();
        let (traffic, flushes) = (after?.traffic - traffic, after?.flushes - flushes);
        (traffic.read >= 0 && traffic.written >= 0).then_some(KernelCount { traffic, flushes })
    }
}

pub struct Account {
    pub number: DiskNumber,
    pub disk: Disk,
    pub queue: Queue,
    /// The more of what the benchmark asked of the files here, and what the disk moved for it.
    pub weight: i64,
    /// Bytes of metadata that were written, and not counted at a device above.
    pub metadata_written: i64,
}

pub struct Disks(pub Vec<Account>);

#[derive(Default)]
struct Tally {
    sources: BTreeMap<Source, Traffic>,
    asked: i64,
    metadata_written: i64,
    /// Whether the benchmark itself read or wrote metadata.
    has_own_metadata: bool,
}

/// `is_used` says whether the benchmark has anything on the I/O's own partition.
fn source(transfer: &Transfer, files: &Files, is_used: bool) -> Source {
    let file = files.of(transfer).map(|it| it.kind);
    let is_housekeeping = transfer.is_metadata || transfer.traffic.discarded > 0;
    match &transfer.owner {
        _ if transfer.is_zeroing && transfer.is_own() => Source::Zeroing,
        _ if file == Some(Kind::StartUp) => Source::StartUp,
        _ if file.is_some() => Source::Benchmark,
        Owner::Selected if transfer.is_metadata => Source::Metadata,
        Owner::Selected => Source::Benchmark,
        Owner::Earlier => Source::Earlier,
        Owner::Unfinished => Source::Unfinished,
        Owner::Other(_) if is_housekeeping && is_used && transfer.is_by_helper() => {
            Source::Metadata
        }
        Owner::Other(comm) if comm.starts_with(b"kworker/") => Source::Other(name("kworker")),
        Owner::Other(comm) => Source::Other(comm.clone()),
    }
}

impl Disks {
    pub fn new(counts: &Counts, files: &Files, ending: &Ending) -> Self {
        let mut tallies = BTreeMap::<DiskNumber, Tally>::new();
        tallies.extend(ending.device.map(|it| (it, Tally::default())));
        let own = counts.transfers.iter().filter(|it| it.is_own());
        let mut used = HashSet::<DiskNumber>::from_iter(own.map(|it| it.device));
        for file in files.data() {
            let Some(device) = file.naming.device.as_ref().and_then(|it| ending.named(it)) else {
                continue;
            };
            used.insert(device.number);
            if let Some(number) = ending.audited(device.number) {
                tallies.entry(number).or_default().asked += file.bytes.asked();
            }
        }
        // NFS has device numbers too, whose major is 0.
        for transfer in counts.transfers.iter().filter(|it| it.device.0 != 0) {
            let Some(number) = ending.audited(transfer.device) else {
                continue;
            };
            let source = source(transfer, files, used.contains(&transfer.device));
            let tally = tallies.entry(number).or_default();
            if source == Source::Metadata {
                tally.has_own_metadata |= transfer.is_own();
                tally.metadata_written +=
                    i64::from(!transfer.is_duplicate) * transfer.traffic.written;
            }
            *tally.sources.entry(source).or_default() += transfer.traffic;
        }
        let has_data = files.data().next().is_some();
        tallies.retain(|_, it| {
            let has = |source| it.sources.contains_key(&source);
            let has_own = it.asked > 0 || has(Source::Benchmark) || has(Source::Zeroing);
            has_own || ending.device.is_some() || (it.has_own_metadata && !has_data)
        });
        let account = |(number, tally)| Account::new(number, tally, counts, ending);
        let mut accounts = Vec::from_iter(tallies.into_iter().map(account));
        accounts.sort_by_key(|it| -it.weight);
        // A log on the system's disk should not bring in all of that disk's traffic.
        let most = accounts.first().map_or(0, |it| it.weight);
        accounts.retain(|it| it.weight >= most / NEGLIGIBLE);
        Self(accounts)
    }

    pub fn into_listed(self) -> Vec<Disk> {
        self.0.into_iter().map(|it| it.disk).collect()
    }
}

impl Account {
    fn new(number: DiskNumber, tally: Tally, counts: &Counts, ending: &Ending) -> Self {
        let mut sources = Vec::from_iter(tally.sources);
        sources.sort_by_key(|(source, traffic)| match source {
            Source::Other(_) => Some(-traffic.moved()),
            _ => None,
        });
        let known = ending.numbered(number).map(|it| it.name.clone());
        let disk = Disk {
            name: known.unwrap_or_else(|| format!("{}:{}", number.0, number.1)),
            sources,
            kernel: ending.kernel_count(number),
        };
        let mut queue = Queue::default();
        for (&device, &part) in &counts.queues {
            if ending.audited(device) == Some(number) {
                queue.absorb(part);
            }
        }
        Self {
            number,
            weight: tally
                .asked
                .max(disk.total(|it| *it == Source::Benchmark).moved()),
            disk,
            queue,
            metadata_written: tally.metadata_written,
        }
    }
}
