//! Gathers intervals and buckets into as many columns and rows as can be seen.

use tracer_common::buckets::Buckets;
use tracer_common::value::Unit;

use crate::model::{Schema, coarse_edges};

const MAX_ROWS: usize = 60;
const MAX_COLUMNS: usize = 300;

/// One key's histogram over a stretch of time.
pub struct Interval {
    /// Nanoseconds from the start of the trace.
    pub span: (u64, u64),
    /// Bucket numbers and counts.
    pub counts: Vec<(u32, i64)>,
}

impl Interval {
    pub fn total(&self) -> i128 {
        self.counts
            .iter()
            .map(|&(_, count)| i128::from(count))
            .sum()
    }
}

pub struct Grid {
    pub title: Vec<u8>,
    pub unit: Option<Unit>,
    /// The first value of each row, and the value after the last. An open end is `None`.
    pub edges: Vec<Option<i128>>,
    /// Each column's span, and its count in each row.
    pub columns: Vec<((u64, u64), Vec<i128>)>,
}

/// The first bucket of each row, and the bucket after the last row.
fn row_starts(buckets: Buckets, used: impl Iterator<Item = u32> + Clone) -> Option<Vec<u32>> {
    let (first, last) = (used.clone().min()?, used.clone().max()?);
    if buckets != Buckets::Hdr {
        let real: Vec<_> = (first..=last)
            .filter(|&bucket| !buckets.range(bucket).is_empty())
            .collect();
        let step = real.len().div_ceil(MAX_ROWS).max(1);
        return Some(real.into_iter().step_by(step).chain([last + 1]).collect());
    }
    let start = |bucket: u32| *buckets.range(bucket.max(1)).start() as u64;
    let low = used.filter(|&bucket| bucket > 0).min().unwrap_or(1);
    let edges = coarse_edges(start(low), start(last), MAX_ROWS);
    let bucket =
        |&edge: &u128| i64::try_from(edge).map_or(buckets.count(), |edge| buckets.index(edge));
    // Negative values have the bottom row to themselves.
    Some(
        (first == 0)
            .then_some(0)
            .into_iter()
            .chain(edges.iter().map(bucket))
            .collect(),
    )
}

impl Grid {
    /// `None` if there is nothing to draw.
    pub fn new(title: Vec<u8>, schema: &Schema, intervals: &[Interval]) -> Option<Self> {
        let buckets = schema.buckets()?;
        let used = intervals
            .iter()
            .flat_map(|interval| &interval.counts)
            .map(|&(bucket, _)| bucket);
        let starts = row_starts(buckets, used)?;
        let column = |group: &[Interval]| {
            let mut counts = vec![0; starts.len() - 1];
            for &(bucket, count) in group.iter().flat_map(|interval| &interval.counts) {
                counts[starts
                    .partition_point(|&start| start <= bucket)
                    .saturating_sub(1)] += i128::from(count);
            }
            ((group[0].span.0, group[group.len() - 1].span.1), counts)
        };
        // Intervals share a column only when there are too many to see, and never across a gap.
        let runs = intervals.chunk_by(|before, after| before.span.1 >= after.span.0);
        let per_column = intervals.len().div_ceil(MAX_COLUMNS);
        let edge = |&bucket: &u32| {
            (bucket > 0 && bucket < buckets.count())
                .then(|| (*buckets.range(bucket).start()).into())
        };
        Some(Self {
            title,
            unit: schema.unit,
            edges: starts.iter().map(edge).collect(),
            columns: runs
                .flat_map(|run| run.chunks(per_column))
                .map(column)
                .collect(),
        })
    }

    /// Round times to mark on the value axis, and how many rows up each is.
    pub fn round_values(&self) -> Vec<(i128, f64)> {
        let place = |value: i128| {
            self.edges.windows(2).zip(0..).find_map(|(edges, row)| {
                let (low, high) = (edges[0]?, edges[1]?);
                let within = (value - low) as f64 / (high - low) as f64;
                (low..high)
                    .contains(&value)
                    .then_some((value, f64::from(row) + within))
            })
        };
        let multiples = |digits: &[i128]| -> Vec<_> {
            let values =
                (0..19).flat_map(|power| digits.iter().map(move |digit| digit * 10i128.pow(power)));
            values.filter_map(place).collect()
        };
        // Rows are on a logarithmic scale only for some kinds of histogram; on the others, such
        // marks crowd together.
        let rows = self.edges.len() as f64;
        let spaced = |marks: &Vec<(i128, f64)>| {
            marks
                .windows(2)
                .all(|pair| pair[1].1 - pair[0].1 > rows / 16.0)
        };
        [multiples(&[1, 2, 5]), multiples(&[1])]
            .into_iter()
            .find(|marks| self.unit == Some(Unit::Nanoseconds) && spaced(marks))
            .unwrap_or_default()
    }

    pub fn counts(&self) -> impl Iterator<Item = i128> {
        self.columns.iter().flat_map(|(_, counts)| counts).copied()
    }
}
