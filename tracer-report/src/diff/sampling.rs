//! Cuts a side into samples, whose differences are its spread, and brings them to one scale.

use std::borrow::Cow;

use clap::ValueEnum;
use tracer_common::value::Unit;

use super::side::Run;
use super::{Pair, Side};
use crate::json::read::Period;
use crate::model::{Aggregation, Schema, Weighs};
use crate::notice::{Notice, Topic};
use crate::units::Human;

const SECOND_NS: f64 = 1e9;
/// With fewer on a side, intervals give no spread.
const FEWEST_INTERVALS: u64 = 3;
/// With this many runs in all, they say more than their intervals do.
const ENOUGH_RUNS: usize = 5;
/// Runs whose lengths are within this ratio count as equally long.
const EQUAL_LENGTHS: f64 = 1.05;
/// A last interval is left out of the spread unless it has this share of the usual length.
const WHOLE: f64 = 0.9;

/// What counts and sums are divided by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Per {
    /// Totals, for runs of a fixed amount of work
    Run,
    /// Rates, for runs of different lengths
    Second,
}

/// What the spread is measured between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Runs,
    Intervals,
    Nothing,
}

pub struct Sampling {
    pub basis: Basis,
    pub per: Per,
    /// How many whole intervals each side has.
    pub intervals: Pair<u64>,
    /// The length of each run's intervals, if it has any.
    interval_ns: Pair<Vec<Option<u64>>>,
    /// The time that one timer sample stands for, once all are scaled alike.
    sample_period_ns: Option<u64>,
}

/// What an aggregation gathered in one run or one interval.
pub struct Sample<'a> {
    pub aggregation: Cow<'a, Aggregation>,
    /// Multiplies its counts and sums.
    pub scale: f64,
}

/// The intervals of one aggregation on one side.
pub struct Intervals<'a> {
    pub samples: Vec<Sample<'a>>,
    /// With those that had no events, for which nothing is written.
    pub count: u64,
}

fn length_ns(period: &Period) -> u64 {
    period.end_ns.saturating_sub(period.aggregation.start_ns)
}

fn usual_length_ns<'a>(periods: impl Iterator<Item = &'a Period>) -> Option<u64> {
    let mut lengths: Vec<_> = periods.map(length_ns).filter(|&it| it > 0).collect();
    lengths.sort_unstable();
    lengths.get(lengths.len() / 2).copied()
}

/// The last period of each aggregation is no guide, as the end of the run may have cut it short.
fn interval_ns(run: &Run) -> Option<u64> {
    let but_last = run
        .periods
        .values()
        .filter_map(|all| Some(all.split_last()?.1));
    usual_length_ns(but_last.flatten())
}

fn whole_intervals(time_ns: u64, interval_ns: u64) -> u64 {
    (time_ns as f64 / interval_ns as f64 + 1.0 - WHOLE) as u64
}

fn lengths_differ(sides: &Pair<Side>) -> bool {
    let lengths = || (sides.as_ref().each().flat_map(|it| &it.runs)).map(Run::length_ns);
    let range = lengths().min().zip(lengths().max());
    range.is_some_and(|(least, most)| most as f64 > least as f64 * EQUAL_LENGTHS)
}

impl Sampling {
    pub fn choose(sides: &Pair<Side>, per: Option<Per>) -> Self {
        let runs = || sides.as_ref().each().flat_map(|side| &side.runs);
        let interval_ns =
            (sides.as_ref()).map(|side| Vec::from_iter(side.runs.iter().map(interval_ns)));
        let intervals = sides
            .as_ref()
            .zip(interval_ns.as_ref())
            .map(|(side, lengths)| {
                let mut each = side.runs.iter().zip(lengths);
                let total = each.try_fold(0_u64, |total, (run, &length)| {
                    Some(total.saturating_add(whole_intervals(run.length_ns(), length?)))
                });
                total.unwrap_or(0)
            });
        let basis = match runs().count() {
            ENOUGH_RUNS.. => Basis::Runs,
            _ if intervals.each().all(|it| it >= FEWEST_INTERVALS) => Basis::Intervals,
            3.. => Basis::Runs,
            _ => Basis::Nothing,
        };
        // A command that is slower does the same work in a longer run, so its totals are compared.
        let is_fixed_work = runs().all(Run::is_whole_command);
        let suited = match lengths_differ(sides) && !is_fixed_work {
            true => Per::Second,
            false => Per::Run,
        };
        Self {
            basis,
            per: per.unwrap_or(suited),
            intervals,
            interval_ns,
            sample_period_ns: runs().find_map(|run| run.header.sample_period_ns),
        }
    }

