//! Metrics as files define them, before they meet a machine.

pub mod collector;
pub mod formula;
pub mod group;
pub mod library;

use tracer_report::model::counters::Scope;

use crate::source::Origin;

/// What one group file or collector configuration holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definitions {
    pub summary: String,
    pub sets: Vec<EventSet>,
    /// Metrics over the metrics of all the sets.
    pub global: Vec<Metric>,
    /// The figures mean something only with one thread to a core.
    pub needs_smt_off: bool,
    /// A division by zero gives 0.
    pub invalid_to_zero: bool,
    /// Lines that could not be used.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EventSet {
    /// Each counter's name, with its options, and its event.
    pub events: Vec<(String, String)>,
    pub metrics: Vec<Metric>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Metric {
    pub name: String,
    pub unit: String,
    pub formula: String,
    /// Without one, it is as narrow as its counters allow.
    pub scope: Option<Scope>,
    /// Used by other metrics, and not printed.
    pub hidden: bool,
    /// Wider scopes for which its values are also summed.
    pub totals: Vec<Scope>,
    pub origin: Origin,
}
