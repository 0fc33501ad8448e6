//! Firing a probe as a thread that need not be the current one.

use tracer_common::probe::ProbeId;
use tracer_common::state::Loss;

use super::Plan;
use super::clock::{Spell, State};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Arguments, Event};
use crate::providers::selection;
use crate::read::access::Pointer;

/// The thread that probes are about to fire as, in the program with this context.
#[derive(Clone, Copy)]
pub struct Thread<'t> {
    pub plan: &'t Plan<'t>,
    pub context: Operand,
    /// `None` is the current thread.
    pub task: Option<Pointer>,
    /// As in the task's `__state`, but 0 for any thread that is on a run queue.
    pub state: Operand,
}

impl<'t> Thread<'t> {
    pub fn current(plan: &'t Plan<'t>, context: Operand) -> Self {
        Self {
            plan,
            context,
            task: None,
            state: 0.into(),
        }
    }

    pub fn other(plan: &'t Plan<'t>, context: Operand, task: Pointer) -> Self {
        Self {
            task: Some(task),
            ..Self::current(plan, context)
        }
    }

    /// Counts a change that the kernel did not report, unless the script selects other threads.
    pub fn note_gap(self) {
        let (generator, b) = (self.plan.generator, self.plan.generator.b);
        let task = self.task.unwrap_or_else(|| b.current_task());
        let selected = self
            .plan
            .selects
            .then(|| selection::passes(generator, task));
        let matters = selected.flatten().unwrap_or(1.into());
        b.when(matters.nonzero(), || b.lose(Loss::Probes));
    }

    pub fn fire(self, name: &str, arguments: &[Operand]) {
        self.fire_probe(self.plan.probe(name), arguments);
    }

    /// Fires a probe whose arguments describe another thread and its CPU.
    pub fn fire_about(self, name: &str, subject: Pointer) {
        let b = self.plan.generator.b;
        if self.plan.probe(name).is_some() {
            let (address, cpu) = (b.address(subject), b.field(subject, "thread_info.cpu"));
            self.fire(name, &[address, address, cpu]);
        }
    }

    /// Fires `ran`, `waited` or `slept`.
    pub fn fire_spell(self, state: State, spell: impl FnOnce() -> Spell) {
        if let probe @ Some(_) = self.plan.spell_probe(state) {
            let Spell { length, cut } = spell();
            let b = self.plan.generator.b;
            // At a switch, the current thread is still the one that is leaving.
            self.fire_probe(probe, &[length, cut, b.address(b.current_task())]);
        }
    }

    fn fire_probe(self, probe: Option<ProbeId>, arguments: &[Operand]) {
        let event = ThreadEvent {
            thread: self,
            arguments: Arguments(arguments),
        };
        self.plan.generator.fire_one(probe, self.context, &event);
    }
}

struct ThreadEvent<'e> {
    thread: Thread<'e>,
    arguments: Arguments<'e>,
}

impl Event for ThreadEvent<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        self.arguments.argument(b, index)
    }

    fn fact(&self, _: &Builder, name: &str) -> Option<Operand> {
        (name == "thread_state").then_some(self.thread.state)
    }

    fn task(&self, b: &Builder) -> Pointer {
        self.thread.task.unwrap_or_else(|| b.current_task())
    }
}
