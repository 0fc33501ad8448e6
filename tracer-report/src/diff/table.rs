//! One aggregation's figures on both sides.

use indexmap::IndexMap;
use tracer_common::buckets::Buckets;

use super::figure::{self, Figure};
use super::sampling::{Basis, Per, Sample, Sampling};
use super::spread::{self, Evidence, Series};
use super::verdict::Verdict;
use super::{Pair, Side, side};
use crate::model::{Aggregation, Column, Key, Schema};

pub struct Table {
    pub schema: Schema,
    /// Of the rows' keys.
    pub columns: Vec<Column>,
    pub rows: Vec<Row>,
    /// Whether any run of the side has the aggregation.
    pub is_present: Pair<bool>,
    /// Each side's runs together, if it is a histogram or a profile.
    pub pooled: Pair<Pooled>,
    per: Per,
}

pub struct Pooled {
    pub aggregation: Aggregation,
    /// Brings its counts and sums to the scale of the figures.
    pub scale: f64,
}

pub struct Row {
    /// `None` for the total of the other rows.
    pub key: Option<Key>,
    pub is_present: Pair<bool>,
    pub changes: Vec<Change>,
}

pub struct Change {
    pub figure: Figure,
    /// The mean over the runs. A count or sum is 0 where its row is missing.
    pub values: Pair<Option<f64>>,
    /// The standard deviation between runs or intervals.
    pub deviations: Pair<Option<f64>>,
    pub evidence: Option<Evidence>,
    pub verdict: Verdict,
    /// Whether it breaks a limit.
    pub fails: bool,
}

impl Row {
    /// A figure's values, on the sides that have the row.
    pub fn shown(&self, change: &Change) -> Pair<Option<f64>> {
        (change.values.zip(self.is_present)).map(|(value, is_present)| value.filter(|_| is_present))
    }
}

impl Change {
    /// 0 unless both sides have the figure.
    pub fn difference(&self) -> f64 {
        self.values.both().map_or(0.0, |it| it.after - it.before)
    }

    /// As a percentage of the figure before. From 0, it is infinite.
    pub fn percent(&self) -> Option<f64> {
        let Pair { before, after } = self.values.both()?;
        Some(match before == after {
            true => 0.0,
            false => 100.0 * (after - before) / before.abs(),
        })
    }

    pub fn size(&self) -> f64 {
        self.values.each().flatten().map(f64::abs).sum()
    }

    /// The edges of the bucket that a percentile is in on both sides.
    pub fn shared_bucket(&self, schema: &Schema) -> Option<(f64, f64)> {
        let buckets = self.figure.quantile().and(schema.buckets())?;
        let at = self.values.both()?.map(|it| buckets.index(it as i64));
        (at.before == at.after).then(|| figure::edges(buckets, at.before))
    }
}

/// The values of one row's figure, in the samples that have the row.
struct Readings {
    figure: Figure,
    runs: Pair<Series>,
    intervals: Pair<Series>,
}

type Gathered = IndexMap<Option<Key>, Vec<Readings>>;

fn gather(into: &mut Gathered, samples: &[Sample], series: impl Fn(&mut Readings) -> &mut Series) {
    for sample in samples {
        figure::read(&sample.aggregation, |key, figures| {
            let row = into.entry(key).or_default();
            for &(figure, value) in figures {
                let known = row.iter().position(|it| it.figure == figure);
                let at = known.unwrap_or_else(|| {
                    let (runs, intervals) = Default::default();
                    row.reserve_exact(1);
                    row.push(Readings {
                        figure,
                        runs,
                        intervals,
                    });
                    row.len() - 1
                });
                let scale = if figure.adds_up() { sample.scale } else { 1.0 };
                series(&mut row[at]).values.push(value * scale);
            }
        });
    }
}

/// The harmonic mean of the samples' scales, which is what one event of any of them is worth.
fn usual_scale(samples: &[Sample]) -> f64 {
    let exposure: f64 = samples.iter().map(|it| it.scale.recip()).sum();
    if samples.is_empty() {
        1.0
    } else {
        samples.len() as f64 / exposure
    }
}

impl Pooled {
    fn new(schema: &Schema, runs: &[Sample], run_count: u64) -> Self {
        let mut aggregation = Aggregation::new(schema.clone(), 0);
        if schema.buckets().is_some() || schema.weighs_stacks() {
            for (key, cell) in runs.iter().flat_map(|run| &run.aggregation.rows) {
                aggregation
                    .rows
                    .entry(key.clone())
                    .or_default()
                    .absorb(cell);
            }
        }
        let scale = usual_scale(runs) / run_count as f64;
        Self { aggregation, scale }
    }
}

