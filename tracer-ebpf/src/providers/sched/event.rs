//! Firing a probe as a thread that need not be the current one.

use tracer_common::loss::Loss;

use super::Plan;
use super::Probe::{self, *};
use super::clock::{Period, State};
use super::wait::{self, Wait, WaitFact};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Event, Scheduling};
use crate::providers::Named;
use crate::read::access::Pointer;
use crate::selection;

/// The thread that probes are about to fire as, in the program with this context.
#[derive(Clone, Copy)]
pub struct Thread<'t> {
    pub plan: &'t Plan<'t>,
    pub context: Operand,
    /// `None` is the current thread.
    pub task: Option<Pointer>,
    /// See [`Scheduling::state`].
    pub state: Operand,
    /// Whether an iterator has come to it, so that nothing is happening to it.
    pub is_found: bool,
}

impl<'t> Thread<'t> {
    pub fn current(plan: &'t Plan<'t>, context: Operand) -> Self {
        Self {
            plan,
            context,
            task: None,
            state: 0.into(),
            is_found: false,
        }
    }

    pub fn other(plan: &'t Plan<'t>, context: Operand, task: Pointer) -> Self {
        Self {
            task: Some(task),
            ..Self::current(plan, context)
        }
    }

    /// Counts a change of state that the kernel did not report, if the thread matters to the
    /// script.
    pub fn count_missed_change(self, loss: &Loss) {
        let (generator, b) = (self.plan.generator, self.plan.generator.b);
        let task = self.task.unwrap_or_else(|| b.current_task());
        let selected = self
            .plan
            .selects
            .then(|| selection::passes(generator, task));
        let matters = selected.flatten().unwrap_or(1.into());
        b.when(matters.nonzero(), || b.lose_unseen(loss));
    }

    pub fn fire(self, probe: Probe, arguments: &dyn Event) {
        let wait = matches!(probe, Sleep | ThreadBegin).then_some(Wait::Asleep);
        self.fire_in(wait, None, probe, arguments);
    }

    /// Fires a probe that is about a wait, or whose time is known.
    pub fn fire_in(
        self,
        wait: Option<Wait>,
        time: Option<Operand>,
        probe: Probe,
        arguments: &dyn Event,
    ) {
        if !self.plan.any(&[probe]) {
            return;
        }
        self.plan.generator.b.scope(|| {
            let wait = wait.filter(|_| self.plan.explains_at(probe));
            let event = ThreadEvent {
                thread: self,
                probe,
                arguments,
                wait: wait.map(|wait| (wait, wait::describe(self, wait))),
                time,
            };
            self.plan.hooks.fire(probe, self.context, &event);
        });
    }

    /// Fires a probe whose arguments describe another thread and its CPU.
    pub fn fire_about(self, probe: Probe, subject: Pointer) {
        let b = self.plan.generator.b;
        if self.plan.any(&[probe]) {
            let (address, cpu) = (b.address(subject), b.field(subject, "thread_info.cpu"));
            self.fire(probe, &[address, address, cpu]);
        }
    }

    /// Fires `ran`, `waited` or `slept`.
    pub fn fire_period(self, state: State, period: impl FnOnce() -> Period) {
        let probe = match state {
            State::Running => Ran,
            State::Runnable => Waited,
            State::Blocked => Slept,
            State::Unknown | State::Gone => return,
        };
        if self.plan.any(&[probe]) {
            let Period {
                length,
                end,
                partial,
            } = period();
            let b = self.plan.generator.b;
            let wait = match state {
                State::Runnable => Some(Wait::Runnable(length)),
                State::Blocked if self.is_found => Some(Wait::Asleep),
                State::Blocked => Some(Wait::Woken),
                _ => None,
            };
            // At a switch, the current thread is still the one that is leaving.
            self.fire_in(
                wait,
                Some(end),
                probe,
                &[length, partial, b.address(b.current_task())],
            );
        }
    }
}

struct ThreadEvent<'e> {
    thread: Thread<'e>,
    probe: Probe,
    arguments: &'e dyn Event,
    wait: Option<(Wait, wait::Sleep)>,
    time: Option<Operand>,
}

impl Event for ThreadEvent<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        self.arguments.argument(b, index)
    }

    fn time(&self) -> Option<Operand> {
        self.time
    }

    fn fact(&self, _: &Builder, name: &str) -> Option<Operand> {
        let (wait, sleep) = self.wait?;
        Some(wait::fact(self.thread, wait, sleep, WaitFact::named(name)?))
    }

    fn scheduling(&self) -> Option<Scheduling> {
        let on_cpu = match self.probe {
            OffCpu | Preempt => Some(false),
            OnCpu => Some(true),
            _ => None,
        };
        let state = self.thread.state;
        Some(Scheduling { state, on_cpu })
    }

    fn thread(&self) -> Option<Pointer> {
        self.thread.task
    }
}
