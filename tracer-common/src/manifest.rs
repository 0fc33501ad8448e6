//! Everything that the consumer must know about a compiled program.

mod sites;

use std::collections::BTreeMap;

pub use self::sites::{Counter, KernelFunction, Kprobes, Trampoline, Uprobes, UserSite};
use crate::aggregation::AggLayout;
use crate::blocks;
use crate::follow::{LatePlan, Scope};
use crate::group::Per;
use crate::loss::{Counters, Loss};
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
    /// Whether a variable can keep a stack or a symbol after its probe has fired.
    pub stores_handles: bool,
    /// Whether a [`crate::record::thread`] follows the header of each clause's record.
    pub threads: bool,
    /// `--per`. A group is then the first key of each aggregation, and in each clause's record.
    pub per: Option<Per>,
    /// Whether probes read the names of containers.
    pub reads_containers: bool,
    /// Under `--cost`, whether the kernel tells what memory a map takes. Older ones only guess.
    pub maps_tell_memory: bool,
    pub fault_sites: Vec<FaultSite>,
    pub losses: Counters,
    pub late: LatePlan,
    /// The functions whose basic blocks have probes.
    pub blocks: blocks::Functions,
}

impl Manifest {
    /// Of an enabled probe, which can be in a file that was loaded while tracing.
    pub fn probe(&self, id: ProbeId) -> Option<&ProbeName> {
        self.probes.get(&id).or_else(|| self.late.name(id))
    }
}

/// A program in the object file, and what runs it.
#[derive(Clone, Debug)]
pub struct Hook {
    pub program: String,
    pub trigger: Trigger,
    /// For a program whose context is typed, the BTF ID of what it attaches to.
    pub type_id: Option<u32>,
    /// What it means when the kernel skips the program. `None` for one that the consumer runs.
    pub skipped: Option<Loss>,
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
    /// A program that the consumer runs before each report of what is unfinished.
    Unfinished(Visit),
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
    /// Breakpoints in files that are loaded while tracing, which the engine finds.
    LateUprobes {
        scope: Scope,
        multi: bool,
    },
    /// A breakpoint in the dynamic linker, where a command of ours waits for those.
    Hold {
        scope: Scope,
        multi: bool,
    },
}

impl Trigger {
    /// Whether the kernel runs it, and not the consumer.
    pub fn is_attached(&self) -> bool {
        !matches!(
            self,
            Self::Control
                | Self::Begin
                | Self::Stopped
                | Self::End
                | Self::Tasks { .. }
                | Self::Unfinished(_)
                | Self::KprobeMisses
        )
    }

    /// Whether its program may sleep, as it must to read another process's memory.
    pub fn sleeps(&self) -> bool {
        self.visits_threads() || matches!(self, Self::Hold { .. })
    }

    pub fn visits_threads(&self) -> bool {
        matches!(self, Self::Tasks { .. } | Self::Unfinished(Visit::Threads))
    }
}

/// How a program looks for unfinished operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Visit {
    /// It is run once.
    Once,
    /// It is run for each thread.
    Threads,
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

/// What the program on a link of many kprobes saw at the return from one call.
#[derive(Clone, Copy, Debug)]
pub struct ReturnTrial {
    /// How much higher the stack pointer was than at the entry.
    pub popped: u64,
    /// How far the stack pointer of the entry was above the program's context.
    pub frame_above_context: u32,
}
