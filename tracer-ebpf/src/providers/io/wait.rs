//! Threads that block in I/O wait. The kernel does not say which I/O a thread waits for; we take
//! the last that it submitted, if that is still in flight.

use tracer_common::loss::{Loss, LossKind};

use super::Probe;
use super::facts::{Facts, Flight, IoFact};
use crate::build::Builder;
use crate::ir::{MapKind, Operand};
use crate::lower::tracepoint;
use crate::providers::Hooks;
use crate::read::access::Pointer;
use crate::selection;

const NO_STORAGE: Loss = Loss::new(
    LossKind::Probes,
    "wait[s] for I/O",
    "[was|were] not shown: the kernel had no memory at that moment to note [it|them] with the thread",
);

const STORAGE: &str = "io_waits";
/// A thread's words: its last I/O, whether it is waiting, and a copy of that I/O's entry, which
/// is gone by the time that the thread resumes.
const LAST: u32 = 0;
const WAITING: u32 = 8;
const COPY: u32 = 16;

fn storage(b: &Builder, flight: &Flight, task: Pointer, create: bool) -> Operand {
    b.task_storage(STORAGE, COPY + flight.size(), task.operand(), create)
}

/// Makes room for the copy, once every fact is known.
pub fn finish(b: &Builder, flight: &Flight) {
    b.map(STORAGE, MapKind::TaskStorage, 4, COPY + flight.size(), 0);
}

pub fn note_submission(b: &Builder, flight: &Flight, io: Facts) {
    let thread = storage(b, flight, b.current_task(), true);
    b.when(thread.nonzero(), || {
        b.store_word(thread, LAST, io(IoFact::Handle).unwrap_or(0.into()))
    });
}

pub fn generate(hooks: &Hooks<Probe>, flight: &Flight) {
    let (b, generator) = (hooks.b, hooks.generator);
    generator.hook(tracepoint("sched_switch"), |context| {
        let [outgoing, incoming] =
            [1, 2].map(|index| b.tracepoint_pointer(context, index, "task_struct"));
        let fire = |probe, task, thread| {
            // It is the waiting thread that is selected or not, even if its I/O is not known.
            let copy = b.add(thread, COPY);
            let io = |fact| match fact {
                IoFact::IssuerSelected => Some(selection::of_thread(generator, task)),
                IoFact::OwnerSelected => Some(0.into()),
                IoFact::OnDevice if generator.settings.filter.device.is_none() => Some(1.into()),
                _ => flight.saved(b, copy, fact),
            };
            hooks.fire_io(probe, context, Some(task), &io);
        };
        b.block(|other| {
            b.goto_if(b.field(outgoing, "in_iowait").zero(), other);
            let preempted = b.and(b.tracepoint_argument(context, 0), 0xff);
            b.goto_if(preempted.nonzero(), other);
            b.goto_if(b.low_u32(b.tracepoint_argument(context, 3)).zero(), other);
            let thread = storage(b, flight, outgoing, true);
            b.tally(&NO_STORAGE);
            b.rarely(thread.zero(), || {
                b.lose(&NO_STORAGE);
                b.goto(other);
            });
            b.store_word(thread, WAITING, 1);
            let (entry, copy) = (flight.find(b.load_word(thread, LAST)), b.add(thread, COPY));
            b.block(|copied| {
                b.block(|unknown| {
                    b.goto_if(entry.zero(), unknown);
                    let submitter = flight.load(entry, IoFact::Submitter);
                    b.goto_if(submitter.differs(b.address(outgoing)), unknown);
                    b.read_kernel(copy, flight.entry_size, entry);
                    b.goto(copied);
                });
                b.read_kernel(copy, flight.entry_size, b.zeros(4096));
            });
            fire(Probe::WaitStart, outgoing, thread);
        });
        b.block(|other| {
            b.goto_if(b.field(incoming, "in_iowait").zero(), other);
            let thread = storage(b, flight, incoming, false);
            b.goto_if(thread.zero(), other);
            b.goto_if(b.load_word(thread, WAITING).zero(), other);
            b.store_word(thread, WAITING, 0);
            fire(Probe::WaitDone, incoming, thread);
        });
    });
}
