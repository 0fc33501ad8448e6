//! Which changes to claim. All the figures of a comparison share one risk of a false claim, so more
//! rows bring no more such claims.

use indexmap::IndexMap;

use super::Limit;
use super::figure::Figure;
use super::sampling::Basis;
use super::table::{Change, Row, Table};
use crate::model::Schema;

/// The chance that a comparison of the same work claims any change, if its noise is normal.
const RISK: f64 = 0.05;
/// The part of a figure's risk that its rows share equally. They share the rest by their sizes.
const EQUAL_PART: f64 = 0.1;
/// The risk of a histogram's extremes, beside that of its other figures. A few events decide them,
/// so their noise is far from normal.
const EXTREMES: f64 = 0.01;
/// Intervals whose totals deviate by this share are phases of the work, and not repeats of it.
const UNEVEN: f64 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Changed,
    WithinSpread,
    /// A percentile is in the same bucket on both sides.
    WithinBucket,
    /// The runs or intervals are too few, or too uneven, to tell.
    Unmeasured,
}

/// For each change in turn, its share of the table's risk. Within a figure a row's share depends on
/// its size, so that a thousand rare rows cannot hide a change in the one that matters.
fn shares(table: &Table, is_counted: impl Fn(Figure) -> bool) -> Vec<f64> {
    let is_histogram = table.schema.buckets().is_some();
    let size = |row: &Row, change: &Change| {
        let measure = if is_histogram {
            &row.changes[0]
        } else {
            change
        };
        measure.size() + f64::MIN_POSITIVE
    };
    let weight = |figure| match figure {
        Figure::Min | Figure::P999 | Figure::Max if is_histogram => EXTREMES,
        _ => 1.0,
    };
    let mut totals = IndexMap::<Figure, (f64, f64)>::new();
    for (row, change) in table.changes().filter(|(_, it)| is_counted(it.figure)) {
        let (rows, sizes) = totals.entry(change.figure).or_default();
        (*rows, *sizes) = (*rows + 1.0, *sizes + size(row, change));
    }
    let weights: f64 = totals.keys().copied().map(weight).sum();
    let share = |(row, change): (&Row, &Change)| {
        totals.get(&change.figure).map_or(0.0, |(rows, sizes)| {
            let of_figure = EQUAL_PART / rows + (1.0 - EQUAL_PART) * size(row, change) / sizes;
            of_figure * weight(change.figure) / weights
        })
    };
    table.changes().map(share).collect()
}

/// Goes by the largest count or sum, which is the total if there is one.
fn is_uneven(table: &Table) -> bool {
    let amounts = table.changes().filter(|(_, it)| it.figure.adds_up());
    let largest = amounts.max_by(|a, b| a.1.size().total_cmp(&b.1.size()));
    largest.is_some_and(|(_, change)| {
        let sides = change.deviations.zip(change.values).each();
        (sides.filter_map(|(deviation, value)| deviation.zip(value)))
            .any(|(deviation, value)| deviation > UNEVEN * value.abs())
    })
}

/// Figures that have a limit were chosen beforehand, so they share a risk of their own.
pub fn judge(tables: &mut [Table], basis: Basis, limits: &[Limit]) {
    for limited in [false, true] {
        let of_table = |table: &Table| {
            shares(table, |figure| {
                limited == limits.iter().any(|it| it.covers(&table.schema, figure))
            })
        };
        let shares: Vec<_> = tables.iter().map(of_table).collect();
        let total: f64 = shares.iter().flatten().sum();
        for (table, shares) in tables.iter_mut().zip(shares) {
            let has_phases = basis == Basis::Intervals && is_uneven(table);
            let changes = table.rows.iter_mut().flat_map(|row| &mut row.changes);
            for (change, share) in changes.zip(shares).filter(|&(_, share)| share > 0.0) {
                change.verdict = match verdict(change, &table.schema, limits, RISK * share / total)
                {
                    Verdict::WithinSpread if has_phases && change.figure.adds_up() => {
                        Verdict::Unmeasured
                    }
                    other => other,
                };
            }
        }
    }
}

fn verdict(change: &Change, schema: &Schema, limits: &[Limit], risk: f64) -> Verdict {
    let difference = change.difference();
    // Whole runs can move one way and most of their intervals the other.
    let agrees = |is_rise| difference != 0.0 && is_rise == (difference > 0.0);
    // A limit is the user's own allowance for drift.
    let is_above_limit = limits
        .iter()
        .any(|it| it.covers(schema, change.figure) && it.is_exceeded(change));
    // A value at the edge of an `hdr()` bucket can fall to either side of it.
    let is_rounding =
        change.figure.quantile().is_some() && change.percent().is_some_and(|it| it.abs() < 1.0);
    match change.evidence {
        Some(it) if (it.may_be_drift || is_rounding) && !is_above_limit => Verdict::WithinSpread,
        Some(it) if it.chance > risk || !agrees(it.is_rise) => Verdict::WithinSpread,
        _ if change.figure.is_estimate(schema) && change.shared_bucket(schema).is_some() => {
            Verdict::WithinBucket
        }
        Some(_) => Verdict::Changed,
        None => Verdict::Unmeasured,
    }
}