    /// Says what was chosen, where the other choice would give another answer.
    pub fn caveat(&self, sides: &Pair<Side>, asked: Option<Per>) -> Option<Notice> {
        let lengths = sides
            .as_ref()
            .map(|side| side.overview().summary.elapsed_ns);
        let ratio = lengths.after as f64 / lengths.before as f64;
        let Pair { before, after } = lengths.map(|it| Human(it.into(), Some(Unit::Nanoseconds)));
        let advice = match self.per {
            Per::Run => "totals; `--per second` compares rates",
            Per::Second => "rates; `--per run` compares totals",
        };
        let message =
            format!("a run took {before} before and {after} after. Counts and sums are {advice}");
        (asked.is_none() && ratio.max(ratio.recip()) > EQUAL_LENGTHS)
            .then(|| Notice::new(Topic::Status, message))
    }

    /// For events that took `length_ns` of the run.
    fn scale(&self, run: &Run, schema: &Schema, length_ns: u64) -> f64 {
        let periods = run.header.sample_period_ns.zip(self.sample_period_ns);
        let worth = match periods {
            Some((own @ 1.., common @ 1..))
                if schema.weighs == Some(Weighs::Samples)
                    || schema.weighs.is_some()
                        && run.header.only_samples == Some(true)
                        && schema.unit.is_none() =>
            {
                own as f64 / common as f64
            }
            _ => 1.0,
        };
        let span_ns = match self.per {
            Per::Run => run.length_ns() as f64,
            Per::Second => SECOND_NS,
        };
        worth * (span_ns / length_ns as f64)
    }

    /// A sample for each run that has the aggregation.
    pub fn runs<'a>(&self, side: &'a Side, schema: &Schema) -> Vec<Sample<'a>> {
        let whole = |run: &'a Run| {
            let (first, later) = run.periods.get(&schema.name)?.split_first()?;
            let mut aggregation = Cow::Borrowed(&first.aggregation);
            for (key, cell) in later.iter().flat_map(|period| &period.aggregation.rows) {
                let rows = &mut aggregation.to_mut().rows;
                rows.entry(key.clone()).or_default().absorb(cell);
            }
            let scale = self.scale(run, schema, run.length_ns());
            Some(Sample { aggregation, scale })
        };
        side.runs.iter().filter_map(whole).collect()
    }

    /// `None` if the spread is not between intervals, or the script does not empty this aggregation
    /// at each one.
    pub fn intervals<'a>(
        &self,
        sides: &'a Pair<Side>,
        schema: &Schema,
    ) -> Option<Pair<Intervals<'a>>> {
        let of_side = |(side, lengths): (&'a Side, &Vec<Option<u64>>)| {
            let (mut samples, mut count) = (Vec::new(), 0_u64);
            for (run, &interval_ns) in side.runs.iter().zip(lengths) {
                let interval_ns = interval_ns?;
                let periods = run.periods.get(&schema.name).map_or(&[][..], |it| it);
                if usual_length_ns(periods.iter()).is_some_and(|it| it / 2 >= interval_ns) {
                    return None;
                }
                let mut silent_ns = run.length_ns();
                for period in periods {
                    let length_ns = length_ns(period);
                    silent_ns = silent_ns.saturating_sub(length_ns);
                    if whole_intervals(length_ns, interval_ns) > 0 {
                        let aggregation = Cow::Borrowed(&period.aggregation);
                        let scale = self.scale(run, schema, length_ns);
                        samples.push(Sample { aggregation, scale });
                    }
                }
                count = count.saturating_add(whole_intervals(silent_ns, interval_ns));
            }
            let count = count.saturating_add(samples.len() as u64);
            Some(Intervals { samples, count })
        };
        let sides = sides.as_ref().zip(self.interval_ns.as_ref());
        (self.basis == Basis::Intervals).then(|| sides.map(of_side).both())?
    }
}
