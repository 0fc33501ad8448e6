//! Profiles as text: by function, by call, by library and by stack.

use std::cmp::Reverse;
use std::io;

use indexmap::IndexMap;

use super::functions::{self, Tallies, library, name};
use super::sheet::Sheet;
use super::weights::clean;
use super::{Collection, Profile, collector, format};
use crate::Descriptor;
use crate::model::Outline;
use crate::page::put;
use crate::text::value;

pub const FLAT: Descriptor =
    format(|outline, _| collector(outline, |all, out| whole(all, out, flat)));
pub const GRAPH: Descriptor =
    format(|outline, _| collector(outline, |all, out| whole(all, out, graph)));
pub const LIBRARIES: Descriptor =
    format(|outline, _| collector(outline, |all, out| whole(all, out, libraries)));
pub const STACKS: Descriptor =
    format(|outline, _| collector(outline, |all, out| whole(all, out, stacks)));

/// How much an overview shows. Several profiles share its stacks.
const TOP_KEYS: usize = 10;
const TOP_ROWS: usize = 25;
const TOP_STACKS: usize = 10;
const FRAME_INDENT: usize = 8;

/// Writes at most so many entries.
type Section = fn(&mut Vec<u8>, &Profile, usize);

pub fn scope(outline: &Outline) -> String {
    clean(&format!("{} on {}", outline.scope, outline.host))
}

fn share(part: i128, whole: i128) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn heading(out: &mut Vec<u8>, profile: &Profile, remark: &str) {
    put!(out, "\n{}{remark}\n", profile.caption());
    for warning in profile.warnings() {
        put!(out, "Warning: {warning}\n");
    }
}

fn whole(collection: &Collection, out: &mut Vec<u8>, section: Section) -> io::Result<()> {
    put!(out, "Profile of {}\n", collection.scope());
    if let Some(caveat) = collection.summary.caveat() {
        put!(out, "{caveat}\n");
    }
    if collection.profiles.is_empty() {
        put!(out, "\n{}\n", collection.totals());
    }
    for profile in &collection.profiles {
        heading(out, profile, "");
        out.push(b'\n');
        section(out, profile, usize::MAX);
    }
    Ok(())
}

/// The top of each profile: its functions if it counts samples, and otherwise its stacks.
/// Profiles of one unit come largest first.
pub fn overview(out: &mut Vec<u8>, mut profiles: Vec<Profile>, outline: &Outline) {
    put!(out, "Profile of {}\n", scope(outline));
    if profiles.iter().any(|profile| !profile.paths.is_empty()) {
        profiles.retain(|profile| !profile.paths.is_empty());
    }
    let comparable = |pair: &[Profile]| pair[0].unit.is_some() && pair[0].unit == pair[1].unit;
    let ranked = profiles.len() > 1 && profiles.windows(2).all(comparable);
    if ranked {
        profiles.sort_by_key(|profile| Reverse(profile.total()));
    }
    for (index, profile) in profiles.iter().enumerate() {
        let is_largest = ranked && index == 0;
        let remark = if is_largest { ": look here first" } else { "" };
        heading(out, profile, remark);
        if profile.paths.is_empty() {
            continue;
        }
        out.push(b'\n');
        if !profile.weighs_samples() {
            stacks(out, profile, (TOP_STACKS / profiles.len()).max(1));
        } else if profile.paths.keys().all(|path| path.frames.is_empty()) {
            keys(out, profile, TOP_ROWS);
        } else {
            if !profile.label_columns.is_empty() {
                keys(out, profile, TOP_KEYS);
                out.push(b'\n');
            }
            flat(out, profile, TOP_ROWS);
        }
    }
}

/// Says how much of a list is left out, and which format has it all.
fn rest(out: &mut Vec<u8>, profile: &Profile, weights: impl Iterator<Item = i128>, format: &str) {
    let (count, sum) = weights.fold((0, 0), |(count, sum), weight| (count + 1, sum + weight));
    if count > 0 {
        let share = share(sum, profile.total());
        put!(
            out,
            "({count} more, with {share}; --format {format} has them all)\n"
        );
    }
}

