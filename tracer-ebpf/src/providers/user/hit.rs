//! What a program knows about the breakpoint that it runs for.

use std::cell::RefCell;

use tracer_common::breakpoint::{Breakpoint, Field, OperandPart, Registers};
use tracer_common::loss::{Loss, LossKind};

use crate::Error;
use crate::build::{Builder, Var};
use crate::ir::{Operand, Width, helpers};
use crate::lower::{Event, LateProbe};
use crate::read::calls::Sites;

const UNREADABLE: Loss = Loss::new(
    LossKind::Probes,
    "argument[s] of probes in a process",
    "read as 0: [its|their] page was not in memory",
);

/// Where a breakpoint's fields are.
#[derive(Clone, Copy)]
pub enum Source<'s> {
    /// In the program's own tables.
    Fixed(&'s Sites<'s, Breakpoint>),
    /// In an element of a map, in the order in which they are first asked for.
    Late(Operand, &'s RefCell<Vec<Field>>),
}

#[derive(Clone, Copy)]
pub struct Hit<'h> {
    pub source: Source<'h>,
    pub registers: &'h Registers,
    pub context: Operand,
    pub late: Option<LateProbe>,
}

pub fn registers(b: &Builder) -> Registers {
    b.kernel.offsets("pt_regs")
}

impl Hit<'_> {
    /// A constant, if every breakpoint has the same.
    pub fn get(&self, b: &Builder, field: Field) -> Operand {
        match self.source {
            Source::Fixed(sites) => sites.wide_property(b, |it| field.of(it, self.registers)),
            Source::Late(element, fields) => {
                let mut fields = fields.borrow_mut();
                let position = fields
                    .iter()
                    .position(|&it| it == field)
                    .unwrap_or_else(|| {
                        fields.push(field);
                        fields.len() - 1
                    });
                b.load_stable(element, 8 * position as u32, Width::W64)
            }
        }
    }

    /// Whether the field is 0 for every breakpoint.
    pub fn never(&self, b: &Builder, field: Field) -> bool {
        matches!(self.get(b, field), Operand::Imm(0))
    }

    fn register(&self, b: &Builder, field: Field) -> Operand {
        match self.get(b, field) {
            Operand::Imm(0) => 0.into(),
            Operand::Imm(number) => b.load_stable(self.context, number as u32 - 1, Width::W64),
            number => {
                let saved = b.add(b.scalar(self.context), b.sub(number, 1));
                b.choose(number.nonzero(), || b.peek(saved, 0, Width::W64), 0)
            }
        }
    }

    /// The value of an operand. `failed` becomes nonzero if it cannot be read.
    pub fn operand(&self, b: &Builder, index: u8, failed: Var) -> Operand {
        use OperandPart::*;
        let get = |part| self.get(b, Field::Operand(index, part));
        let register = |part| self.register(b, Field::Operand(index, part));
        let sum = b.add(
            b.add(register(Base), b.mul(register(Index), get(Scale))),
            get(Displacement),
        );
        b.assign(failed, get(Unreadable));
        let read = || {
            b.with_key(0, |word| {
                b.assign(
                    failed,
                    b.call(
                        helpers::PROBE_READ_USER,
                        &[word, b.bound(get(Bytes), 8), sum],
                    ),
                );
                b.load(word, 0, Width::W64)
            })
        };
        let value = b.lshr(b.choose(get(InMemory).nonzero(), read, sum), get(Shift));
        let spare = b.sub(64, b.shl(get(Bytes), 3));
        let raised = b.shl(value, spare);
        b.blend(
            b.sub(0, get(Signed)),
            b.ashr(raised, spare),
            b.lshr(raised, spare),
        )
    }

    /// Where the return address is, or was.
    pub fn frame(&self, b: &Builder) -> Operand {
        let popped = b.mul(self.get(b, Field::IsAfterReturn), b.arch().calls.pushed);
        b.sub(
            b.saved_register(self.context, b.arch().stack_pointer),
            popped,
        )
    }
}

impl Event for Hit<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        let (index, failed) = (index as u8, b.var(0));
        if let Operand::Imm(1) = self.get(b, Field::Operand(index, OperandPart::Unreadable)) {
            b.fail(Error::new(format!(
                "`arg{index}` of this probe cannot be read: it is in a vector register, \
                 or in a variable whose symbol has been stripped"
            )));
        }
        let value = self.operand(b, index, failed);
        let can_fail =
            [OperandPart::InMemory, OperandPart::Unreadable].map(|it| Field::Operand(index, it));
        if !can_fail.iter().all(|&field| self.never(b, field)) {
            b.tally(&UNREADABLE);
            b.rarely(b.read(failed).nonzero(), || b.lose(&UNREADABLE));
        }
        value
    }

    fn lacks_argument(&self, b: &Builder, index: u32) -> Option<Operand> {
        (index == 1 && !self.never(b, Field::IsJump)).then(|| self.get(b, Field::IsJump))
    }

    fn call_frame(&self, b: &Builder) -> Option<Operand> {
        Some(self.frame(b))
    }

    fn late(&self) -> Option<LateProbe> {
        self.late
    }
}
