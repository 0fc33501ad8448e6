//! One aggregation as a Prometheus metric.

use std::collections::HashSet;

use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::Buckets;
use tracer_common::value::Unit;

use super::Exposition;
use crate::display;
use crate::model::{Aggregation, Cell, Schema, unique_label};

/// The most series that one aggregation makes. Later keys share a row labelled `overflow`.
const SERIES_LIMIT: usize = 10_000;
/// The most keys that are remembered, so that memory stays level however long the trace.
const KEY_LIMIT: usize = 1 << 17;
/// Histograms have bounds up to 2⁴⁰: 18 minutes, or a terabyte.
const HIGHEST_POWER: u32 = 40;
const MOST_BOUNDS: usize = 100;
/// Labels that Prometheus, or this module, gives a meaning.
const RESERVED: [&str; 5] = ["le", "quantile", "job", "instance", "overflow"];

pub struct Metric {
    pub total: Aggregation,
    /// The sum of the keys that were not remembered.
    forgotten: Option<Cell>,
    /// Their updates, at the least.
    pub lost: u64,
    /// A histogram's upper bounds. They are the same on every host, so that buckets can be summed.
    bounds: Vec<i64>,
}

fn bounds(buckets: Buckets) -> Vec<i64> {
    let powers = (0..=HIGHEST_POWER).map(|power| 1i64 << power);
    let mut bounds: Vec<i64> = match buckets {
        Buckets::Powers => powers.map(|edge| edge - 1).collect(),
        Buckets::Hdr => powers
            .flat_map(|edge| [edge - 1, edge + edge / 2 - 1])
            .collect(),
        Buckets::Linear { .. } | Buckets::LogLinear(_) => {
            let first = if matches!(buckets, Buckets::Linear { .. }) {
                0
            } else {
                buckets.index(0)
            };
            let finite = first..buckets.count() - 1;
            finite
                .clone()
                .step_by(finite.len().div_ceil(MOST_BOUNDS))
                .map(|bucket| *buckets.range(bucket).end())
                .collect()
        }
    };
    bounds.dedup();
    bounds
}

impl Metric {
    pub fn new(schema: &Schema, start_ns: u64) -> Self {
        Self {
            total: Aggregation::new(schema.clone(), start_ns),
            forgotten: None,
            lost: 0,
            bounds: schema.buckets().map(bounds).unwrap_or_default(),
        }
    }

    pub fn add(&mut self, part: &Aggregation) {
        self.total.divisor = part.divisor;
        self.total.truncated |= part.truncated;
        let rows = &mut self.total.rows;
        for (key, cell) in &part.rows {
            if rows.len() < KEY_LIMIT || rows.contains_key(key) {
                rows.entry(key.clone()).or_default().absorb(cell);
            } else {
                self.forgotten.get_or_insert_default().absorb(cell);
                self.lost += cell.count.max(1) as u64;
            }
        }
    }

    pub fn write(&self, page: &mut Exposition, names: &mut HashSet<String>) {
        let (schema, unit) = (
            &self.total.schema,
            self.total.schema.unit.filter(|_| self.is_measured()),
        );
        let stem = Exposition::name(schema.title());
        let stem = stem.trim_end_matches("_ns").trim_end_matches("_total");
        let suffix = match unit {
            Some(Unit::Nanoseconds) => "_seconds",
            Some(Unit::Bytes) if !stem.ends_with("bytes") => "_bytes",
            _ => "",
        };
        let (kind, ending) = match schema.function {
            AggFunction::Count | AggFunction::Sum => ("counter", "_total"),
            AggFunction::Min | AggFunction::Max | AggFunction::Stddev => ("gauge", ""),
            AggFunction::Avg | AggFunction::Percent => ("summary", ""),
            AggFunction::Histogram(_) => ("histogram", ""),
        };
        // These endings belong to the parts of summaries and histograms.
        let clashes = ["_sum", "_count", "_bucket"]
            .iter()
            .any(|it| stem.ends_with(it));
        let suffix = if clashes && suffix.is_empty() && ending.is_empty() {
            "_value"
        } else {
            suffix
        };
        let name = format!("tracer_{}{suffix}{ending}", unique_label(stem, names));
        page.family(
            &name,
            kind,
            &format!("@{} = {}()", schema.name, schema.function.name()),
        );

        let mut taken = HashSet::from(RESERVED.map(String::from));
        let labels: Vec<_> = schema
            .keys
            .iter()
            .map(|key| unique_label(&Exposition::name(&key.label), &mut taken))
            .collect();
        // Keys that differ can print alike, and then they are one series.
        let mut series = indexmap::IndexMap::<Vec<(String, String)>, Cell>::new();
        let (mut rows, mut overflow) = (self.total.rows.iter(), self.forgotten.clone());
        for (key, cell) in rows.by_ref().take(SERIES_LIMIT / (self.bounds.len() + 1)) {
            let texts = key.iter().map(display::value::one_line);
            series
                .entry(labels.iter().cloned().zip(texts).collect())
                .or_default()
                .absorb(cell);
        }
        rows.for_each(|(_, cell)| overflow.get_or_insert_default().absorb(cell));
        series.extend(overflow.map(|cell| (vec![("overflow".into(), "true".into())], cell)));
        for (labels, cell) in series {
            self.write_series(page, &name, labels, &cell);
        }
    }

    /// Whether its figures have the unit of what was aggregated.
    fn is_measured(&self) -> bool {
        self.total.schema.function != AggFunction::Count
    }

    fn write_series(
        &self,
        page: &mut Exposition,
        name: &str,
        mut labels: Vec<(String, String)>,
        cell: &Cell,
    ) {
        let function = self.total.schema.function;
        let scaled = |value: i64| match self.total.schema.unit {
            Some(Unit::Nanoseconds) if self.is_measured() => (value as f64 / 1e9).to_string(),
            _ => value.to_string(),
        };
        if !matches!(
            function,
            AggFunction::Avg | AggFunction::Percent | AggFunction::Histogram(_)
        ) {
            return page.sample(name, &labels, scaled(cell.result(function)));
        }
        if let AggFunction::Histogram(buckets) = function {
            let (mut filled, mut below) = (cell.filled().peekable(), 0i64);
            for bound in self.bounds.iter().copied().map(Some).chain([None]) {
                let within = |&(bucket, _): &(u32, i64)| {
                    bound.is_none_or(|bound| *buckets.range(bucket).end() <= bound)
                };
                while let Some((_, count)) = filled.next_if(within) {
                    below = below.wrapping_add(count);
                }
                labels.push(("le".into(), bound.map_or("+Inf".into(), scaled)));
                page.sample(&format!("{name}_bucket"), &labels, below);
                labels.pop();
            }
        }
        if matches!(
            function,
            AggFunction::Avg | AggFunction::Percent | AggFunction::Histogram(Buckets::Hdr)
        ) {
            page.sample(&format!("{name}_sum"), &labels, scaled(cell.sum));
        }
        page.sample(&format!("{name}_count"), &labels, cell.count);
    }
}
