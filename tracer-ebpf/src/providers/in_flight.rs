//! A table of operations in flight, for any provider that pairs a start with an end. By the end,
//! the kernel has often overwritten what a script wants to know, and another thread is running. So
//! the start saves the *facts* that the end will ask for.
//!
//! Build the programs that read facts first, then those that call [`InFlight::add`], and then call
//! [`InFlight::finish`]. That way only the facts that the script uses are saved.
//!
//! An operation's *handle* is any nonzero number that is the same at both ends, such as an address.
//! Its entry goes in a slot that the handle picks, which takes no lock and no allocation. Only if
//! another operation has that slot does it go in a hash.

use std::cell::RefCell;

use tracer_common::state::Loss;

use super::Named;
use crate::build::{Builder, Label, Late};
use crate::ir::{MapKind, Operand};

const CAPACITY: u32 = 1 << 17;
/// An entry's words: how much of the operation has yet to complete, whether it has ended, its
/// error number, and then the facts.
pub const REMAINING: u32 = 0;
const ENDED: u32 = 8;
pub const ERROR: u32 = 16;
const FACTS: u32 = 24;
const MOST_FACTS: u32 = 32;
const SLOT_BITS: u32 = 12;
/// A slot is the handle of its operation or 0, and then an entry, in whole cache lines.
const SLOT_SIZE: u32 = (8 + FACTS + 8 * MOST_FACTS).next_multiple_of(64);

pub struct InFlight<'b, Fact> {
    b: &'b Builder<'b>,
    /// The names of its hash and of its slots.
    table: String,
    slots: String,
    facts: RefCell<Vec<Fact>>,
    pub entry_size: Late,
}

impl<'b, Fact: Named> InFlight<'b, Fact> {
    /// `name` tells its maps from those of other tables.
    pub fn new(b: &'b Builder<'b>, name: &str) -> Self {
        const { assert!(Fact::ALL.len() <= MOST_FACTS as usize) };
        Self {
            b,
            table: format!("{name}_in_flight"),
            slots: format!("{name}_slots"),
            facts: RefCell::default(),
            entry_size: b.late(),
        }
    }

    /// An entry's bytes, with the facts asked for so far.
    pub fn size(&self) -> u32 {
        FACTS + 8 * self.facts.borrow().len() as u32
    }

    pub fn finish(&self) {
        self.b.resolve(self.entry_size, self.size());
        if self.b.has_map(&self.table) {
            self.table();
        }
    }

    fn table(&self) -> Operand {
        self.b
            .map(&self.table, MapKind::Hash, 8, self.size(), CAPACITY)
    }

    fn slot(&self, handle: Operand) -> Operand {
        self.slot_at(self.b.scatter(handle, SLOT_BITS))
    }

    fn slot_at(&self, index: Operand) -> Operand {
        let b = self.b;
        let slots = b.section(&self.slots, SLOT_SIZE << SLOT_BITS);
        b.add(slots, b.mul(index, SLOT_SIZE))
    }

    /// Reads a fact from an entry, or from a copy of one. From now on the start saves that fact.
    pub fn load(&self, entry: Operand, fact: Fact) -> Operand {
        let mut facts = self.facts.borrow_mut();
        let index = facts.iter().position(|&it| it == fact).unwrap_or_else(|| {
            facts.push(fact);
            facts.len() - 1
        });
        self.b.load_word(entry, FACTS + 8 * index as u32)
    }

    /// Makes the entry of an operation that starts. `value` builds the code for a fact.
    pub fn add(&self, handle: Operand, remaining: Operand, value: impl Fn(Fact) -> Operand) {
        let b = self.b;
        b.scope(|| {
            let (slot, spare) = (self.slot(handle), b.scratch(FACTS + 8 * MOST_FACTS));
            let holder = b.compare_exchange(slot, 0, 0.into(), handle);
            let (place, collides) = (b.var(b.add(slot, 8)), b.var(0));
            b.rarely(holder.nonzero(), || {
                b.either(
                    holder.is(handle),
                    // An earlier operation with this handle ended, and the kernel did not say.
                    || b.lose(Loss::Probes),
                    || {
                        b.assign(place, spare);
                        b.assign(collides, 1);
                    },
                );
            });
            let entry = b.read(place);
            b.zero(entry, FACTS);
            b.store_word(entry, REMAINING, remaining);
            // Working out one fact can ask for another, so the list can grow as we go.
            for (index, offset) in (FACTS..).step_by(8).enumerate() {
                let Some(fact) = self.facts.borrow().get(index).copied() else {
                    break;
                };
                b.store_word(entry, offset, value(fact));
            }
            b.rarely(b.read(collides).nonzero(), || {
                b.with_key(handle, |key| {
                    // Either the table is full, or it has such an earlier operation.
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
        b.goto_if(b.exchange(entry, ENDED, 1).nonzero(), ended);
        last();
        let slot = self.slot(handle);
        b.either(
            b.load_word(slot, 0).is(handle),
            || b.store_word(slot, 0, 0),
            || b.with_key(handle, |key| b.delete(self.table(), key)),
        );
    }

    /// Removes the entry, if there is one, of an operation that is known to be over, and counts its
    /// end as lost.
    pub fn remove_unreported(&self, handle: Operand) {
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
}
