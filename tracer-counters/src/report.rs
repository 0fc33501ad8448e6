//! The results of one interval, as plain data.

use std::time::Duration;

use tracer_report::model::counters::{Figure, Missing, Row};
use tracer_report::model::{Measured, Readout};

pub type Value = Result<Figure, Missing>;

/// A sum is missing if any part of it is.
pub(crate) fn sum(values: impl IntoIterator<Item = Value>) -> Value {
    values
        .into_iter()
        .try_fold(Figure::exact(0.0), |total, each| {
            each.map(|each| Figure {
                value: total.value + each.value,
                running: total.running.min(each.running),
            })
        })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub elapsed: Duration,
    pub runs: u32,
    pub rows: Vec<Row>,
}

impl Report {
    /// For printing, as of now.
    pub fn readout(&self) -> Readout<'_> {
        let (rows, runs) = (&self.rows[..], self.runs);
        Readout::new(Measured::Figures { rows, runs }, self.elapsed)
    }

    /// The mean of runs of one plan. A figure that any run lacks is missing.
    pub fn mean(runs: &[Self]) -> Option<Self> {
        let mut mean = runs.first()?.clone();
        let count = runs.len() as f64;
        mean.runs = runs.len() as u32;
        mean.elapsed = runs.iter().map(|run| run.elapsed).sum::<Duration>() / mean.runs;
        for (index, row) in mean.rows.iter_mut().enumerate() {
            let values = runs.iter().map(|run| {
                run.rows
                    .get(index)
                    .map_or(Err(Missing::NotCounted), |row| row.value)
            });
            row.value = sum(values.clone()).map(|total| Figure {
                value: total.value / count,
                ..total
            });
            row.stddev = row.value.ok().filter(|_| runs.len() > 1).map(|mean| {
                let squares = values
                    .flatten()
                    .map(|each| (each.value - mean.value).powi(2));
                (squares.sum::<f64>() / (count - 1.0)).sqrt()
            });
        }
        Some(mean)
    }
}
