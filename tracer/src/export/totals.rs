//! A trace's aggregations as running totals, which is how Prometheus wants them.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::Buckets;
use tracer_common::state::Loss;
use tracer_common::value::Unit;

use super::{Exposition, Listener};
use crate::render::escape::Escape;
use crate::render::json::loss_name;
use crate::render::model::{
    Aggregation, Cell, Firing, Item, Layout, Order, Outline, Report, Schema, unique_label,
};
use crate::render::{Page, Renderer, Summary, text};

/// The most series that one aggregation makes. Later keys share a row labelled `overflow`.
const SERIES_LIMIT: usize = 10_000;
/// Histograms have bounds up to 2⁴⁰: 18 minutes, or a terabyte.
const HIGHEST_POWER: u32 = 40;
const MOST_BOUNDS: usize = 100;
/// Labels that Prometheus, or this module, gives a meaning.
const RESERVED: [&str; 5] = ["le", "quantile", "job", "instance", "overflow"];

/// Keeps the totals that the server reads.
#[derive(Clone)]
pub struct Exporter(Arc<Mutex<Totals>>);

struct Totals {
    metrics: Vec<Metric>,
    summary: Summary,
}

struct Metric {
    total: Aggregation,
    overflow: Option<Cell>,
    /// A histogram's upper bounds. They are the same on every host, so that buckets can be summed.
    bounds: Vec<i64>,
}

impl Exporter {
    pub fn start(listener: Listener, outline: &Outline) -> Result<Self> {
        ensure!(
            !outline.aggregations.is_empty(),
            "--listen serves aggregations, and this script has none"
        );
        let metric = |schema: &Schema| Metric {
            total: Aggregation::new(schema.clone(), outline.start_ns),
            overflow: None,
            bounds: schema.buckets().map(bounds).unwrap_or_default(),
        };
        let totals = Totals {
            metrics: outline.aggregations.iter().map(metric).collect(),
            summary: Summary::default(),
        };
        let exporter = Self(Arc::new(Mutex::new(totals)));
        let served = exporter.clone();
        listener.serve(move || served.totals().page())?;
        Ok(exporter)
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, summary: Summary) {
        self.totals().summary = summary;
    }

    /// A renderer that takes the reports, which must not overlap, and gives `inner` the records
    /// and, at the end, the totals.
    pub fn around(self, inner: Box<dyn Renderer>, tables: bool) -> Box<dyn Renderer> {
        Box::new(Tap {
            exporter: self,
            inner,
            tables,
        })
    }
}

struct Tap {
    exporter: Exporter,
    inner: Box<dyn Renderer>,
    tables: bool,
}

impl Renderer for Tap {
    fn begin_record(&mut self, page: &mut Page, firing: &Firing) {
        self.inner.begin_record(page, firing);
    }

    fn item(&mut self, page: &mut Page, item: &Item) {
        self.inner.item(page, item);
    }

    fn end_record(&mut self, page: &mut Page, firing: &Firing) {
        self.inner.end_record(page, firing);
    }

    fn report(&mut self, _: &mut Page, report: &Report) -> io::Result<()> {
        for metric in &mut self.exporter.totals().metrics {
            let name = &metric.total.schema.name;
            if let Some(part) = report
                .aggregations
                .iter()
                .find(|part| part.schema.name == *name)
            {
                metric.add(part);
            }
        }
        Ok(())
    }

    fn interrupted(&mut self, page: &mut Page) {
        self.inner.interrupted(page);
    }

    fn end_of_records(&mut self, page: &mut Page) {
        self.inner.end_of_records(page);
    }

    fn finish(&mut self, page: &mut Page, summary: &Summary) -> io::Result<()> {
        let layout = if self.tables {
            Layout::Table
        } else {
            Layout::Plain { separated: false }
        };
        for Metric {
            total, overflow, ..
        } in &self.exporter.totals().metrics
        {
            let order = Order {
                largest_first: self.tables,
                ..Order::default()
            };
            let end_ns = total.start_ns + summary.elapsed_ns;
            self.inner.report(
                page,
                &Report {
                    aggregations: vec![total],
                    layout,
                    order,
                    end_ns,
                },
            )?;
            if overflow.is_some() {
                let (name, kept) = (&total.schema.name, total.rows.len());
                crate::session::notice::notice!(
                    "@{name} shows its first {kept} keys; the rest were served as one"
                );
            }
        }
        self.inner.finish(page, summary)
    }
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

impl Totals {
    fn page(&self) -> String {
        let mut page = Exposition::default();
        page.family(
            "tracer_lost_total",
            "counter",
            "Events that are missing from the results",
        );
        for (loss, count) in Loss::ALL.into_iter().zip(self.summary.lost) {
            page.sample(
                "tracer_lost_total",
                &[("kind".into(), loss_name(loss))],
                count,
            );
        }
        page.family(
            "tracer_faults_total",
            "counter",
            "Clauses abandoned at a fault",
        );
        page.sample("tracer_faults_total", &[], self.summary.faults);
        let mut names = HashSet::from(["lost", "faults"].map(String::from));
        self.metrics
            .iter()
            .for_each(|metric| metric.write(&mut page, &mut names));
        page.0
    }
}

impl Metric {
    fn add(&mut self, part: &Aggregation) {
        let (rows, limit) = (&mut self.total.rows, SERIES_LIMIT / (self.bounds.len() + 1));
        for (key, cell) in &part.rows {
            if rows.len() < limit || rows.contains_key(key) {
                rows.entry(key.clone()).or_default().absorb(cell);
            } else {
                self.overflow.get_or_insert_default().absorb(cell);
            }
        }
    }

    fn write(&self, page: &mut Exposition, names: &mut HashSet<String>) {
        let (schema, unit) = (&self.total.schema, self.total.unit());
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
            AggFunction::Avg => ("summary", ""),
            AggFunction::Histogram(_) => ("histogram", ""),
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
        // Keys that differ can be spelled alike, and then they are one series.
        let mut series = indexmap::IndexMap::<Vec<(String, String)>, Cell>::new();
        for (key, cell) in &self.total.rows {
            let spelled = key.iter().map(|value| {
                let mut text = Vec::new();
                text::value::inline(&mut text, Escape::OneLine, value);
                String::from_utf8_lossy(&text).into_owned()
            });
            series
                .entry(labels.iter().cloned().zip(spelled).collect())
                .or_default()
                .absorb(cell);
        }
        series.extend(
            self.overflow
                .clone()
                .map(|cell| (vec![("overflow".into(), "true".into())], cell)),
        );
        for (labels, cell) in series {
            self.write_series(page, &name, labels, &cell);
        }
    }

    fn write_series(
        &self,
        page: &mut Exposition,
        name: &str,
        mut labels: Vec<(String, String)>,
        cell: &Cell,
    ) {
        let function = self.total.schema.function;
        let scaled = |value: i64| match self.total.unit() {
            Some(Unit::Nanoseconds) => (value as f64 / 1e9).to_string(),
            _ => value.to_string(),
        };
        if !matches!(function, AggFunction::Avg | AggFunction::Histogram(_)) {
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
            AggFunction::Avg | AggFunction::Histogram(Buckets::Hdr)
        ) {
            page.sample(&format!("{name}_sum"), &labels, scaled(cell.sum));
        }
        page.sample(&format!("{name}_count"), &labels, cell.count);
    }
}
