//! Following each bio from its submission to its end.
//!
//! By then the kernel has used up its size and sector, so the start notes them in a table. A
//! request's completion does not say which bios it ends: a request can hold many, or one piece
//! of one. So each entry counts its bytes down, and `done` fires when none are left.

use std::cell::RefCell;

use tracer_common::probe::ProbeId;
use tracer_common::state::Loss;

use super::bio::{ARGUMENTS, Submitted};
use crate::build::{Builder, Label};
use crate::ir::{AtomicOp, MapKind, Operand, Width};
use crate::kernel::access::Pointer;
use crate::lower::{Event, Generator};
use crate::providers::triggers::tracepoint;

const CAPACITY: u32 = 1 << 17;
/// An entry's words: the bytes still in flight, whether `done` has fired, the device, and then
/// the facts that the clauses of `done` use.
const REMAINING: u32 = 0;
const FINISHED: u32 = 8;
const DEVICE: u32 = 16;
const FACTS: u32 = 24;
/// How many times a piece of a bio may itself have been split.
const SPLIT_DEPTH: u32 = 3;
const BIOS_PER_REQUEST: u32 = 1 << 16;
/// `RQF_FLUSH_SEQ`, on kernels where it is a macro.
const FLUSH_SEQUENCE_BIT: i64 = 4;

#[derive(Default)]
pub struct Flight {
    facts: RefCell<Vec<String>>,
}

impl Flight {
    /// Builds the programs that fire `done`.
    pub fn follow(generator: &Generator, done: ProbeId) -> Self {
        let (b, flight) = (generator.b, Self::default());
        let finish = |context, bio: Operand, entry: Operand, status: Operand, skip: Label| {
            b.goto_if(
                b.atomic(AtomicOp::Exchange, entry, FINISHED, Width::W64, 1)
                    .nonzero(),
                skip,
            );
            generator.fire_one(
                Some(done),
                context,
                &Completed {
                    flight: &flight,
                    entry,
                    status,
                },
            );
            b.with_key(bio, |key| b.delete(flight.table(b), key));
        };

        generator.hook(tracepoint("block_rq_complete"), |context| {
            let request = b.tracepoint_pointer(context, 0, "request");
            let status = b.cell(b.and(b.tracepoint_argument(context, 1), 0xff));
            let left = b.cell(b.bits(b.tracepoint_argument(context, 2), 0, 32, false));
            // A write that needs a flush completes twice: its data, and then, empty, the whole.
            let bit = b
                .kernel
                .btf
                .enumerator("__RQF_FLUSH_SEQ")
                .unwrap_or(FLUSH_SEQUENCE_BIT);
            let flushing = b.cell(b.and(b.field(request, "rq_flags"), 1i64 << bit));
            let (next, whole) = (b.cell(b.field(request, "bio")), b.cell(0));
            b.repeat(BIOS_PER_REQUEST, |turn| {
                let piece = b.pointer(b.get(next), "bio");
                b.goto_if(b.is_null(piece), turn.stop);
                let (size, available) = (b.field(piece, "bi_iter.bi_size"), b.get(left));
                let bytes = b.select(size.below(available), size, available);
                b.set(left, b.sub(available, bytes));
                b.set(
                    next,
                    b.select(b.get(left).zero(), 0, b.field(piece, "bi_next")),
                );

                let entry = flight.entry_of_piece(b, piece, whole, turn.next);
                b.goto_if(
                    b.atomic(AtomicOp::Add, entry, REMAINING, Width::W64, b.sub(0, bytes))
                        .greater(bytes),
                    turn.next,
                );
                b.goto_if(b.get(flushing).nonzero(), turn.next);
                finish(context, b.get(whole), entry, b.get(status), turn.next);
            });
        });

        // Drivers that take bios and not requests, such as device mapper, report each whole.
        generator.hook(tracepoint("block_bio_complete"), |context| {
            let bio = b.tracepoint_pointer(context, 1, "bio");
            b.block(|skip| {
                let entry = b.with_key(b.address(bio), |key| b.lookup(flight.table(b), key));
                b.goto_if(entry.zero(), skip);
                finish(
                    context,
                    b.address(bio),
                    entry,
                    b.field(bio, "bi_status"),
                    skip,
                );
            });
        });
        flight
    }

    fn entry_size(&self) -> u32 {
        FACTS + 8 * self.facts.borrow().len() as u32
    }

    fn table(&self, b: &Builder) -> Operand {
        b.map("bios", MapKind::Hash, 8, self.entry_size(), CAPACITY)
    }

    /// The entry of the bio that `piece` is or was split from, whose address goes in `whole`.
    fn entry_of_piece(
        &self,
        b: &Builder,
        piece: Pointer,
        whole: crate::build::Cell,
        none: Label,
    ) -> Operand {
        let entry = b.var(0);
        b.set(whole, b.address(piece));
        b.block(|found| {
            for _ in 0..=SPLIT_DEPTH {
                b.assign(
                    entry,
                    b.with_key(b.get(whole), |key| b.lookup(self.table(b), key)),
                );
                b.goto_if(b.read(entry).nonzero(), found);
                // A piece is chained to the rest of its bio, which is on the same device. So can
                // be a bio of another driver's, but then the device differs.
                let parent =
                    b.pointer(b.field(b.pointer(b.get(whole), "bio"), "bi_private"), "bio");
                b.goto_if(
                    b.field(parent, "bi_bdev")
                        .differs(b.field(piece, "bi_bdev")),
                    none,
                );
                b.set(whole, b.address(parent));
            }
            b.goto(none);
        });
        b.read(entry)
    }

    pub fn remember(&self, b: &Builder, submitted: &Submitted) {
        b.scope(|| {
            let entry = b.temporary(self.entry_size());
            let note = |offset, name: &str| {
                b.store(
                    entry,
                    offset,
                    Width::W64,
                    submitted.fact(b, name).unwrap_or(Operand::Imm(0)),
                )
            };
            note(REMAINING, "bytes");
            note(DEVICE, "device");
            b.store(entry, FINISHED, Width::W64, 0);
            self.facts
                .borrow()
                .iter()
                .zip((FACTS..).step_by(8))
                .for_each(|(name, offset)| note(offset, name));
            let error = b.with_key(b.address(submitted.0), |key| {
                b.update(self.table(b), key, entry)
            });
            b.rarely(error.nonzero(), || b.lose(Loss::Probes));
        });
    }
}

struct Completed<'f> {
    flight: &'f Flight,
    entry: Operand,
    status: Operand,
}

impl Event for Completed<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        ARGUMENTS
            .get(index as usize)
            .and_then(|name| self.fact(b, name))
            .unwrap_or(Operand::Imm(0))
    }

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        let offset = match name {
            "done" => return Some(1.into()),
            "status" => return Some(self.status),
            "device" => DEVICE,
            _ => {
                let mut facts = self.flight.facts.borrow_mut();
                let index = facts
                    .iter()
                    .position(|known| known == name)
                    .unwrap_or_else(|| {
                        facts.push(name.into());
                        facts.len() - 1
                    });
                FACTS + 8 * index as u32
            }
        };
        Some(b.load_stable(self.entry, offset, Width::W64))
    }
}
