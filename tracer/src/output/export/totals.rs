//! A trace's aggregations as running totals, which is how Prometheus wants them.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, ensure};
use tracer_common::state::Loss;

use super::metric::Metric;
use super::{Exposition, Listener};
use tracer_report::json::loss_name;
use tracer_report::model::{Firing, Item, Layout, Order, Outline, Report};
use tracer_report::notice;
use tracer_report::{Page, Renderer, Summary};

/// Keeps the totals that the server reads.
#[derive(Clone)]
pub struct Exporter(Arc<Mutex<Totals>>);

struct Totals {
    metrics: Vec<Metric>,
    summary: Summary,
}

impl Exporter {
    pub fn start(listener: Listener, outline: &Outline) -> Result<Self> {
        ensure!(
            !outline.aggregations.is_empty(),
            "--listen serves aggregations, and this script has none"
        );
        let metric = |schema| Metric::new(schema, outline.start_ns);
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

    pub fn lost_any(&self) -> bool {
        self.totals().metrics.iter().any(|metric| metric.lost > 0)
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
        let mut summary = *summary;
        for Metric { total, lost, .. } in &self.exporter.totals().metrics {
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
            if *lost > 0 {
                let (name, kept) = (&total.schema.name, total.rows.len());
                notice!("@{name} shows its first {kept} keys; the rest were served as one");
                summary.lost[Loss::Aggregations as usize] += lost;
            }
        }
        self.inner.finish(page, &summary)
    }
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
