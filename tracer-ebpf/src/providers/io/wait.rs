//! Threads that block in I/O wait. The kernel does not say which I/O a thread waits for; we take
//! the last that it submitted, if that is still in flight.

use tracer_common::probe::ProbeId;
use tracer_common::state::Loss;

use super::flight::Flight;
use super::{Facts, IoEvent};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Event, Generator};
use crate::providers::selection;
use crate::providers::triggers::tracepoint;
use crate::read::access::Pointer;

/// A thread's words: its last I/O, whether it is waiting, and a copy of that I/O's entry, which
/// is gone by the time that the thread resumes.
const LAST: u32 = 0;
const WAITING: u32 = 8;
const COPY: u32 = 16;

fn storage(b: &Builder, flight: &Flight, task: Pointer, create: bool) -> Operand {
    b.task_storage("io_waits", COPY + flight.size(), task.operand(), create)
}

pub fn note_submission(b: &Builder, flight: &Flight, io: &dyn Facts) {
    let thread = storage(b, flight, b.current_task(), true);
    b.when(thread.nonzero(), || {
        b.store_word(thread, LAST, io.or_zero("handle"))
    });
}

pub fn generate(
    generator: &Generator,
    flight: &Flight,
    start: Option<ProbeId>,
    done: Option<ProbeId>,
) {
    let b = generator.b;
    generator.hook(tracepoint("sched_switch"), |context| {
        let [outgoing, incoming] =
            [1, 2].map(|index| b.tracepoint_pointer(context, index, "task_struct"));
        let fire = |probe, task, thread| {
            // It is the waiting thread that is selected or not, even if its I/O is not known.
            let extra = |name: &str| match name {
                "issuer_selected" => Some(selection::of_thread(generator, task)),
                "owner_selected" => Some(0.into()),
                "on_device" if generator.settings.filter.device.is_none() => Some(1.into()),
                _ => None,
            };
            let facts = flight.noted(b.add(thread, COPY), &extra);
            generator.fire_one(
                probe,
                context,
                &Wait {
                    io: IoEvent(generator, &facts),
                    task,
                },
            );
        };
        b.block(|other| {
            b.goto_if(b.field(outgoing, "in_iowait").zero(), other);
            b.goto_if(
                b.and(b.tracepoint_argument(context, 0), 0xff).nonzero(),
                other,
            );
            b.goto_if(b.low_u32(b.tracepoint_argument(context, 3)).zero(), other);
            let thread = storage(b, flight, outgoing, true);
            b.rarely(thread.zero(), || {
                b.lose(Loss::Probes);
                b.goto(other);
            });
            b.store_word(thread, WAITING, 1);
            let (entry, copy) = (flight.find(b.load_word(thread, LAST)), b.add(thread, COPY));
            b.block(|copied| {
                b.block(|unknown| {
                    b.goto_if(entry.zero(), unknown);
                    b.goto_if(
                        b.load_word(entry, flight.offset("submitter"))
                            .differs(b.address(outgoing)),
                        unknown,
                    );
                    b.read_kernel(copy, flight.entry_size, entry);
                    b.goto(copied);
                });
                b.read_kernel(copy, flight.entry_size, b.zeros(4096));
            });
            fire(start, outgoing, thread);
        });
        b.block(|other| {
            b.goto_if(b.field(incoming, "in_iowait").zero(), other);
            let thread = storage(b, flight, incoming, false);
            b.goto_if(thread.zero(), other);
            b.goto_if(b.load_word(thread, WAITING).zero(), other);
            b.store_word(thread, WAITING, 0);
            fire(done, incoming, thread);
        });
    });
}

struct Wait<'a> {
    io: IoEvent<'a>,
    task: Pointer,
}

impl Event for Wait<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        self.io.argument(b, index)
    }

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        self.io.fact(b, name)
    }

    fn task(&self, _: &Builder) -> Pointer {
        self.task
    }
}