impl Table {
    pub fn measure(schema: Schema, sides: &Pair<Side>, sampling: &Sampling) -> Self {
        let runs = sides.as_ref().map(|side| sampling.runs(side, &schema));
        let run_counts = sides.as_ref().map(|side| side.runs.len() as u64);
        let intervals = sampling.intervals(sides, &schema);
        let mut gathered = Gathered::new();
        gather(&mut gathered, &runs.before, |it| &mut it.runs.before);
        gather(&mut gathered, &runs.after, |it| &mut it.runs.after);
        let mut event = usual_scale(&runs.before).max(usual_scale(&runs.after));
        if let Some(Pair { before, after }) = &intervals {
            gather(&mut gathered, &before.samples, |it| {
                &mut it.intervals.before
            });
            gather(&mut gathered, &after.samples, |it| &mut it.intervals.after);
            event = usual_scale(&before.samples).max(usual_scale(&after.samples));
        }
        // A script writes nothing for an aggregation with no events. Another script may not have it.
        let is_present = runs.as_ref().map(|runs| !runs.is_empty());
        let is_known = is_present.map(|it| it || side::is_one_script(sides));
        let known = |counts: Pair<u64>| {
            counts
                .zip(is_known)
                .map(|(count, it)| count * u64::from(it))
        };
        let interval_counts = intervals.map(|both| known(both.map(|it| it.count)));

        let change = |readings: Readings| {
            let figure = readings.figure;
            let complete = |(mut series, count): (Series, u64)| {
                if figure.adds_up() {
                    series.zeros = count.saturating_sub(series.count());
                }
                series
            };
            let runs = readings.runs.zip(known(run_counts)).map(complete);
            let values = runs.as_ref().map(Series::mean);
            let series = match interval_counts {
                Some(counts) => Some(readings.intervals.zip(counts).map(complete)),
                None => (sampling.basis == Basis::Runs).then_some(runs),
            };
            let step = match schema.buckets().zip(values.before) {
                _ if figure.adds_up() => event,
                Some((Buckets::Hdr, value)) if figure.quantile().is_some() => {
                    let (low, high) = figure::edges(Buckets::Hdr, Buckets::Hdr.index(value as i64));
                    high - low + 1.0
                }
                _ if matches!(figure, Figure::Avg | Figure::Percent)
                    || figure.is_estimate(&schema) =>
                {
                    f64::MIN_POSITIVE
                }
                _ => 1.0,
            };
            Change {
                figure,
                values,
                deviations: (series.as_ref())
                    .map_or_else(Pair::default, |it| it.as_ref().map(Series::deviation)),
                evidence: series.and_then(|it| spread::weigh(it.as_ref(), step, sampling.basis)),
                verdict: Verdict::Unmeasured,
                fails: false,
            }
        };
        let row = |(key, readings): (_, Vec<Readings>)| Row {
            key,
            is_present: readings[0].runs.as_ref().map(|it| it.count() > 0),
            changes: readings.into_iter().map(&change).collect(),
        };
        let mut table = Self {
            rows: gathered.into_iter().map(row).collect(),
            columns: figure::key_columns(&schema),
            is_present,
            pooled: (runs.as_ref().zip(run_counts))
                .map(|(runs, count)| Pooled::new(&schema, runs, count)),
            per: sampling.per,
            schema,
        };
        table.sort();
        table
    }

    /// The total, and then the largest change. That of a histogram is in the sum of its values.
    fn sort(&mut self) {
        let is_histogram = self.schema.buckets().is_some();
        let extent = |row: &Row| {
            let value = |at: usize| {
                row.changes
                    .get(at)
                    .map_or_else(Pair::default, |it| it.values)
            };
            let mean = row.changes.iter().position(|it| it.figure == Figure::Mean);
            let sizes = match mean.filter(|_| is_histogram) {
                Some(at) => value(0)
                    .zip(value(at))
                    .map(|(count, mean)| Some(count? * mean?)),
                None => value(0),
            };
            (sizes.after.unwrap_or(0.0) - sizes.before.unwrap_or(0.0)).abs()
        };
        self.rows.sort_by_cached_key(|row| {
            let mut key = Vec::new();
            (row.key.iter().flatten()).for_each(|value| value.sort_key(&mut key));
            // The bits of numbers that are not negative are in the same order as the numbers.
            let sizes = [extent(row), row.changes[0].size()].map(|it| !it.to_bits());
            (row.key.is_some(), sizes, key)
        });
    }

    pub fn is_rate(&self, figure: Figure) -> bool {
        self.per == Per::Second && figure.adds_up()
    }

    pub fn changes(&self) -> impl Iterator<Item = (&Row, &Change)> {
        (self.rows.iter()).flat_map(|row| row.changes.iter().map(move |change| (row, change)))
    }
}

pub fn changes(tables: &[Table]) -> impl Iterator<Item = (&Table, &Row, &Change)> {
    (tables.iter()).flat_map(|table| table.changes().map(move |(row, it)| (table, row, it)))
}
