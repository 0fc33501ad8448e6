//! The calls of kernel or user functions that are in progress. They tell which function a `ret`
//! ends after a tail call, tell a loop from a new call, and fire the `unfinished` probes.

use tracer_common::manifest::{Trigger, Visit};

use self::CallFact::*;
use super::in_flight::InFlight;
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::lower::{Event, Generator, LateProbe};
use crate::read::access::Pointer;

/// Where in a call a probe fires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Point {
    Entry,
    Return,
    Unfinished,
}

named! {
    pub enum CallFact {
        Start = "start",
        /// The address of the thread's `task_struct`, and its ID as the kernel numbers it.
        Task = "task",
        Thread = "thread",
        /// Where the return address is, and what it was at the entry; or 0 if that may change.
        Frame = "frame",
        ReturnAddress = "return_address",
        /// The `unfinished` probe of its function, or 0.
        Probe = "probe",
        /// Equal to `Start` once the call is known to have been left without a return.
        Abandoned = "abandoned",
    }
}

/// A thread whose stack pointer is up to this far above a frame has left it. One that is further
/// away may be running a coroutine, on another stack.
const NEARBY: u32 = 32 << 10;

pub struct OpenCalls<'c> {
    generator: &'c Generator<'c>,
    pub table: InFlight<'c, CallFact>,
    /// Fires an `unfinished` probe, given its number. `None` if there is none.
    fire: Option<&'c dyn Fn(Operand, Unfinished)>,
}

/// One call that has not returned.
#[derive(Clone, Copy)]
pub struct Unfinished {
    task: Pointer,
    start: Operand,
    pub late: Option<LateProbe>,
}

impl<'c> OpenCalls<'c> {
    pub fn new(
        generator: &'c Generator<'c>,
        name: &str,
        fire: Option<&'c dyn Fn(Operand, Unfinished)>,
    ) -> Self {
        let table = InFlight::new(generator.b, name, "call[s]");
        Self {
            generator,
            table,
            fire,
        }
    }

    /// `space` tells apart those that can have a stack at one address.
    pub fn handle(&self, space: Operand, frame: Operand, function: Operand) -> Operand {
        let b = self.generator.b;
        let owner = b.mul(b.or(b.shl(space, 32), function), 0x9e37_79b9_7f4a_7c15_u64);
        b.add(owner, frame)
    }

    /// Notes a call of the current thread. It replaces one that was left from the same frame.
    pub fn enter(&self, handle: Operand, [frame, return_address, probe]: [Operand; 3]) {
        let (b, task) = (self.generator.b, self.generator.b.current_task());
        b.block(|none| self.table.end(handle, self.find(handle, none), none, || {}));
        self.table.add(handle, 0.into(), |fact| match fact {
            Start => b.now(),
            Task => b.address(task),
            Thread => b.field(task, "pid"),
            Frame => frame,
            ReturnAddress => return_address,
            Probe => probe,
            Abandoned => 0.into(),
        });
    }

    pub fn find(&self, handle: Operand, none: Label) -> Operand {
        let entry = self.table.find(handle);
        self.generator.b.goto_if(entry.zero(), none);
        entry
    }

    /// Notes the end of a call. If tracing has stopped, the call was unfinished then.
    pub fn leave(&self, handle: Operand, entry: Operand) {
        let b = self.generator.b;
        b.block(|ended| {
            self.table.end(handle, entry, ended, || {
                b.rarely(self.generator.has_stopped(), || self.report(entry));
            });
        });
    }

    pub fn report(&self, entry: Operand) {
        let (b, Some(fire)) = (self.generator.b, self.fire) else {
            return;
        };
        let facts = [Probe, Task, Start].map(|fact| self.table.load(entry, fact));
        b.routine("unfinished_call", facts, |[probe, task, start]| {
            let task = b.pointer(task, "task_struct");
            b.when(probe.nonzero(), || {
                fire(
                    probe,
                    Unfinished {
                        task,
                        start,
                        late: None,
                    },
                )
            });
            0.into()
        });
    }

    /// Goes to `left` if the call is known to have been left by an exception or `longjmp`.
    pub fn unless_abandoned(&self, entry: Operand, stack_pointer: Operand, left: Label) {
        let (b, load) = (self.generator.b, |fact| self.table.load(entry, fact));
        b.goto_if(load(Abandoned).is(load(Start)), left);
        b.goto_if(
            b.sub(stack_pointer, b.add(load(Frame), 16)).below(NEARBY),
            left,
        );
    }

    /// Builds the program that fires the `unfinished` probes. `check` can skip a call.
    pub fn generate_visit(&self, check: impl Fn(Operand, Label)) {
        let (generator, b) = (self.generator, self.generator.b);
        if self.fire.is_none() {
            return;
        }
        generator.ungated_hook(Trigger::Unfinished(Visit::Once), |_| {
            self.table.each(|_, entry, skip| {
                let task = b.pointer(self.table.load(entry, Task), "task_struct");
                b.goto_if(
                    b.field(task, "pid").differs(self.table.load(entry, Thread)),
                    skip,
                );
                check(entry, skip);
                b.when(generator.has_stopped(), || self.table.claim(entry, skip));
                self.report(entry);
            });
        });
    }
}

impl Event for Unfinished {
    fn argument(&self, _: &Builder, index: u32) -> Operand {
        if index == 0 { self.start } else { 0.into() }
    }

    fn thread(&self) -> Option<Pointer> {
        Some(self.task)
    }

    fn late(&self) -> Option<LateProbe> {
        self.late
    }
}
