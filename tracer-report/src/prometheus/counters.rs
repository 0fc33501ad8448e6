//! The metrics of `tracer stat` and `tracer pcie`. Counts are running totals, and the rest is of
//! the last interval. A missing figure has no series.

use indexmap::IndexMap;

use super::Exposition;
use crate::escape::Escape;
use crate::model::counters::FigureKind;
use crate::model::{Measured, Readout};

type Labels = Vec<(String, String)>;
type Series = IndexMap<Labels, f64>;

/// The name, type and help of each of the members of [`Counters`].
#[rustfmt::skip]
const FAMILIES: [[&str; 3]; 4] = [
    ["tracer_stat_events_total", "counter", "Events counted"],
    ["tracer_stat_metric", "gauge", "Over the last interval"],
    ["tracer_stat_running_ratio", "gauge", "Below 1, the figure is an estimate"],
    ["tracer_pcie_bytes_total", "counter", "Through a root port"],
];

#[derive(Default)]
pub struct Counters {
    events: Series,
    metrics: Series,
    running: Series,
    traffic: Series,
}

fn labels<const N: usize>(names: [&str; N], texts: [&str; N]) -> Labels {
    let given = names.into_iter().zip(texts).filter(|it| !it.1.is_empty());
    given
        .map(|(name, text)| (name.into(), Escape::one_line(text)))
        .collect()
}

impl Counters {
    pub fn add(&mut self, readout: &Readout) {
        self.metrics.clear();
        self.running.clear();
        for row in readout.figures() {
            let Ok(figure) = row.value else { continue };
            let id = row.id_text();
            let texts = [&row.name, row.scope.name(), &id, &row.unit];
            let labels = labels(["name", "scope", "id", "unit"], texts);
            // An event that is asked for twice must not be added twice.
            let is_new = self
                .running
                .insert(labels.clone(), figure.running)
                .is_none();
            match row.kind {
                FigureKind::Metric => drop(self.metrics.insert(labels, figure.value)),
                FigureKind::Counter if is_new => {
                    *self.events.entry(labels).or_default() += figure.value
                }
                FigureKind::Counter => {}
            }
        }
        let Measured::Traffic(ports) = readout.measured else {
            return;
        };
        for port in ports {
            for flow in port.flows(readout.elapsed) {
                let Some(bytes) = flow.bytes else { continue };
                let texts = [&port.port, flow.name, port.source.name()];
                let labels = labels(["port", "flow", "source"], texts);
                *self.traffic.entry(labels).or_default() += bytes as f64;
            }
        }
    }

    pub fn write(&self, page: &mut Exposition) {
        let all = [&self.events, &self.metrics, &self.running, &self.traffic];
        for ([name, kind, help], series) in FAMILIES.into_iter().zip(all) {
            if !series.is_empty() {
                page.family(name, kind, help);
            }
            for (labels, value) in series {
                page.sample(name, labels, value);
            }
        }
    }
}
