//! The results of one interval, as plain data.

use std::time::Duration;

use crate::topology::Scope;

/// Why there is no figure, from the mildest cause to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Missing {
    /// A formula divided by zero.
    Undefined,
    /// The counter exists, and never got its turn.
    NotCounted,
    NotSupported,
    Faulty,
}

impl Missing {
    pub fn text(self) -> &'static str {
        match self {
            Self::Undefined => "undefined",
            Self::NotCounted => "not counted",
            Self::NotSupported => "not supported",
            Self::Faulty => "faulty formula",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    /// The least share of the time that any counter behind it ran. Below 1 it is an estimate.
    pub running: f64,
}

pub type Value = Result<Figure, Missing>;

impl Figure {
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            running: 1.0,
        }
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Counter,
    Metric,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub kind: Kind,
    pub name: String,
    pub scope: Scope,
    /// Which socket, core or such; none for the node and the process.
    pub id: Option<u32>,
    pub value: Value,
    /// Empty for a plain number.
    pub unit: String,
    /// The sample standard deviation, where the value is a mean of several runs.
    pub stddev: Option<f64>,
}

impl Row {
    pub fn is_supported(&self) -> bool {
        self.value != Err(Missing::NotSupported)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub elapsed: Duration,
    pub runs: u32,
    pub rows: Vec<Row>,
}

impl Report {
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
