//! Results in no particular format: decoded values, the items of a record, and aggregations.

mod aggregation;
mod column;
mod distribution;
mod order;
mod value;

use std::time::SystemTime;

use tracer_common::action::Shape;
use tracer_common::format::Format;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::state::Loss;

pub use self::aggregation::{Aggregation, Cell, Key, Schema, Weighs};
pub use self::column::{Column, Role, unique_label};
pub use self::distribution::{Distribution, bucket_label, coarse_edges, hdr_histogram};
pub use self::order::{Joined, Order};
pub use self::value::Value;

/// What is known about the results before there are any.
#[derive(Clone, Debug)]
pub struct Outline {
    pub script: String,
    /// What is traced, in words.
    pub scope: String,
    pub host: String,
    /// The runs that a merged result is made of.
    pub runs: Vec<String>,
    /// The time between samples, if the script has just one `profile` probe.
    pub sample_period_ns: Option<u64>,
    /// Whether its only events are samples.
    pub only_samples: bool,
    /// When the trace began, on `CLOCK_MONOTONIC` and on the wall clock.
    pub start_ns: u64,
    pub start: SystemTime,
    /// Whether any record carries data.
    pub has_records: bool,
    pub has_printf: bool,
    /// Whether the script prints rows or tables.
    pub has_tables: bool,
    /// The fields of all records. A label may occur more than once.
    pub fields: Vec<Column>,
    pub aggregations: Vec<Schema>,
}

/// What a clause's actions amount to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Contents {
    /// It has an empty body, which traces the firing itself.
    pub bare: bool,
    pub row: bool,
    pub table: bool,
}

/// One firing of one clause.
#[derive(Clone, Copy, Debug)]
pub struct Firing<'a> {
    pub id: ProbeId,
    pub probe: &'a ProbeName,
    /// Rises through the clauses of one probe.
    pub clause: u32,
    pub cpu: u32,
    /// `CLOCK_MONOTONIC`, or 0 if the format did not ask for times.
    pub time_ns: u64,
    /// Known if the format asked for times.
    pub thread: Option<Thread<'a>>,
    pub contents: Contents,
}

/// The thread that a probe fired for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Thread<'a> {
    pub pid: u32,
    pub tid: u32,
    pub name: &'a [u8],
}

/// The data of one action. Labels are unique within a record.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub kind: ItemKind<'a>,
    pub columns: &'a [Column],
    pub values: &'a [Value<'a>],
}

#[derive(Clone, Copy, Debug)]
pub enum ItemKind<'a> {
    /// Values in their default form.
    Trace,
    Printf(&'a Format),
    Row,
    /// An address, and the bytes there.
    Print(&'a Shape),
}

/// Aggregations with the same keys, to be shown together.
#[derive(Clone, Debug)]
pub struct Report<'a> {
    pub aggregations: Vec<&'a Aggregation>,
    pub layout: Layout<'a>,
    pub order: Order,
    /// When they were read, on `CLOCK_MONOTONIC`.
    pub end_ns: u64,
}

/// How a report looks as text.
#[derive(Clone, Copy, Debug)]
pub enum Layout<'a> {
    /// DTrace's default, after a newline if `separated`.
    Plain {
        separated: bool,
    },
    Formatted(&'a Format),
    Table,
}

impl<'a> Report<'a> {
    pub fn keys(&self) -> &'a [Column] {
        self.aggregations
            .first()
            .map_or(&[], |first| &first.schema.keys)
    }

    pub fn joined(&self) -> Joined<'a> {
        Joined::new(&self.aggregations, self.order)
    }
}

/// How a trace went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub elapsed_ns: u64,
    pub faults: u64,
    pub lost: [u64; Loss::ALL.len()],
}

impl Summary {
    /// A warning to put in a file that has no place for the counters themselves.
    pub(crate) fn caveat(&self) -> Option<String> {
        let (lost, faults) = (self.lost.iter().sum::<u64>(), self.faults);
        (lost > 0 || faults > 0).then(|| format!("Incomplete: {lost} events lost, {faults} faults"))
    }
}
