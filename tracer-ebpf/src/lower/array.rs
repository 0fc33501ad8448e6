//! The elements of associative arrays. Each array is a hash that allocates as it grows.
//!
//! With interrupts off, the kernel can allocate only a few dozen elements, and one interrupt can
//! wake thousands of threads. So an array that such a probe assigns also has room in a *spill*
//! hash, whose memory already exists. Nothing looks there until it has been used.

use std::collections::HashSet;

use tracer_common::loss::{Loss, LossKind};
use tracer_lang::hir::{ExprKind, Program, Root, Scope, Stmt, VarId};

use super::{Cause, Definitions, Generator, clause, walk};
use crate::build::Label;
use crate::ir::{MapKind, Operand};

const SPILL_BYTES: u32 = 1 << 20;
/// What the kernel adds to each element.
const ELEMENT_OVERHEAD: u32 = 64;
/// Each use of an array that can spill takes more code, which a large script cannot spare.
const MOST_USES: usize = 96;
pub(super) const NO_MEMORY: &str =
    "new keys came faster than the kernel could find memory for them";

#[derive(Clone, Copy)]
pub(super) struct Element {
    pub array: VarId,
    /// A pointer.
    pub key: Operand,
}

/// The arrays that can spill.
pub(super) fn spilling(program: &Program, definitions: &dyn Definitions) -> Vec<VarId> {
    let (mut uses, mut assigned) = (Vec::new(), HashSet::new());
    for clause in clause::live(program) {
        let can_interrupt = |&probe| {
            matches!(
                definitions.cause(probe),
                Cause::Other | Cause::Sample | Cause::Tick
            )
        };
        let can_interrupt = clause.probes.iter().any(can_interrupt);
        walk::expressions(clause, &mut |expr| {
            if let Some(Root::Variable { id, keys }) = walk::place_of(expr).map(|place| &place.root)
                && !keys.is_empty()
            {
                uses.push(*id);
                assigned.extend(
                    (can_interrupt && !matches!(expr.kind, ExprKind::Load(_))).then_some(*id),
                );
            }
        });
    }
    // A loop over an array would not come to the elements that had spilled.
    for clause in clause::live(program) {
        walk::statements(&clause.body, false, &mut |statement, _| {
            if let Stmt::Each { array, .. } = statement {
                assigned.remove(array);
            }
        });
    }
    uses.retain(|id| assigned.contains(id));
    let mut arrays = Vec::from_iter(assigned.into_iter().filter(|_| uses.len() <= MOST_USES));
    arrays.sort_unstable_by_key(|id| id.0);
    arrays
}

impl Generator<'_> {
    pub(super) fn array_map(&self, array: VarId) -> Operand {
        let (slot, program) = (self.layout.slot(array), self.program);
        let entries = program.variables[array.0 as usize].most_keys(&program.options);
        (self.b).map(
            &format!("array_{}", array.0),
            MapKind::Hash,
            slot.keys.size,
            slot.size,
            entries,
        )
    }

    /// A pointer to a word that is 0 until the array has spilled, if it can.
    fn spill_flag(&self, array: VarId) -> Option<Operand> {
        let position = self.spilling.iter().position(|&it| it == array)?;
        let flags = self.b.section("spilled", 8 * self.spilling.len() as u32);
        Some(self.b.add(flags, 8 * position))
    }

    /// Runs `body` with the spill hash and the element's key there. All arrays share that hash,
    /// since a program may use only so many maps.
    fn in_spill(&self, Element { array, key }: Element, body: impl FnOnce(Operand, Operand)) {
        let (b, slots) = (self.b, || {
            self.spilling.iter().map(|&id| self.layout.slot(id))
        });
        let key_size = 8 + slots()
            .map(|it| it.keys.size)
            .max()
            .unwrap_or(0)
            .next_multiple_of(8);
        let size = slots().map(|it| it.size).max().unwrap_or(0);
        let entries = (SPILL_BYTES / (key_size + size + ELEMENT_OVERHEAD)).max(1);
        let map = b.map(
            "array_spill",
            MapKind::PreallocatedHash,
            key_size,
            size,
            entries,
        );
        b.scope(|| {
            let shared = b.scratch(key_size);
            b.zero(shared, key_size);
            b.store_word(shared, 0, array.0);
            b.copy(b.add(shared, 8), key, self.layout.slot(array).keys.size);
            body(map, shared);
        });
    }

    fn if_spilled(&self, element: Element, body: impl FnOnce(Operand, Operand)) {
        if let Some(flag) = self.spill_flag(element.array) {
            self.b.rarely(self.b.load_word(flag, 0).nonzero(), || {
                self.in_spill(element, body)
            });
        }
    }

    /// A pointer to its value, or 0.
    pub(super) fn find_element(&self, element: Element) -> Operand {
        let b = self.b;
        let value = b.var(b.lookup(self.array_map(element.array), element.key));
        b.when(b.read(value).zero(), || {
            self.if_spilled(element, |map, key| b.assign(value, b.lookup(map, key)));
        });
        b.read(value)
    }

    pub(super) fn delete_element(&self, element: Element) {
        self.b.delete(self.array_map(element.array), element.key);
        self.if_spilled(element, |map, key| self.b.delete(map, key));
    }

    /// A pointer to its value, which is zeroed if new. If there is no room, counts that and goes to `full`.
    pub(super) fn make_element(&self, element: Element, full: Label) -> Operand {
        let (b, Element { array, key }) = (self.b, element);
        let [no_room, no_memory] = self.losses_of(array);
        b.tally(&no_room);
        let value = b.var(self.find_element(element));
        b.block(|made| {
            b.rarely(b.read(value).zero(), || {
                let map = self.array_map(array);
                let error = b.insert(map, key, b.zeros(self.layout.slot(array).size));
                b.assign(value, b.lookup(map, key));
                b.goto_if(b.read(value).nonzero(), made);
                b.when(b.was_full(error), || {
                    b.lose(&no_room);
                    b.goto(full);
                });
                if let Some(flag) = self.spill_flag(array) {
                    b.store_word(flag, 0, 1);
                    let largest = self
                        .spilling
                        .iter()
                        .map(|&id| self.layout.slot(id).size)
                        .max();
                    self.in_spill(element, |map, key| {
                        b.insert(map, key, b.zeros(largest.unwrap_or(0)));
                        b.assign(value, b.lookup(map, key));
                    });
                    b.goto_if(b.read(value).nonzero(), made);
                }
                b.lose(&no_memory);
                b.goto(full);
            });
        });
        b.read(value)
    }

    fn losses_of(&self, array: VarId) -> [Loss; 2] {
        let variable = &self.program.variables[array.0 as usize];
        let scope = if variable.scope == Scope::Thread {
            "self->"
        } else {
            ""
        };
        let things = format!("assignment[s] to the array `{scope}{}`", variable.name);
        let (name, keys) = (&variable.name, variable.most_keys(&self.program.options));
        let limit = match keys == variable.room {
            true => format!("`#pragma D keys {scope}{name}`"),
            false => "-x dynvarkeys".into(),
        };
        let no_room = format!(
            "dropped: there was no room for a new key; raise {limit}, which is {keys}, \
             or free elements by assigning 0"
        );
        let no_memory = format!("dropped: {NO_MEMORY}");
        [no_room, no_memory].map(|fate| Loss::worded(LossKind::Variables, &things, fate))
    }
}
