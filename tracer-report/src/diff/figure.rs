//! The numbers that are compared, and how each is read from an aggregation.

use indexmap::IndexMap;
use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::Buckets;
use tracer_common::frame::Frame;
use tracer_common::value::{Repr, Unit};

use crate::format::profile::Profile;
use crate::format::profile::functions::{self, Tallies};
use crate::model::frames::is_scheduler;
use crate::model::{
    Aggregation, Cell, Column, Distribution, Key, Layout, Order, Outline, Report, Schema, Value,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Figure {
    Count,
    Sum,
    Avg,
    Stddev,
    Percent,
    Min,
    Mean,
    P50,
    P90,
    P99,
    P999,
    Max,
    /// A profile's weight in a function itself.
    Own,
    /// The same with all that the function calls.
    Total,
}

/// In the order of [`Distribution::NAMES`].
const OF_HDR: [Figure; 7] = {
    use Figure::*;
    [Min, Mean, P50, P90, P99, P999, Max]
};

impl Figure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Avg => "avg",
            Self::Stddev => "stddev",
            Self::Percent => "percent",
            Self::Min => "min",
            Self::Mean => "mean",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P99 => "p99",
            Self::P999 => "p999",
            Self::Max => "max",
            Self::Own => "self",
            Self::Total => "total",
        }
    }

    /// The one figure of a function that is not a histogram.
    pub fn of(function: AggFunction) -> Option<Self> {
        match function {
            AggFunction::Count => Some(Self::Count),
            AggFunction::Sum => Some(Self::Sum),
            AggFunction::Avg => Some(Self::Avg),
            AggFunction::Stddev => Some(Self::Stddev),
            AggFunction::Percent => Some(Self::Percent),
            AggFunction::Min => Some(Self::Min),
            AggFunction::Max => Some(Self::Max),
            AggFunction::Histogram(_) => None,
        }
    }

    /// Whether it grows with the length of a run, and is 0 where there are no events.
    pub fn adds_up(self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Own | Self::Total)
    }

    /// The share of values at or below it, if it is a percentile.
    pub fn quantile(self) -> Option<f64> {
        match self {
            Self::P50 => Some(0.5),
            Self::P90 => Some(0.9),
            Self::P99 => Some(0.99),
            Self::P999 => Some(0.999),
            _ => None,
        }
    }

    pub fn unit(self, schema: &Schema) -> Option<Unit> {
        let counts = self == Self::Count || schema.function == AggFunction::Count;
        schema.unit.filter(|_| !counts)
    }

    /// Whether the histogram gives only the bucket that each value is in.
    pub fn is_estimate(self, schema: &Schema) -> bool {
        self != Self::Count && schema.buckets().is_some_and(|it| it != Buckets::Hdr)
    }
}

/// The keys of the rows that [`read`] gives. A profile is compared by function.
pub fn key_columns(schema: &Schema) -> Vec<Column> {
    match schema.weighs_stacks() {
        true => vec![Column::new("function", None, Repr::TailString)],
        false => schema.keys.clone(),
    }
}

pub fn profile(aggregation: &Aggregation) -> Option<Profile> {
    let report = Report::new(vec![aggregation], Layout::Table, Order::default(), 0);
    Profile::new(&report, &Outline::new(String::new(), String::new()))
}

/// Gives `take` the figures of each row. A count or sum with keys also has a row for its total,
/// whose key is `None`. `normalize()` does not apply, as runs may be divided differently.
pub fn read(aggregation: &Aggregation, mut take: impl FnMut(Option<Key>, &[(Figure, f64)])) {
    let Aggregation { schema, rows, .. } = aggregation;
    let function = schema.function;
    let Some(figure) = Figure::of(function) else {
        let cells = rows.iter().filter(|(_, cell)| cell.count > 0);
        for ((key, cell), buckets) in cells.zip(schema.buckets().into_iter().cycle()) {
            take(Some(key.clone()), &of_histogram(buckets, cell));
        }
        return;
    };
    let value = |cell: &Cell| match figure {
        Figure::Avg => cell.sum as f64 / cell.count as f64,
        Figure::Percent => 100.0 * cell.sum as f64 / cell.count as f64,
        _ => cell.result(function) as f64,
    };
    if figure.adds_up() && !schema.keys.is_empty() && !rows.is_empty() {
        take(None, &[(figure, rows.values().map(value).sum())]);
    }
    if schema.weighs_stacks() {
        for (name, [own, total]) in profile(aggregation).into_iter().flat_map(by_function) {
            let key = [Value::Text(name.into_bytes().into())];
            take(
                Some(key.into()),
                &[(Figure::Own, own), (Figure::Total, total)],
            );
        }
        return;
    }
    for (key, cell) in rows
        .iter()
        .filter(|(_, it)| figure.adds_up() || it.count > 0)
    {
        take(Some(key.clone()), &[(figure, value(cell))]);
    }
}

/// Functions go by their bare names, since two builds may be in files of different names.
fn by_function(mut profile: Profile) -> IndexMap<String, [f64; 2]> {
    // Every wait ends in the scheduler, so it is charged to the function that called that.
    if !profile.sampled {
        for (mut path, weights) in std::mem::take(&mut profile.paths) {
            while path.frames.pop_if(|it| is_scheduler(it)).is_some() {}
            profile.paths.entry(path).or_insert_with(|| vec![0])[0] += weights[0];
        }
    }
    let bare = |frame: &Frame| Frame {
        module: frame.module.clone().filter(|_| frame.function.is_none()),
        ..functions::of(frame)
    };
    let tallies = Tallies::new(&profile, bare).0.into_iter();
    tallies
        .map(|(frame, it)| (functions::name(&frame), [it.own as f64, it.total as f64]))
        .collect()
}

fn of_histogram(buckets: Buckets, cell: &Cell) -> Vec<(Figure, f64)> {
    let mut figures = vec![(Figure::Count, cell.count as f64)];
    if buckets == Buckets::Hdr {
        let exact = Distribution::of(cell).into_iter().flat_map(|it| it.figures);
        figures.extend(OF_HDR.into_iter().zip(exact.map(|it| it as f64)));
        return figures;
    }
    let filled = cell.filled().filter(|&(_, count)| count > 0);
    let filled: Vec<_> = filled
        .map(|(at, count)| (edges(buckets, at), count as f64))
        .collect();
    let count: f64 = filled.iter().map(|(_, count)| count).sum();
    if count > 0.0 {
        let middles = filled
            .iter()
            .map(|((low, high), count)| (low + high) / 2.0 * count);
        figures.push((Figure::Mean, middles.sum::<f64>() / count));
    }
    // The values in a bucket are taken to lie evenly across it.
    let at_rank = |mut rank: f64| {
        filled.iter().find_map(|&((low, high), count)| {
            rank -= count;
            (rank <= 0.0).then(|| high + (high - low) * rank / count)
        })
    };
    let percentile = |figure: Figure| Some((figure, at_rank(figure.quantile()? * count)?));
    figures.extend(OF_HDR.into_iter().filter_map(percentile));
    figures
}

/// The least and greatest values of a bucket. One that is open at an end has just its other end.
pub fn edges(buckets: Buckets, bucket: u32) -> (f64, f64) {
    match buckets.range(bucket).into_inner() {
        (i64::MIN, edge) | (edge, i64::MAX) => (edge as f64, edge as f64),
        (low, high) => (low as f64, high as f64),
    }
}
