//! Speculative tracing. The consumer buffers a speculation's records until `commit` or `discard`;
//! the code here only allocates and frees speculation IDs.

use tracer_common::action::Action;
use tracer_common::loss::{Loss, LossKind};
use tracer_common::record::header;
use tracer_common::state::Fault;
use tracer_lang::hir::Expr;

use super::Lowerer;
use super::record::OpenRecord;
use crate::ir::{Operand, Width};

const ALL_IN_USE: Loss = Loss::new(
    LossKind::Speculations,
    "speculation[s]",
    "dropped: every buffer was in use; raise -x nspec",
);

impl Lowerer<'_> {
    /// The word that is 1 while a speculation is in use. That of number 0 never is.
    fn speculation_flag(&self, id: Operand) -> Operand {
        let (b, count) = (self.b, self.generator.program.options.nspec);
        let flags = b.section("speculations", 8 * (count + 1));
        b.add(flags, b.shl(b.bound(id, count), 3))
    }

    /// The number of a speculation that was free, or 0.
    pub fn begin_speculation(&self) -> Operand {
        let b = self.b;
        b.routine("speculation", [], |[]| {
            let found = b.cell(0);
            b.repeat(self.generator.program.options.nspec, |turn| {
                let id = b.add(turn.index, 1);
                let in_use = b.exchange(self.speculation_flag(id), 0, 1);
                b.goto_if(in_use.nonzero(), turn.next);
                b.set(found, id);
                b.goto(turn.stop);
            });
            b.tally(&ALL_IN_USE);
            b.when(b.get(found).zero(), || b.lose(&ALL_IN_USE));
            b.get(found)
        })
    }

    pub(super) fn check_speculation(&mut self, id: Operand) {
        let count = self.generator.program.options.nspec;
        self.fault_if(id.above(count), Fault::IllegalOperation, id);
    }

    pub(super) fn speculate(&mut self, expr: &Expr) {
        let (b, id) = (self.b, self.number(expr));
        let id = self.for_test(id);
        b.goto_if(id.above(self.generator.program.options.nspec), self.abandon);
        let in_use = b.load_word(self.speculation_flag(id), 0);
        b.goto_if(in_use.zero(), self.abandon);
        if let Some(record) = self.record {
            b.store(record.at, header::SPECULATION, Width::W32, id);
        }
    }

    /// Frees the speculations that a record commits or discards. The record must be in the ring
    /// first, ahead of any from the next user of the number.
    pub(super) fn end_speculations(&self, record: OpenRecord) {
        let b = self.b;
        for layout in &record.plan.layout.actions {
            if matches!(layout.action, Action::Commit | Action::Discard) {
                let ran = layout
                    .guard
                    .map_or(1.into(), |guard| b.load(record.at, guard, Width::W8));
                let id = b.load(record.at, layout.fields[0].offset, Width::W32);
                b.when(ran.nonzero(), || {
                    b.store_word(self.speculation_flag(id), 0, 0)
                });
            }
        }
    }
}
