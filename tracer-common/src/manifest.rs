//! Everything that the consumer must know about a compiled program.

mod sites;

use std::collections::BTreeMap;

pub use self::sites::{Counter, KernelFunction, Kprobes, Trampoline, Uprobes, UserSite};
use crate::aggregation::AggLayout;
use crate::probe::{ProbeId, ProbeName};
use crate::record::RecordLayout;
use crate::state::Fault;

#[derive(Clone, Debug, Default)]
pub struct Manifest {
    /// To be loaded, and attached in this order.
    pub hooks: Vec<Hook>,
    /// Every probe that is enabled.
    pub probes: BTreeMap<ProbeId, ProbeName>,
    pub records: Vec<RecordLayout>,
    pub aggregations: Vec<AggLayout>,
    /// Whether aggregations have two halves, so that they can be read while probes fire.
    pub halved: bool,
    /// Whether no clause can be under way once the target process has exited.
    pub ends_with_target: bool,
    /// Whether a [`crate::record::thread`] follows the header of each clause's record.
    pub threads: bool,
    pub fault_sites: Vec<FaultSite>,
}

/// A program in the object file, and what runs it.
#[derive(Clone, Debug)]
pub struct Hook {
    pub program: String,
    pub trigger: Trigger,
    /// For a program whose context is typed, the BTF ID of what it attaches to.
    pub type_id: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Trigger {
    /// A raw tracepoint program that the consumer runs with a [`crate::state::Command`].
    Control,
    /// A raw tracepoint program that the consumer runs. Several run in order.
    Begin,
    /// As `Begin`, as soon as tracing has stopped.
    Stopped,
    /// As `Begin`, once the last records have been read.
    End,
    /// A tracepoint, with its arguments typed by BTF (`tp_btf`).
    Tracepoint {
        name: String,
    },
    /// An iterator over all threads, run just after tracing starts or just after it stops.
    Tasks {
        at_end: bool,
    },
    /// A CPU clock perf event, on every CPU or on one.
    Timer {
        period_ns: u64,
        every_cpu: bool,
    },
    Counter(Counter),
    Trampoline(Trampoline),
    Kprobes(Kprobes),
    /// A raw tracepoint program that the consumer runs with the descriptor of a single kprobe's
    /// link. It returns how many firings that kprobe has missed.
    KprobeMisses,
    Uprobes(Uprobes),
}

/// A place in the source where a clause can be abandoned.
#[derive(Clone, Copy, Debug)]
pub struct FaultSite {
    /// The clause's position in the program, from 0.
    pub clause: u32,
    pub span: Span,
    pub fault: Fault,
}

/// A range of bytes in a program's sources, which share one space of offsets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}
