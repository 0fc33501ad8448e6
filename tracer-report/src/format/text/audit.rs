//! The audit of a benchmark: its verdicts, a table of files, and a table of disks.

use tracer_common::disk::Traffic;
use tracer_common::value::Unit;

use crate::display::table::Table;
use crate::escape::Escape;
use crate::model::audit::{Audit, Disk, FileBytes, Source};
use crate::notice::counted;
use crate::page::put;
use crate::units::Human;

/// Past this many, the rest share a row.
const FILES: usize = 8;
const NEIGHBOURS: usize = 4;

pub fn write(out: &mut Vec<u8>, audit: &Audit) {
    for verdict in &audit.verdicts {
        put!(out, "{}\n", verdict.message);
        if !verdict.advice.is_empty() {
            put!(out, "    {}\n", verdict.advice);
        }
    }
    write_files(out, audit);
    for disk in &audit.disks {
        write_disk(out, disk);
    }
}

fn size(bytes: i64) -> String {
    match bytes {
        0 => "0".into(),
        _ => Human(bytes.into(), Some(Unit::Bytes)).to_string(),
    }
}

fn write_files(out: &mut Vec<u8>, audit: &Audit) {
    let sum = |from: usize| {
        let mut total = FileBytes::default();
        audit.files[from..].iter().for_each(|it| total += it.bytes);
        total
    };
    let count = audit.files.len();
    let shown = if count > FILES + 1 { FILES } else { count };
    let files = audit.files[..shown].iter();
    let mut rows =
        Vec::from_iter(files.map(|it| (it.bytes, &*it.device, Escape::one_line(&it.path))));
    if shown < count {
        rows.push((sum(shown), "", format!("{} more files", count - shown)));
    }
    if count > 1 {
        rows.push((sum(0), "", format!("all {count} files")));
    }
    let all = if count > 0 { sum(0) } else { audit.start_up };
    if audit.start_up != FileBytes::default() && all.read + all.disk_read > 0 {
        rows.push((audit.start_up, "", "start-up".into()));
    }
    if rows.is_empty() {
        return;
    }
    // A benchmark that only reads needs no columns on writing, and the other way round.
    let halves = [0..4, 4..8].into_iter().filter(|half| {
        let is_used = |bytes: FileBytes| bytes.figures()[half.clone()].iter().any(|&it| it != 0);
        rows.iter().any(|row| is_used(row.0))
    });
    let columns = Vec::from_iter(halves.flatten());
    let mut table = Table::default();
    let headings = columns
        .iter()
        .map(|&at| FileBytes::NAMES[at].to_uppercase());
    table.row(&Vec::from_iter(
        headings.chain(["DEVICE".into(), "FILE".into()]),
    ));
    for (bytes, device, name) in &rows {
        let sizes = columns.iter().map(|&at| size(bytes.figures()[at]));
        table.row(&Vec::from_iter(
            sizes.chain([(*device).into(), name.clone()]),
        ));
    }
    out.push(b'\n');
    table.write(out, &Vec::from_iter(0..columns.len()));
}

fn title(source: &Source) -> String {
    match source {
        Source::Benchmark => "the benchmark's data".into(),
        Source::Zeroing => "ranges filled with zeros".into(),
        Source::StartUp => "start-up".into(),
        Source::Metadata => "journal and metadata".into(),
        Source::Earlier => "data that was dirty before the start".into(),
        Source::Unfinished => "part of the I/O in flight at the end".into(),
        Source::Other(name) => format!("another process: {}", Escape::one_line(name)),
    }
}

fn write_disk(out: &mut Vec<u8>, disk: &Disk) {
    let own = disk
        .sources
        .iter()
        .filter(|it| !matches!(it.0, Source::Other(_)));
    let shown = own.count() + NEIGHBOURS;
    let sources = disk.sources.iter().take(shown);
    let mut rows = Vec::from_iter(sources.map(|(source, traffic)| (*traffic, title(source))));
    if let Some(rest @ [_, ..]) = disk.sources.get(shown..) {
        let mut total = Traffic::default();
        rest.iter().for_each(|it| total += it.1);
        let names = counted(rest.len() as u64, "more name");
        rows.push((total, format!("other processes: {names}")));
    }
    if let Some((kernel, remainder)) = disk.kernel.zip(disk.remainder()) {
        let share = 100.0 * remainder.moved() as f64 / kernel.traffic.moved().max(1) as f64;
        let share = match kernel.traffic.moved() {
            0 => String::new(),
            _ => format!(": {share:.2}%"),
        };
        rows.push((remainder, format!("remainder{share}")));
        let flushes = match kernel.flushes {
            0 => String::new(),
            1 => ", with 1 flush".into(),
            count => format!(", with {count} flushes"),
        };
        rows.push((kernel.traffic, format!("total in /proc/diskstats{flushes}")));
    }
    let columns = 2 + usize::from(rows.iter().any(|row| row.0.discarded != 0));
    let mut table = Table::default();
    let mut add = |figures: [String; 3], title: String| {
        table.row(&[&figures[..columns], &[title]].concat());
    };
    add(
        ["READ", "WRITTEN", "DISCARDED"].map(String::from),
        format!("ON {}", disk.name),
    );
    for (it, title) in rows {
        add([it.read, it.written, it.discarded].map(size), title);
    }
    out.push(b'\n');
    table.write(out, &[0, 1, 2][..columns]);
}
