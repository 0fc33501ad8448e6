//! Each thread's *clock*: a record in task storage of its state, and of when it entered that state.
//!
//! The kernel changes a thread's state under its run queue's lock, so the hooks that write one
//! clock never overlap.

use tracer_common::loss::{Loss, LossKind};

use crate::build::{Builder, Label, Test};
use crate::ir::Operand;
use crate::read::access::Pointer;

const NO_CLOCK: Loss = Loss::new(
    LossKind::Probes,
    "change[s] of a thread's state",
    "[was|were] not timed: the kernel had no memory at that moment to keep the time with the thread",
);

const STORAGE: &str = "sched_clock";
/// A [`Reading`].
const PRESENT: u32 = 0;
/// Its time on a CPU, not counting the period under way.
const CPU_TIME: u32 = 8;
/// When it first became runnable, or 0 if that was before the trace.
const BIRTH: u32 = 16;
const SIZE: u32 = 24;
const STATE_BITS: i64 = 3;

/// `SPELL_EARLIER` and `SPELL_UNFINISHED` in `sched.d`.
const EARLIER: i64 = 1;
pub(super) const UNFINISHED: i64 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// It has not changed since tracing began.
    Unknown,
    Running,
    Runnable,
    Blocked,
    /// It is exiting, and has been accounted for.
    Gone,
}

/// The start and the end of tracing. Each is a time, or 0 until it has happened.
#[derive(Clone, Copy)]
pub(super) enum Boundary {
    Start,
    End,
}

impl Boundary {
    fn section(b: &Builder) -> Operand {
        b.section("sched_edges", 16)
    }

    pub fn time(self, b: &Builder) -> Operand {
        b.load_word(Self::section(b), 8 * self as u32)
    }

    /// Only the first call counts.
    pub fn note(self, b: &Builder, now: Operand) {
        b.compare_exchange(Self::section(b), 8 * self as u32, 0.into(), now);
    }
}

/// Time that a thread spent in one state.
#[derive(Clone, Copy)]
pub(super) struct Period {
    pub length: Operand,
    pub end: Operand,
    /// [`EARLIER`] if it began before tracing started, and [`UNFINISHED`] if it was still going
    /// when tracing stopped.
    pub partial: Operand,
}

impl Period {
    /// A `since` of 0 is before the trace, and counts from its start.
    fn between(b: &Builder, since: Operand, now: Operand) -> Self {
        let (from, partial) = (b.var(since), b.var(0));
        b.rarely(since.zero(), || {
            let start = Boundary::Start.time(b);
            b.assign(from, b.select(start.zero(), now, start));
            b.assign(partial, EARLIER);
        });
        // Two CPUs' readings of the clock can be out of order by a few nanoseconds.
        let length = b.sub(now, b.read(from));
        Self {
            length: b.and(length, b.xor(b.ashr(length, 63), -1)),
            end: now,
            partial: b.read(partial),
        }
    }
}

/// A state and the time at which it began, in one word so that they change together.
#[derive(Clone, Copy)]
pub(super) struct Reading(Operand);

impl Reading {
    fn new(b: &Builder, state: Operand, since: Operand) -> Self {
        Self(b.or(b.shl(since, STATE_BITS), state))
    }

    pub fn state(self, b: &Builder) -> Operand {
        b.and(self.0, (1 << STATE_BITS) - 1)
    }

    pub fn is(self, b: &Builder, state: State) -> Test {
        self.state(b).is(state as i64)
    }

    fn since(self, b: &Builder) -> Operand {
        b.lshr(self.0, STATE_BITS)
    }

    pub fn period(self, b: &Builder, now: Operand) -> Period {
        Period::between(b, self.since(b), now)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Clock(Operand);

impl Clock {
    /// Goes to `none` for the idle task, which has no clock, and if there is no room for one.
    pub fn of(b: &Builder, task: Pointer, none: Label) -> Self {
        b.goto_if(is_idle(b, task), none);
        let storage = storage(b, task);
        b.tally(&NO_CLOCK);
        b.rarely(storage.zero(), || {
            b.lose(&NO_CLOCK);
            b.goto(none);
        });
        Self(storage)
    }

    pub fn read(self, b: &Builder) -> Reading {
        Reading(b.load_word(self.0, PRESENT))
    }

    pub fn enter(self, b: &Builder, state: State, now: Operand) {
        let reading = Reading::new(b, (state as i64).into(), now);
        b.store_word(self.0, PRESENT, reading.0);
    }

    /// Sets the state that the thread has had since tracing began, unless a switch has set one.
    pub fn assume(self, b: &Builder, state: Operand) {
        b.compare_exchange(self.0, PRESENT, (State::Unknown as i64).into(), state);
    }

    /// Stops the clock for good, and yields its last reading.
    pub fn stop(self, b: &Builder) -> Reading {
        Reading(b.exchange(self.0, PRESENT, State::Gone as i64))
    }

    pub fn note_birth(self, b: &Builder, now: Operand) {
        b.store_word(self.0, BIRTH, now);
    }

    /// The part of the thread's life that was traced.
    pub fn life(self, b: &Builder, now: Operand) -> Period {
        Period::between(b, b.load_word(self.0, BIRTH), now)
    }

    fn finished_cpu_time(self, b: &Builder) -> Operand {
        b.load_word(self.0, CPU_TIME)
    }

    pub fn add_cpu_time(self, b: &Builder, length: Operand) {
        let total = b.add(self.finished_cpu_time(b), length);
        b.store_word(self.0, CPU_TIME, total);
    }
}

/// A pointer to the thread's clock, which is made if need be; or 0.
pub(super) fn storage(b: &Builder, task: Pointer) -> Operand {
    b.task_storage(STORAGE, SIZE, task.operand(), true)
}

pub(super) fn is_idle(b: &Builder, task: Pointer) -> Test {
    b.field(task, "pid").zero()
}

/// The time that a thread has spent on a CPU since tracing began, as of `now`. It starts at 1,
/// because scripts take a variable that holds 0 to be unset.
pub fn cpu_time(b: &Builder, task: Pointer, now: Operand) -> Operand {
    let time = b.var(0);
    b.block(|done| {
        let clock = Clock::of(b, task, done);
        let (finished, reading) = (clock.finished_cpu_time(b), clock.read(b));
        // The probe itself may have been preempted since it read `now`.
        b.rarely(reading.since(b).above(now), || {
            b.assign(time, clock.finished_cpu_time(b));
            b.goto(done);
        });
        b.assign(time, finished);
        b.goto_if(reading.state(b).above(State::Running as i64), done);
        b.goto_if(b.field(task, "on_cpu").zero(), done);
        b.assign(time, b.add(finished, reading.period(b, now).length));
    });
    b.add(b.read(time), 1)
}
