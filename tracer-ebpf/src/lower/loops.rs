//! Loops. Each turn is a callback, so all that it changes is in memory, and it cannot jump out.

use tracer_common::probe::ProbeId;
use tracer_common::state::Fault;
use tracer_common::value::Repr;
use tracer_lang::hir::{Expr, Stmt, TempId, VarId};

use super::expr::Held;
use super::{Lowerer, Value, walk};
use crate::build::{Cell, Label, Text};
use crate::ir::{Operand, Width};

/// One less than the kernel lets a loop take.
const MOST_TURNS: u32 = (1 << 23) - 1;

/// Where `continue` and `break` go.
#[derive(Clone, Copy)]
pub(super) struct Exits {
    pub next: Label,
    pub out: Label,
}

impl<'l> Lowerer<'l> {
    /// BEGIN and END hold up no other thread, so they may also go through whole arrays.
    fn most_turns(&self) -> u32 {
        let options = &self.generator.program.options;
        let arrays = match self.firing.probes {
            [ProbeId::BEGIN | ProbeId::END] => self.complexity.arrays_walked(),
            _ => 0,
        };
        let sizes = (self.generator.program.variables.iter()).map(|it| it.most_keys(options));
        let elements = sizes.max().unwrap_or(0).saturating_mul(arrays);
        elements.saturating_add(options.loopturns).min(MOST_TURNS)
    }

    pub(super) fn repeat(&mut self, condition: Option<&Expr>, body: &'l [Stmt], step: &'l [Stmt]) {
        let b = self.b;
        self.in_loop(|this, is_abandoned| {
            b.repeat(this.most_turns() + 1, |turn| {
                this.turn(
                    [turn.next, turn.stop],
                    is_abandoned,
                    condition,
                    [body, step],
                )
            });
        });
    }

    pub(super) fn each(&mut self, array: VarId, keys: &[TempId], body: &'l [Stmt]) {
        let (b, generator) = (self.b, self.generator);
        self.in_loop(|this, is_abandoned| {
            b.each_key(generator.array_map(array), |key, exits| {
                for (&temp, &(offset, repr)) in
                    keys.iter().zip(&generator.layout.slot(array).keys.parts)
                {
                    let value = this.part_of_key(b.add(key, offset), repr);
                    this.temps.insert(temp, Held::Value(value));
                }
                this.turn(exits, is_abandoned, None, [body, &[]]);
            });
        });
    }

    fn part_of_key(&self, at: Operand, repr: Repr) -> Value {
        let b = self.b;
        match repr {
            Repr::String { capacity: size } => Text::Memory { at, size }.into(),
            Repr::Bytes { .. } => Value::Bytes(at),
            Repr::Int(ty) => b.narrow(b.load(at, 0, Width::within(ty.bytes)), ty).into(),
            _ => b.load_word(at, 0).into(),
        }
    }

    /// `build` gets a cell to set if the clause is abandoned within the loop.
    fn in_loop(&mut self, build: impl FnOnce(&mut Self, Cell)) {
        let (b, outer) = (self.b, (self.abandon, self.exits));
        let is_abandoned = b.cell(0);
        build(self, is_abandoned);
        (self.abandon, self.exits) = outer;
        b.goto_if(b.get(is_abandoned).nonzero(), self.abandon);
    }

    fn turn(
        &mut self,
        [again, out]: [Label; 2],
        is_abandoned: Cell,
        condition: Option<&Expr>,
        [body, step]: [&'l [Stmt]; 2],
    ) {
        let (b, span, limit) = (self.b, self.span, self.most_turns());
        b.block(|abandon| {
            self.abandon = abandon;
            if let Some(condition) = condition {
                b.scope(|| self.branch(condition, false, out));
            }
            if let Some(turns) = self.locals.turns {
                let taken = b.load_word(b.start_of(turns), 0);
                b.store_word(b.start_of(turns), 0, b.add(taken, 1));
                self.span = span;
                self.fault_if(!b.forget(taken).below(limit), Fault::TooManyTurns, limit);
            }
            b.block(|next| {
                self.exits = Some(Exits { next, out });
                self.statements(body);
            });
            self.statements(step);
            if walk::records(body) || walk::records(step) {
                self.submit_and_reopen_record();
            }
            b.goto(again);
        });
        b.set(is_abandoned, 1);
        b.goto(out);
    }
}
