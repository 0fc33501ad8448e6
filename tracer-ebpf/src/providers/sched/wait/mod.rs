//! Why a thread waits: the facts behind `curwait`.
//!
//! Most of it is worked out when a clause asks, from the system call that the thread is in. What
//! would be gone by then is noted in the thread's [`notes`] beforehand.

mod cause;
mod interrupt;
mod notes;
mod object;
mod owner;
mod quota;
mod sleep;

use self::WaitFact::*;
use self::cause::Cause;
pub use self::notes::storage;
use self::notes::{Note, Notes};
pub use self::sleep::Sleep;
use self::sleep::{Known, Stage};
use super::event::Thread;
use super::{Plan, Probe};
use crate::build::Builder;
use crate::ir::Operand;
use crate::providers::Named;
use crate::read::access::Pointer;
use crate::read::task::TASK_DEAD;

named! {
    pub enum WaitFact {
        /// A [`Cause`], and the [`interrupt::Source`] of the wake-up. Each is its name, in one word.
        Reason = "wait_cause",
        EndedBy = "wait_ended_by",
        /// For memory, what is short, as a name in two words.
        Shortage = "wait_shortage",
        ShortageEnd = "wait_shortage_end",
        /// A [file reference](crate::read::file); or 1 if the thread is looking a path up; or 0.
        File = "wait_file",
        /// Addresses of a `block_device`, a `sock` and a `cgroup`, or 0.
        Device = "wait_device",
        Socket = "wait_socket",
        Cgroup = "wait_cgroup",
        /// Of the lock or futex, and its [`object::Space`].
        Address = "wait_address",
        Space = "wait_space",
        Owner = "wait_owner",
        Waker = "wait_waker",
        WakerSwitches = "wait_waker_switches",
        WakerExiting = "wait_waker_exiting",
        Throttled = "wait_throttled",
    }
}

/// The wait that a probe is about.
#[derive(Clone, Copy)]
pub enum Wait {
    /// The probe's thread is asleep, or going to sleep.
    Asleep,
    /// This other thread is being woken.
    Waking(Pointer),
    /// The probe's thread has been woken.
    Woken,
    /// It has waited this long for a CPU.
    Runnable(Operand),
    /// One or the other, as its state says.
    Either(Operand),
}

/// Whether the script asks about sleeps, and not only about waits for a CPU.
pub fn follows_wakers(plan: &Plan) -> bool {
    use Probe::*;
    [Probe::Sleep, Wakeup, Slept, ThreadBegin]
        .into_iter()
        .any(|it| plan.explains_at(it))
        || (plan.explains_at(Unfinished) && !plan.explains_at(Waited))
}

pub fn generate(plan: &Plan) {
    if follows_wakers(plan) {
        notes::generate(plan.generator);
        interrupt::generate(plan.generator);
    }
}

/// As a thread leaves its CPU.
pub fn note_departure(plan: &Plan, task: Pointer, state: Operand) {
    let b = plan.generator.b;
    if follows_wakers(plan) || plan.explains_at(Probe::Unfinished) {
        with_notes(plan, task, |notes| {
            notes.set(b, Note::Switches, b.switches(task));
            b.when(state.zero(), || quota::note(b, task, notes));
        });
    } else if plan.explains {
        b.when(state.zero(), || note_wakeup(plan, task));
    }
}

/// As a thread is put on a run queue.
pub fn note_wakeup(plan: &Plan, task: Pointer) {
    with_notes(plan, task, |notes| {
        quota::note(plan.generator.b, task, notes)
    });
}

/// In the waker, while the other thread's state still shows how it slept.
pub fn note_waker(plan: &Plan, task: Pointer) {
    let b = plan.generator.b;
    with_notes(plan, task, |notes| {
        notes.set(b, Note::State, b.field(task, "__state"));
        interrupt::note_source(b, notes);
    });
}

/// Once a thread's wait has been reported.
pub fn note_arrival(plan: &Plan, task: Pointer) {
    if follows_wakers(plan) {
        with_notes(plan, task, |notes| {
            notes.set(plan.generator.b, Note::State, 0)
        });
    }
}

fn with_notes(plan: &Plan, task: Pointer, body: impl FnOnce(Notes)) {
    let b = plan.generator.b;
    if plan.explains {
        b.block(|none| body(Notes::of(b, task, none)));
    }
}

/// Prepares for a probe's clauses to ask about a wait.
pub fn describe(thread: Thread, wait: Wait) -> Sleep {
    let b = thread.plan.generator.b;
    let state = b.and(thread.state, !i64::from(TASK_DEAD));
    let stage = |stage: Stage| Operand::Imm(stage as i64);
    let given = match wait {
        Wait::Asleep => [stage(Stage::Asleep), state, 0.into()],
        Wait::Waking(_) => [stage(Stage::Waking), 0.into(), 0.into()],
        Wait::Woken => [stage(Stage::Woken), 0.into(), 0.into()],
        Wait::Runnable(length) => [stage(Stage::Runnable), 0.into(), length],
        Wait::Either(length) => [
            b.select(state.zero(), Stage::Runnable as u32, Stage::Asleep as u32),
            state,
            length,
        ],
    };
    let task = wait.task(thread);
    let registers = match wait {
        Wait::Runnable(_) => 0.into(),
        _ => b.scalar(b.user_registers(task)),
    };
    Sleep::new(b, task, registers, given)
}

