//! Histograms as rows of bars.

use tracer_common::buckets::{Buckets, POWERS_ZERO};
use tracer_common::value::Unit;

use crate::model::{Aggregation, Cell, Distribution, bucket_label, coarse_edges};
use crate::page::{Align, padded, put, repeat};
use crate::units::Human;

const BAR: usize = 40;
/// The most rows that `hdr()` gathers its buckets into.
const HDR_ROWS: usize = 24;

/// A newline, then the histogram.
pub fn write(out: &mut Vec<u8>, aggregation: &Aggregation, cell: &Cell) {
    out.push(b'\n');
    lines(out, aggregation, cell, false);
}

/// With `units`, the buckets of DTrace's own histograms are labelled as `hdr()`'s are.
pub fn lines(out: &mut Vec<u8>, aggregation: &Aggregation, cell: &Cell, units: bool) {
    match aggregation.schema.buckets() {
        None => {}
        Some(Buckets::Hdr) => hdr(out, aggregation, cell),
        Some(buckets) => {
            let unit = aggregation.unit().filter(|_| units);
            bars(out, aggregation, &rows(buckets, unit, cell, cell));
        }
    }
}

/// The label and count of each row of `cell`. The rows are those that `extent` needs, so
/// histograms that are both part of it get the same ones.
pub fn rows(
    buckets: Buckets,
    unit: Option<Unit>,
    extent: &Cell,
    cell: &Cell,
) -> Vec<(String, i64)> {
    if buckets == Buckets::Hdr {
        return hdr_rows(unit, extent, cell);
    }
    let shown = shown(buckets, extent);
    let negative_side = shown
        .first()
        .is_some_and(|&first| bucket_label(buckets, first) < 0);
    let row = |&bucket: &u32| {
        let human = |value: i64| Human(value.into(), unit);
        let label = human(bucket_label(buckets, bucket));
        let above = || human(*buckets.range(bucket + 1).start());
        let text = match buckets {
            Buckets::Linear { .. } if bucket == 0 => format!("< {}", above()),
            Buckets::LogLinear(_) if bucket == 0 => format!("<= {label}"),
            Buckets::Powers => label.to_string(),
            _ if bucket + 1 == buckets.count() => format!(">= {label}"),
            Buckets::LogLinear(scale) if bucket == scale.middle() && scale.low > 0 => {
                format!("{}< {}", if negative_side { "abs() " } else { "" }, above())
            }
            _ => label.to_string(),
        };
        (text, cell.bucket(bucket))
    };
    shown.iter().map(row).collect()
}

/// From one before the first bucket with a count to one after the last.
fn shown(buckets: Buckets, cell: &Cell) -> Vec<u32> {
    let centre = match buckets {
        Buckets::Powers => POWERS_ZERO,
        Buckets::LogLinear(scale) => buckets.index(scale.power(scale.low) as i64),
        _ => 1,
    };
    let first = cell.filled().next().map_or(centre, |(bucket, _)| bucket);
    let last = cell
        .filled()
        .next_back()
        .map_or(centre, |(bucket, _)| bucket);
    // Steps of less than one make buckets that no integer falls in.
    let real = |&bucket: &u32| !buckets.range(bucket).is_empty();
    let before = (0..first).rev().find(real);
    let after = (last + 1..buckets.count()).find(real);
    before
        .into_iter()
        .chain((first..=last).filter(real))
        .chain(after)
        .collect()
}

fn hdr(out: &mut Vec<u8>, aggregation: &Aggregation, cell: &Cell) {
    let unit = aggregation.unit();
    let distribution = Distribution::of(cell);
    put!(out, "{:>10}", "count");
    for name in Distribution::NAMES {
        put!(out, " {:>9}", name.replace("p999", "p99.9"));
    }
    put!(out, "\n{:>10}", aggregation.result(cell));
    let Some(Distribution { figures, negatives }) = distribution else {
        return put!(
            out,
            "{}\n",
            format!(" {:>9}", "-").repeat(Distribution::NAMES.len())
        );
    };
    for figure in figures {
        out.push(b' ');
        padded(out, 9, Align::Right, |out| {
            put!(out, "{}", Human(figure.into(), unit))
        });
    }
    out.push(b'\n');

    if negatives != 0 {
        put!(
            out,
            "{negatives:>10} negative; percentiles count such values as 0\n"
        );
    }
    out.push(b'\n');
    bars(out, aggregation, &hdr_rows(unit, cell, cell));
}

fn hdr_rows(unit: Option<Unit>, extent: &Cell, cell: &Cell) -> Vec<(String, i64)> {
    let mut rows = Vec::new();
    if extent.bucket(0) != 0 {
        rows.push(("< 0".to_owned(), cell.bucket(0)));
    }
    let counts = |cell: &Cell| -> Vec<_> {
        let start = |bucket| *Buckets::Hdr.range(bucket).start() as u64;
        let filled = cell.filled().filter(|&(bucket, _)| bucket > 0);
        filled
            .map(|(bucket, count)| (start(bucket), count))
            .collect()
    };
    let range = counts(extent);
    if let (Some(&(low, _)), Some(&(high, _))) = (range.first(), range.last()) {
        let edges = coarse_edges(low, high, HDR_ROWS);
        let base = rows.len();
        rows.extend(
            edges
                .iter()
                .map(|&edge| (Human(edge as i128, unit).to_string(), 0)),
        );
        for (value, count) in counts(cell) {
            let (_, total) =
                &mut rows[base + edges.partition_point(|&edge| edge <= value.into()) - 1];
            *total = total.wrapping_add(count);
        }
    }
    rows
}

/// Each bar is its row's share of the total.
fn bars(out: &mut Vec<u8>, aggregation: &Aggregation, rows: &[(String, i64)]) {
    put!(
        out,
        "{:>16} {:>41} {:<9}\n",
        "value",
        "------------- Distribution -------------",
        "count"
    );
    let size = |count: i64| u128::from(count.unsigned_abs());
    let total = rows
        .iter()
        .map(|&(_, count)| size(count))
        .sum::<u128>()
        .max(1);
    let any = |sign| rows.iter().any(|(_, count)| count.signum() == sign);
    // Negative counts grow leftwards from the axis.
    let (left, right) = match (any(-1), any(1)) {
        (false, _) => (0, BAR),
        (true, false) => (BAR, 0),
        (true, true) => (BAR / 2, BAR / 2),
    };
    for (label, count) in rows {
        let length = ((2 * size(*count) * left.max(right) as u128 + total) / (2 * total)) as usize;
        let (negative, positive) = if *count < 0 { (length, 0) } else { (0, length) };
        put!(out, "{label:>16} ");
        padded(out, left, Align::Right, |out| repeat(out, b'@', negative));
        out.push(b'|');
        padded(out, right, Align::Left, |out| repeat(out, b'@', positive));
        put!(out, " {:<9}\n", aggregation.normalized(*count));
    }
}
