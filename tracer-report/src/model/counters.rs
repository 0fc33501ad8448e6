//! The figures of `tracer stat`: counts of perf events, and metrics worked out from them.

use anyhow::{Result, bail};

/// What one figure covers, from the narrowest to the widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// The target and its descendants, wherever they run.
    Process,
    Thread,
    Core,
    MemoryDomain,
    Socket,
    /// The whole machine, or all the CPUs chosen.
    Node,
}

impl Scope {
    /// Its name in ClusterCockpit.
    pub fn name(self) -> &'static str {
        match self {
            Self::Process => "process",
            Self::Thread => "hwthread",
            Self::Core => "core",
            Self::MemoryDomain => "memoryDomain",
            Self::Socket => "socket",
            Self::Node => "node",
        }
    }

    pub fn parse(name: &str) -> Result<Self> {
        Ok(match name {
            "hwthread" | "thread" => Self::Thread,
            "core" => Self::Core,
            "memoryDomain" | "numa" => Self::MemoryDomain,
            "socket" => Self::Socket,
            "node" => Self::Node,
            _ => bail!("`{name}` is not a scope: use hwthread, core, memoryDomain, socket or node"),
        })
    }
}

/// Why there is no figure, from the mildest cause to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Missing {
    /// A formula divided by zero.
    Undefined,
    /// The counter exists, and was never scheduled.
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

impl Figure {
    pub fn exact(value: f64) -> Self {
        let running = 1.0;
        Self { value, running }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FigureKind {
    Counter,
    Metric,
}

impl FigureKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Counter => "counter",
            Self::Metric => "metric",
        }
    }
}

/// One counter or metric, for one socket, core or the like.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub kind: FigureKind,
    pub name: String,
    pub scope: Scope,
    /// Which socket, core or such; none for the node and the process.
    pub id: Option<u32>,
    pub value: Result<Figure, Missing>,
    /// Empty for a plain number.
    pub unit: String,
    /// The sample standard deviation, where the value is a mean of several runs.
    pub stddev: Option<f64>,
}

impl Row {
    /// Empty if it has no ID.
    pub(crate) fn id_text(&self) -> String {
        self.id.map(|id| id.to_string()).unwrap_or_default()
    }
}
