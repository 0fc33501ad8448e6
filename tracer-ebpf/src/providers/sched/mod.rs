//! The scheduler: DTrace's probes, and ones that time each thread's spells.
//!
//! A thread is always running, runnable or blocked. A *spell* is an unbroken stretch of one of
//! these, and `ran`, `waited` or `slept` fires as the thread when it ends.

pub mod clock;
mod event;
mod lifetime;
mod switch;

use tracer_common::probe::ProbeId;
use tracer_lang::env::ArgumentType;

use super::{Enabled, Probe, Provider, native, translated};
use crate::kernel::Kernel;
use crate::lower::Generator;
use clock::State;

const NAMES: [&str; 12] = [
    "on-cpu",
    "off-cpu",
    "sleep",
    "wakeup",
    "preempt",
    "enqueue",
    "dequeue",
    "ran",
    "waited",
    "slept",
    "thread-begin",
    "thread-end",
];

#[derive(Default)]
pub struct Sched {}

impl Provider for Sched {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        NAMES
            .map(|name| Probe::new("sched", "vmlinux", "", name))
            .into()
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let (length, cut) = (|| native(0, "nsec_t"), || native(1, "int"));
        let thread = |index| translated(index, "struct task_struct *", "lwpsinfo_t *");
        let process = || translated(1, "struct task_struct *", "psinfo_t *");
        let cpu = || translated(2, "int", "cpuinfo_t *");
        match probe.name.name.as_str() {
            "off-cpu" => vec![thread(0), process()],
            "wakeup" => vec![thread(0), process(), native(2, "int")],
            "enqueue" => vec![thread(0), process(), cpu(), native(3, "int")],
            "dequeue" => vec![thread(0), process(), cpu()],
            "ran" | "slept" | "thread-end" => vec![length(), cut()],
            "waited" => vec![length(), cut(), thread(2)],
            _ => Vec::new(),
        }
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let plan = Plan {
            generator,
            enabled,
            cpu_time: generator.uses("vtimestamp"),
            selects: generator.keeps_to_selected(|id| enabled.0.iter().any(|(own, _)| *own == id)),
        };
        lifetime::generate(&plan);
        switch::generate(&plan);
    }
}

/// What the script asks for, and so what must be kept track of.
struct Plan<'p> {
    generator: &'p Generator<'p>,
    enabled: &'p Enabled<'p>,
    /// Whether it reads `vtimestamp`.
    cpu_time: bool,
    /// Whether only selected threads matter to it.
    selects: bool,
}

impl Plan<'_> {
    fn probe(&self, name: &str) -> Option<ProbeId> {
        self.enabled.named(name)
    }

    fn any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.probe(name).is_some())
    }

    /// Whether some spell is reported, and so must be closed when the thread or the trace ends.
    fn reports_spells(&self) -> bool {
        self.any(&["ran", "waited", "slept", "thread-end"])
    }

    /// Whether the times of changes matter, and not only the states.
    fn is_timed(&self) -> bool {
        self.cpu_time || self.reports_spells()
    }

    fn keeps_clocks(&self) -> bool {
        self.is_timed() || self.any(&["enqueue"])
    }

    fn follows_wakeups(&self) -> bool {
        self.reports_spells() || self.any(&["enqueue"])
    }

    /// If not, a switch to the idle task needs no reading of the clock.
    fn times_sleeps(&self) -> bool {
        self.any(&["slept"])
    }

    fn spell_probe(&self, state: State) -> Option<ProbeId> {
        match state {
            State::Running => self.probe("ran"),
            State::Runnable => self.probe("waited"),
            State::Blocked => self.probe("slept"),
            State::Unknown | State::Gone => None,
        }
    }
}
