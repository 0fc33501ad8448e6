//! `--listen`: counts as running totals and metrics as of the last interval, for Prometheus.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use indexmap::IndexMap;
use tracer_counters::pcie::traffic::{FLOWS, Traffic};
use tracer_counters::report::{Kind, Report};

use super::printable;
use crate::output::export::{Exposition, Listener};

type Labels = Vec<(String, String)>;
type Series = IndexMap<Labels, f64>;

#[derive(Clone, Default)]
pub struct Served(Arc<Mutex<Figures>>);

#[derive(Default)]
struct Figures {
    events: Series,
    metrics: Series,
    running: Series,
    traffic: Series,
}

impl Served {
    pub fn start(address: SocketAddr) -> Result<Self> {
        let served = Self::default();
        let shared = served.clone();
        Listener::bind(address)?.serve(move || shared.figures().page())?;
        Ok(served)
    }

    fn figures(&self) -> MutexGuard<'_, Figures> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A missing figure has no series.
    pub fn report(&self, report: &Report) {
        let figures = &mut *self.figures();
        figures.metrics.clear();
        figures.running.clear();
        let mut counts = Series::new();
        for row in &report.rows {
            let Ok(figure) = row.value else { continue };
            let id = row.id.map(|id| id.to_string()).unwrap_or_default();
            let labels = labels([
                ("name", &row.name),
                ("scope", row.scope.name()),
                ("id", &id),
                ("unit", &row.unit),
            ]);
            figures.running.insert(labels.clone(), figure.running);
            // An event that is asked for twice must not be added twice.
            match row.kind {
                Kind::Counter => counts.insert(labels, figure.value),
                Kind::Metric => figures.metrics.insert(labels, figure.value),
            };
        }
        for (labels, count) in counts {
            *figures.events.entry(labels).or_default() += count;
        }
    }

    pub fn traffic(&self, ports: &[Traffic]) {
        let totals = &mut self.figures().traffic;
        for port in ports {
            for (flow, bytes) in FLOWS.iter().zip(port.bytes) {
                let Some(bytes) = bytes else { continue };
                let source = port.source.name();
                let labels = labels([("port", &port.port), ("flow", flow), ("source", source)]);
                *totals.entry(labels).or_default() += bytes as f64;
            }
        }
    }
}

fn labels<const N: usize>(pairs: [(&str, &str); N]) -> Labels {
    let given = pairs.into_iter().filter(|(_, text)| !text.is_empty());
    given
        .map(|(label, text)| (label.into(), printable(text)))
        .collect()
}

impl Figures {
    fn page(&self) -> String {
        let mut page = Exposition::default();
        let mut family = |name, kind, help, series: &Series| {
            if !series.is_empty() {
                page.family(name, kind, help);
            }
            for (labels, value) in series {
                page.sample(name, labels, value);
            }
        };
        family(
            "tracer_stat_events_total",
            "counter",
            "Events counted",
            &self.events,
        );
        family(
            "tracer_stat_metric",
            "gauge",
            "Over the last interval",
            &self.metrics,
        );
        family(
            "tracer_stat_running_ratio",
            "gauge",
            "Below 1, the figure is an estimate",
            &self.running,
        );
        family(
            "tracer_pcie_bytes_total",
            "counter",
            "Through a root port",
            &self.traffic,
        );
        page.0
    }
}
