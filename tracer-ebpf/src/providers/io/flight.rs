//! The table of I/O in flight. By the time that an I/O ends the kernel has used up its size and
//! sector, and another thread is running, so the start notes what will be wanted.
//!
//! An entry goes in a slot that its address picks, which takes no lock and no allocation. Only if
//! another I/O has that slot does it go in a hash.

use std::cell::RefCell;

use tracer_common::state::Loss;

use super::Facts;
use crate::build::{Builder, Label, Late};
use crate::ir::{AtomicOp, MapKind, Operand, Width};

const TABLE: &str = "io_in_flight";
const CAPACITY: u32 = 1 << 17;
/// An entry's words: the bytes not yet completed, whether it has ended, its error number, and
/// then the facts.
pub const REMAINING: u32 = 0;
const ENDED: u32 = 8;
pub const ERROR: u32 = 16;
const FACTS: u32 = 24;
/// More than the D library has names for.
const MOST_FACTS: u32 = 32;
const SLOT_BITS: u32 = 12;
/// A slot is the handle of its I/O or 0, and then an entry, in whole cache lines.
const SLOT_SIZE: u32 = (8 + FACTS + 8 * MOST_FACTS).next_multiple_of(64);

pub struct Flight<'b> {
    b: &'b Builder<'b>,
    facts: RefCell<Vec<String>>,
    pub entry_size: Late,
}

impl<'b> Flight<'b> {
    pub fn new(b: &'b Builder<'b>) -> Self {
        Self {
            b,
            facts: RefCell::default(),
            entry_size: b.late(),
        }
    }

    /// Of the facts asked for so far.
    pub fn size(&self) -> u32 {
        FACTS + 8 * self.facts.borrow().len() as u32
    }

    pub fn finish(&self) {
        self.b.resolve(self.entry_size, self.size());
        if self.b.has_map(TABLE) {
            self.table();
        }
    }

    fn table(&self) -> Operand {
        self.b.map(TABLE, MapKind::Hash, 8, self.size(), CAPACITY)
    }

    fn slot(&self, handle: Operand) -> Operand {
        self.slot_at(self.b.scatter(handle, SLOT_BITS))
    }

    fn slot_at(&self, index: Operand) -> Operand {
        let b = self.b;
        let slots = b.section("io_slots", SLOT_SIZE << SLOT_BITS);
        b.add(slots, b.mul(index, SLOT_SIZE))
    }

    /// Where a fact is in an entry. From now on the start notes it.
    pub fn offset(&self, name: &str) -> u32 {
        let mut facts = self.facts.borrow_mut();
        let index = facts
            .iter()
            .position(|known| known == name)
            .unwrap_or_else(|| {
                facts.push(name.into());
                facts.len() - 1
            });
        FACTS + 8 * index as u32
    }

    pub fn wants(&self, name: &str) -> bool {
        self.facts.borrow().iter().any(|known| known == name)
    }

    pub fn add(&self, io: &dyn Facts) {
        let b = self.b;
        b.scope(|| {
            let handle = io.or_zero("handle");
            let (slot, spare) = (self.slot(handle), b.scratch(FACTS + 8 * MOST_FACTS));
            let claim = AtomicOp::CompareExchange(0.into());
            let holder = b.atomic(claim, slot, 0, Width::W64, handle);
            let (place, collides) = (b.var(b.add(slot, 8)), b.var(0));
            b.rarely(holder.nonzero(), || {
                b.either(
                    holder.is(handle),
                    // An earlier I/O at this address ended, and the kernel did not say.
                    || b.lose(Loss::Probes),
                    || {
                        b.assign(place, spare);
                        b.assign(collides, 1);
                    },
                );
            });
            let entry = b.read(place);
            b.zero(entry, FACTS);
            b.store_word(entry, REMAINING, io.or_zero("bytes"));
            // Working out one fact can ask for another, so the list can grow as we go.
            for (index, offset) in (FACTS..).step_by(8).enumerate() {
                let Some(name) = self.facts.borrow().get(index).cloned() else {
                    break;
                };
                let value = match name.as_str() {
                    "start_time" => b.now(),
                    "submitter" => b.address(b.current_task()),
                    name => io.or_zero(name),
                };
                b.store_word(entry, offset, value);
            }
            b.rarely(b.read(collides).nonzero(), || {
                b.with_key(handle, |key| {
                    // Either the table is full, or it has such an earlier I/O.
                    b.when(b.insert(self.table(), key, entry).nonzero(), || {
                        b.lose(Loss::Probes);
                        b.update(self.table(), key, entry);
                    })
                });
            });
        });
    }

    /// The entry, or 0.
    pub fn find(&self, handle: Operand) -> Operand {
        let (b, slot) = (self.b, self.slot(handle));
        let entry = b.var(b.add(slot, 8));
        b.block(|found| {
            b.when(handle.nonzero(), || {
                b.goto_if(b.load_word(slot, 0).is(handle), found)
            });
            b.assign(entry, b.with_key(handle, |key| b.lookup(self.table(), key)));
        });
        b.read(entry)
    }

    /// Runs `last` and removes the entry; or goes to `ended` if another CPU is doing so.
    pub fn end(&self, handle: Operand, entry: Operand, ended: Label, last: impl FnOnce()) {
        let b = self.b;
        b.goto_if(
            b.atomic(AtomicOp::Exchange, entry, ENDED, Width::W64, 1)
                .nonzero(),
            ended,
        );
        last();
        let slot = self.slot(handle);
        b.either(
            b.load_word(slot, 0).is(handle),
            || b.store_word(slot, 0, 0),
            || b.with_key(handle, |key| b.delete(self.table(), key)),
        );
    }

    /// Removes the entry, if there is one, of an I/O that is known to be over, and counts its end
    /// as lost.
    pub fn write_off(&self, handle: Operand) {
        let b = self.b;
        b.block(|gone| {
            let entry = self.find(handle);
            b.goto_if(entry.zero(), gone);
            self.end(handle, entry, gone, || b.lose(Loss::Probes));
        });
    }

    /// Runs `visit` with the handle of each entry.
    pub fn each(&self, visit: impl Fn(Operand)) {
        let b = self.b;
        b.repeat(1 << SLOT_BITS, |turn| {
            let slot = self.slot_at(b.bound(turn.index, (1 << SLOT_BITS) - 1));
            let handle = b.load_word(slot, 0);
            b.when(handle.nonzero(), || visit(handle));
        });
        b.each_key(self.table(), |key| visit(b.load_word(key, 0)));
    }

    /// The facts in an entry. `extra` has those that only its end knows.
    pub fn noted<'n>(
        &'n self,
        entry: Operand,
        extra: &'n dyn Fn(&str) -> Option<Operand>,
    ) -> impl Facts + 'n {
        Noted {
            flight: self,
            entry,
            extra,
        }
    }
}

struct Noted<'n> {
    flight: &'n Flight<'n>,
    entry: Operand,
    extra: &'n dyn Fn(&str) -> Option<Operand>,
}

impl Facts for Noted<'_> {
    fn get(&self, name: &str) -> Option<Operand> {
        let Self {
            flight,
            entry,
            extra,
        } = *self;
        extra(name).or_else(|| match name {
            "error" => Some(flight.b.load_word(entry, ERROR)),
            "errno" | "done" | "issue_time" | "short" => None,
            _ if flight.size() >= FACTS + 8 * MOST_FACTS && !flight.wants(name) => None,
            _ => Some(flight.b.load_word(entry, flight.offset(name))),
        })
    }
}