impl Wait {
    fn task(self, thread: Thread) -> Pointer {
        match self {
            Self::Waking(task) => task,
            _ => thread
                .task
                .unwrap_or_else(|| thread.plan.generator.b.current_task()),
        }
    }
}

pub fn fact(thread: Thread, wait: Wait, sleep: Sleep, fact: WaitFact) -> Operand {
    let (generator, b) = (thread.plan.generator, thread.plan.generator.b);
    let is_runnable = matches!(wait, Wait::Runnable(_));
    if is_runnable && matches!(fact, Throttled) {
        return quota::throttled(b, sleep.notes(b), sleep.known(b, Known::Length));
    }
    let name = ["explain_wait", "explain_runnable"][usize::from(is_runnable)];
    sleep.routine(b, name, |sleep| {
        b.return_if(sleep.known(b, Known::IsFilled).nonzero(), 0);
        sleep.note(b, Known::IsFilled, 1);
        WaitFact::ALL
            .iter()
            .for_each(|&fact| sleep.set_fact(b, fact, 0));
        let is_used = |fact: WaitFact| generator.uses_fact(&[WaitFact::NAMES[fact as usize]]);
        match is_runnable {
            true => explain_runnable(b, sleep, is_used),
            false => b.either(
                sleep.known(b, Known::Stage).is(Stage::Runnable as u32),
                || explain_runnable(b, sleep, is_used),
                || explain_sleep(b, sleep, is_used),
            ),
        }
        0.into()
    });
    match fact {
        Owner => b.scope(|| owner::of(generator, wait.task(thread), sleep)),
        _ => sleep.fact(b, fact),
    }
}

fn explain_runnable(b: &Builder, sleep: Sleep, is_used: impl Fn(WaitFact) -> bool) {
    let length = sleep.known(b, Known::Length);
    let throttled = quota::throttled(b, sleep.notes(b), length);
    let is_mostly = throttled.above(b.lshr(length, 1));
    sleep.set_fact(
        b,
        Reason,
        b.select(is_mostly, Cause::Quota.word(), Cause::Cpu.word()),
    );
    sleep.set_fact(b, Throttled, throttled);
    sleep.note(b, Known::Call, cause::Call::Other as u32);
    if is_used(Cgroup) {
        b.when(throttled.nonzero(), || {
            sleep.set_fact(b, Cgroup, quota::cgroup(b, sleep.task(b)))
        });
    }
}

fn explain_sleep(b: &Builder, sleep: Sleep, is_used: impl Fn(WaitFact) -> bool) {
    let (notes, stage) = (sleep.notes(b), sleep.known(b, Known::Stage));
    b.when(stage.differs(Stage::Asleep as u32), || {
        let state = notes.get(b, Note::State);
        sleep.note(b, Known::State, state);
        b.when(state.nonzero(), || {
            for (fact, note) in [
                (EndedBy, Note::Source),
                (Waker, Note::Waker),
                (WakerSwitches, Note::WakerSwitches),
                (WakerExiting, Note::WakerExiting),
            ] {
                sleep.set_fact(b, fact, notes.get(b, note));
            }
        });
    });
    // A thread that has run since is in another wait by now.
    b.block(|is_same| {
        let then = notes.get(b, Note::Switches);
        b.goto_if(stage.is(Stage::Waking as u32), is_same);
        b.goto_if(then.zero(), is_same);
        b.goto_if(then.is(b.switches(sleep.task(b))), is_same);
        sleep.note(b, Known::State, 0);
    });
    sleep.note(b, Known::Call, sleep.find_call(b));
    sleep.note(b, Known::OpenFile, object::find_file(b, sleep));
    sleep.set_fact(b, Shortage, object::shortage(b, sleep));
    sleep.set_fact(b, ShortageEnd, object::end_of_shortage(b, sleep));
    let cause = cause::of(b, sleep);
    sleep.set_fact(b, Reason, cause::refine(b, cause, sleep.fact(b, EndedBy)));
    sleep.set_fact(b, Space, object::space(b, sleep));
    type Find = fn(&Builder, Sleep) -> Operand;
    let rest: [(_, Find); 4] = [
        (Address, object::address),
        (File, object::file),
        (Device, object::device),
        (Socket, object::socket),
    ];
    for (fact, find) in rest.into_iter().filter(|it| is_used(it.0)) {
        sleep.set_fact(b, fact, find(b, sleep));
    }
}

/// A short name as the bytes of one word.
const fn word(name: &str) -> i64 {
    let (mut bytes, mut at) = ([0; 8], 0);
    while at < name.len() {
        bytes[at] = name.as_bytes()[at];
        at += 1;
    }
    i64::from_le_bytes(bytes)
}