fn keys(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let mut weights = IndexMap::<&[String], i128>::new();
    for (path, weight) in profile.weighted() {
        *weights.entry(&path.labels).or_default() += weight;
    }
    weights.sort_by_cached_key(|&labels, &weight| (Reverse(weight), labels));
    let columns = profile.label_columns.iter();
    let headings: Vec<_> = columns.map(|column| column.label.as_str()).collect();
    let (mut sheet, total) = (
        Sheet::new(&["share", &profile.name], &headings),
        profile.total(),
    );
    for (labels, &weight) in weights.iter().take(most) {
        let shown = |label: &String| if label.is_empty() { "-" } else { label }.to_owned();
        let figures = [share(weight, total), profile.human(weight)];
        sheet.row(figures.into_iter().chain(labels.iter().map(shown)));
    }
    sheet.write(out);
    rest(out, profile, weights.values().skip(most).copied(), "csv");
}

fn flat(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let (tallies, total) = (Tallies::new(profile, functions::of), profile.total());
    let ranked = tallies.ranked(|tally| (tally.own, tally.total));
    let mut sheet = Sheet::new(&["self", "total", &profile.name], &["library", "function"]);
    for (frame, tally) in ranked.iter().take(most) {
        let (own, under) = (share(tally.own, total), share(tally.total, total));
        sheet.row([
            own,
            under,
            profile.human(tally.own),
            library(frame),
            name(frame),
        ]);
    }
    sheet.write(out);
    let others = ranked.iter().skip(most).map(|(_, tally)| tally.own);
    rest(out, profile, others, "flat");
}

fn libraries(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let (tallies, total) = (
        Tallies::new(profile, functions::library_of),
        profile.total(),
    );
    let mut sheet = Sheet::new(&["self", "total", &profile.name], &["library"]);
    for (frame, tally) in tallies
        .ranked(|tally| (tally.own, tally.total))
        .iter()
        .take(most)
    {
        let (own, under) = (share(tally.own, total), share(tally.total, total));
        sheet.row([own, under, profile.human(tally.own), library(frame)]);
    }
    sheet.write(out);
}

/// As in gprof, each function has its callers above it and its callees below.
fn graph(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let (tallies, total) = (Tallies::new(profile, functions::of), profile.total());
    let mut sheet = Sheet::new(&["total", "self", &profile.name], &["library", "function"]);
    for (frame, tally) in tallies
        .ranked(|tally| (tally.total, tally.own))
        .iter()
        .take(most)
    {
        let calls = |sheet: &mut Sheet, weights, arrow| {
            for (other, weight) in tallies.calls(weights) {
                let (part, text) = (share(weight, total), format!("  {arrow} {}", name(other)));
                sheet.row([
                    part,
                    String::new(),
                    profile.human(weight),
                    library(other),
                    text,
                ]);
            }
        };
        sheet.row([]);
        calls(&mut sheet, &tally.callers, "from");
        let (under, own) = (share(tally.total, total), share(tally.own, total));
        sheet.row([
            under,
            own,
            profile.human(tally.total),
            library(frame),
            name(frame),
        ]);
        calls(&mut sheet, &tally.callees, "calls");
    }
    sheet.write(out);
}

fn stacks(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let mut ranked: Vec<_> = profile.paths.iter().collect();
    ranked.sort_by_key(|&(path, numbers)| (Reverse(numbers[0]), &path.labels));
    let total = profile.total();
    for (index, (path, numbers)) in ranked.iter().take(most).enumerate() {
        if index > 0 {
            out.push(b'\n');
        }
        put!(
            out,
            "{:>6}  {}",
            share(numbers[0], total),
            profile.human(numbers[0])
        );
        for (extra, &number) in profile.extras.iter().zip(&numbers[1..]) {
            out.extend(extra.remark(number).as_bytes());
        }
        for (column, label) in profile.label_columns.iter().zip(&path.labels) {
            if !label.is_empty() {
                put!(out, "  {} = {label}", column.label);
            }
        }
        out.push(b'\n');
        let innermost_first: Vec<_> = path.frames.iter().rev().cloned().collect();
        value::frames(out, FRAME_INDENT, &innermost_first);
    }
    let others = ranked.iter().skip(most).map(|(_, numbers)| numbers[0]);
    rest(out, profile, others, "stacks");
}
