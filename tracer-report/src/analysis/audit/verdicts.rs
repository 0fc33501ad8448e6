//! What matters in an audit's figures, in words.

use std::collections::BTreeSet;

use tracer_common::disk::Traffic;
use tracer_common::loss::LossKind;
use tracer_common::value::Unit;

use super::counts::Counts;
use super::disks::{Account, Disks};
use super::files::{Entry, Files, Kind};
use crate::escape::Escape;
use crate::model::Summary;
use crate::model::audit::{Finding, Level, Source, Verdict};
use crate::units::Human;

/// A share of the bytes that is too small to change a result much.
const MINOR: f64 = 0.1;
/// Any sequential read that stops early leaves some read-ahead unused.
const MUCH_UNUSED: f64 = 0.25;
const AMPLIFIED: f64 = 1.5;
/// With this many requests outstanding on average, a program means to keep a queue.
const DEEP: f64 = 1.5;
const LARGE_REMAINDER: f64 = 0.01;
/// Losses are counted over the whole machine, so a few say nothing about a small benchmark.
const FEWEST_IOS: i64 = 10_000;
/// Some disks take no more than this in one request.
const SPLIT_ABOVE: i64 = 128 << 10;
const LOOP_MAJOR: u32 = 7;
const NAMED_NEIGHBOURS: usize = 3;

fn ratio(part: i64, whole: i64) -> f64 {
    match whole {
        ..=0 => 0.0,
        _ => part as f64 / whole as f64,
    }
}

/// Only all is 100%.
fn percent(share: f64) -> String {
    let most = if share < 1.0 { 99.0 } else { f64::MAX };
    format!("{:.0}%", (100.0 * share).min(most))
}

fn size(bytes: i64) -> Human {
    Human(bytes.into(), Some(Unit::Bytes))
}

struct Judge<'j> {
    counts: &'j Counts,
    files: &'j Files,
    /// The disks that had more than a minor share of the benchmark.
    disks: Vec<&'j Account>,
    verdicts: Vec<Verdict>,
}

pub fn judge(counts: &Counts, files: &Files, disks: &Disks, summary: &Summary) -> Vec<Verdict> {
    let all = files.total(|_| true);
    let matters = |bytes| ratio(bytes, all.weight()) >= MINOR;

    let mut judge = Judge {
        counts,
        files,
        disks: disks.0.iter().filter(|it| matters(it.weight)).collect(),
        verdicts: Vec::new(),
    };
    // A benchmark that is spread over many disks has only a minor share on each.
    if judge.disks.is_empty() && matters(disks.0.iter().map(|it| it.weight).sum()) {
        judge.disks.extend(&disks.0);
    }
    if all.weight() == 0 {
        judge.say(
            Finding::NoIo,
            "The program read and wrote no data, apart from its start-up.".into(),
"If a server does the work, audit that with -p. A copy that clones a file moves no data.",
        );
    }
    judge.places();
    let cached = files.total(|it| it.kind != Kind::Memory);
    if matters(cached.read.max(cached.disk_read)) {
        judge.reads();
    }
    if matters(cached.written.max(cached.disk_written)) {
        judge.writes();
    }
    for account in judge.disks.clone() {
        let first = judge.verdicts.len();
        judge.neighbours(account);
        judge.remainder(account);
        judge.queue(account);
        for verdict in &mut judge.verdicts[first..] {
            verdict.device = Some(account.disk.name.clone());
        }
    }
    judge.losses(summary);
    let mut verdicts = judge.verdicts;
    if verdicts.iter().all(|it| it.finding.level() == Level::Note) {
        let message =
            "The benchmark is sound: the disk did the I/O that it asked for, and little else.";
        verdicts.insert(0, Verdict::new(Finding::Sound, message.into(), ""));
    }
    verdicts.sort_by_key(|it| it.finding.level());
    verdicts
}

impl Verdict {
    fn new(finding: Finding, message: String, advice: &str) -> Self {
        Self {
            finding,
            device: None,
            figure: None,
            message,
            advice: advice.into(),
        }
    }
}

