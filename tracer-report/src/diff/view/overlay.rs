//! Two histograms as one set of bars.

use crate::diff::Pair;
use crate::diff::table::{Row, Table};
use crate::display::{self, histogram};
use crate::model::Cell;

/// The length of the longest bar.
const BAR: f64 = 40.0;

/// Bars are shares of each side's own events, so that a side with more does not cover the other.
pub fn write(out: &mut Vec<u8>, table: &Table, row: &Row) {
    let Some((buckets, key)) = table.schema.buckets().zip(row.key.as_ref()) else {
        return;
    };
    let cells =
        (table.pooled.as_ref()).map(|it| it.aggregation.rows.get(key).unwrap_or(Cell::empty()));
    let mut extent = Cell::default();
    for (bucket, _) in cells.each().flat_map(Cell::filled) {
        extent.add_to_bucket(bucket, 1);
    }
    let rows = cells.map(|cell| histogram::rows(buckets, table.schema.unit, &extent, cell));
    let shares = rows.as_ref().map(|rows| {
        let counts = || rows.iter().map(|&(_, count)| count.max(0) as f64);
        let total = counts().sum::<f64>().max(1.0);
        Vec::from_iter(counts().map(|count| count / total))
    });
    let largest = shares
        .as_ref()
        .each()
        .flatten()
        .copied()
        .fold(f64::MIN_POSITIVE, f64::max);

    let mut text = display::table::Table::default();
    text.row(&[
        "VALUE",
        "BEFORE",
        "AFTER",
        "@ both, - only before, + only after",
    ]);
    for (at, (label, _)) in rows.before.iter().enumerate() {
        let shares = shares.as_ref().map(|it| it[at]);
        let Pair { before, after } = shares.map(|it| (BAR * it / largest).round() as usize);
        let excess = if after > before { "+" } else { "-" }.repeat(before.abs_diff(after));
        let bar = format!("|{}{excess}", "@".repeat(before.min(after)));
        let Pair { before, after } = shares.map(share);
        text.row(&[label, &before, &after, &bar]);
    }
    text.write(out, &[0, 1, 2]);
}

fn share(share: f64) -> String {
    match 100.0 * share {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        percent => format!("{percent:.1}%"),
    }
}