impl Judge<'_> {
    fn say(&mut self, finding: Finding, message: String, advice: &str) {
        self.verdicts.push(Verdict::new(finding, message, advice));
    }

    fn measure(&mut self, finding: Finding, figure: f64, message: String, advice: &str) {
        self.verdicts.push(Verdict {
            figure: Some(figure),
            ..Verdict::new(finding, message, advice)
        });
    }

    /// Says `N% of what`, unless the share is minor.
    fn share(&mut self, finding: Finding, share: f64, what: &str, advice: &str) {
        if share >= MINOR {
            self.measure(
                finding,
                share,
                format!("{} of {what}.", percent(share)),
                advice,
            );
        }
    }

    fn sum(&self, figure: impl Fn(&Entry) -> i64) -> i64 {
        self.files.data().map(figure).sum()
    }

    /// I/O that the kernel counted and tracer did not. It may be just what seems to be missing.
    fn unseen(&self) -> Traffic {
        let mut total = Traffic::default();
        for Account { disk, .. } in &self.disks {
            total += disk.remainder().unwrap_or_default();
        }
        total
    }

    /// Files that are not on a disk at all.
    fn places(&mut self) {
        let (files, asked) = (self.files, self.files.total(|_| true).asked());
        let share = |kind| ratio(files.total(|it| it.kind == kind).asked(), asked);
        let names = |kind| {
            let of_kind = files.data().filter(|it| it.kind == kind);
            let names =
                BTreeSet::from_iter(of_kind.map(|it| Escape::one_line(&it.naming.file_system)));
            Vec::from_iter(names).join(" and ")
        };
        self.share(
            Finding::MemoryFileSystem,
            share(Kind::Memory),
            &format!(
                "the I/O was on {}, which keeps its files in memory",
                names(Kind::Memory)
            ),
            "Put the files on the disk that you mean to measure.",
        );
        self.share(
            Finding::NoDisk,
            share(Kind::Elsewhere),
            &format!(
                "the I/O was on {}, which has no block device of its own",
                names(Kind::Elsewhere)
            ),
            "tracer cannot follow it to a disk. Run the audit where the data is stored, too.",
        );
    }

    fn reads(&mut self) {
        let bytes = self.files.total(|it| it.kind != Kind::Memory);
        let cached_holes = self.sum(Entry::cached_holes);
        self.share(
            Finding::CachedReads,
            ratio(bytes.cached - cached_holes, bytes.read),
            "reads came from memory",
            "The page cache had the data. Use O_DIRECT, or empty the cache and read each block once.",
        );
        self.share(
            Finding::Holes,
            ratio(
                cached_holes + self.sum(Entry::unfetched) - self.unseen().read.max(0),
                bytes.read,
            ),
            "reads had no data on the disk to fetch",
            "The file is sparse, only preallocated, or compressed. Fill it with random data first.",
        );
        // Holes are read ahead too, at no cost to the disk.
        let unused = self.sum(|it| it.bytes.unused.min(it.bytes.disk_read));
        let share = ratio(unused, bytes.disk_read);
        if share >= MUCH_UNUSED && ratio(unused, bytes.read) >= MINOR {
            self.share(
                Finding::UnusedReadAhead,
                share,
                "what the disk read was read ahead, and never used",
                "For random reads, use O_DIRECT, POSIX_FADV_RANDOM or MADV_RANDOM.",
            );
        }
    }

    fn writes(&mut self) {
        let bytes = self.files.total(|it| it.kind != Kind::Memory);
        self.share(
            Finding::LeftDirty,
            ratio(bytes.dirty, bytes.written),
            "writes were still in memory at the end",
            "Call fsync before the clock stops, or use O_DIRECT.",
        );
        self.share(
            Finding::DeletedDirty,
            ratio(bytes.deleted, bytes.written),
            "writes were deleted before they reached the disk",
            "Call fsync before the file is removed or truncated.",
        );
        let stored = self.files.total(Entry::is_on_disk);
        let due = stored.written - stored.dirty - stored.deleted;
        let metadata: i64 = self.disks.iter().map(|it| it.metadata_written).sum();
        // btrfs keeps a small file's data among its metadata.
        self.share(
            Finding::AbsorbedWrites,
            ratio(due - stored.disk_written - metadata - self.unseen().written.max(0), bytes.written),
            "writes never became I/O",
            "They were overwritten in the cache, compressed, or cloned. Use O_DIRECT and random data.",
        );
        // The journal serves everyone who writes to the file system.
        let is_shared = |it: &&Account| {
            let others = it
                .disk
                .total(|it| matches!(it, Source::Other(_) | Source::Earlier));
            ratio(others.written, stored.disk_written.max(1)) >= MINOR
        };
        let metadata = if self.disks.iter().any(is_shared) {
            0
        } else {
            metadata
        };
        let times = ratio(stored.disk_written + metadata, stored.written);
        if times >= AMPLIFIED {
            let writes = self.sum(|it| i64::from(it.is_on_disk()) * it.writes);
            let of_metadata = match metadata {
                0 => String::new(),
                _ => format!(" and {} of journal and metadata", size(metadata)),
            };
            let advice = format!(
                "{}, in writes of {} on average, became {} of data{of_metadata}.",
                size(stored.written),
                size(stored.written / writes.max(1)),
                size(stored.disk_written),
            );
            let message = format!("Writes were amplified {times:.1} times.");
            self.measure(Finding::AmplifiedWrites, times, message, &advice);
        }
    }

    fn neighbours(&mut self, account: &Account) {
        let disk = &account.disk;
        let all = disk.total(|_| true).moved();
        // A benchmark that hardly touched the disk is not slowed by a little traffic on it.
        let share = |bytes| match ratio(bytes, all.max(account.weight)) {
            MINOR.. => ratio(bytes, all),
            _ => 0.0,
        };
        let names = disk.sources.iter().filter_map(|(source, _)| match source {
            Source::Other(name) => Some(Escape::one_line(name)),
            _ => None,
        });
        let names = Vec::from_iter(names.take(NAMED_NEIGHBOURS)).join(", ");
        self.share(
            Finding::Neighbours,
            share(disk.total(|it| matches!(it, Source::Other(_))).moved()),
            &format!(
                "the traffic on {} was from other processes: {names}",
                disk.name
            ),
            "Stop them, or give the benchmark a disk of its own.",
        );
        self.share(
            Finding::EarlierWrites,
            share(disk.total(|it| *it == Source::Earlier).moved()),
            &format!(
                "the traffic on {} was data that was dirty before the start",
                disk.name
            ),
            "Run sync first.",
        );
    }

    fn remainder(&mut self, Account { disk, .. }: &Account) {
        let Some((kernel, remainder)) = disk.kernel.zip(disk.remainder()) else {
            let message = format!("The totals of {} could not be checked.", disk.name);
            return self.say(
                Finding::Remainder,
                message,
                "It is no longer in /proc/diskstats, or was made anew.",
            );
        };
        let seen = disk.total(|_| true).moved();
        let share = ratio(remainder.moved(), kernel.traffic.moved().max(seen));
        if share >= LARGE_REMAINDER {
            let message = format!(
                "tracer's count for {} differs from the kernel's by {}.",
                disk.name,
                percent(share)
            );
            let advice = match kernel.traffic.moved() {
                0 => "The kernel counted nothing. See whether queue/iostats is 0 for this disk.",
                _ => {
                    "I/O in flight at the start or the end does that, and matters less in a longer run."
                }
            };
            self.measure(Finding::Remainder, share, message, advice);
        }
    }

    fn queue(&mut self, account: &Account) {
        let (name, queue, requests) = (&account.disk.name, account.queue, self.counts.requests);
        if queue.count == 0 {
            return;
        }
        let (depth, wanted) = (queue.depth(), requests.depth());
        let held = match queue.overlaps {
            0 => format!("The queue of {name} never held more than one I/O"),
            _ => format!("The queue of {name} held {depth:.1} I/Os on average"),
        };
        let is_serial = 2 * self.counts.serial_requests > requests.count;
        // Read-ahead and writeback can fill the queue for a program that cannot.
        let is_shallow = queue.overlaps == 0 || (is_serial && depth < wanted / 2.0);
        if wanted >= DEEP && is_shallow && (is_serial || self.disks.len() == 1) {
            let message =
                format!("{held}, though the program kept {wanted:.0} requests outstanding.");
            let advice = match is_serial {
                true => {
                    "Without O_DIRECT, libaio carries out each request before it takes the next."
                }
                false => {
                    "The kernel carried them out in turn, or the disk ended each before the next came."
                }
            };
            self.measure(Finding::ShallowQueue, depth, message, advice);
        } else {
            let mean = account.disk.total(|it| *it == Source::Benchmark).moved() / queue.count;
            let advice = match mean > SPLIT_ABOVE {
                true => format!(
                    "Each was {} on average, which the kernel may split into several requests.",
                    size(mean)
                ),
                false => String::new(),
            };
            self.measure(Finding::Queue, depth, format!("{held}."), &advice);
        }
        if account.number.0 == LOOP_MAJOR {
            let message = format!(
                "{name} is a loop device, so its own I/O goes to a file, which may be cached."
            );
            self.say(Finding::LoopDevice, message, "");
        }
    }

    /// A lost completion shows in the remainder. Any other loss can hide anything.
    fn losses(&mut self, summary: &Summary) {
        let lost = summary.lost.iter().sum::<u64>() + summary.faults;
        let firings = summary.lost[LossKind::Probes as usize];
        let ios = self.counts.queues.values().map(|it| it.count).sum::<i64>();
        if lost > firings || ratio(firings as i64, ios.max(FEWEST_IOS)) >= LARGE_REMAINDER {
            let message = "tracer lost events, so the figures are incomplete.".into();
            self.say(
                Finding::Incomplete,
                message,
                "The messages on standard error say which, and what to do.",
            );
        }
    }
}
