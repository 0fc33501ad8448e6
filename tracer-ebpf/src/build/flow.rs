//! Control flow and variables.

use super::Builder;
use crate::ir::{BlockId, Condition, Inst, Operand, Reg, Terminator};

/// A place to jump to, within one function.
#[derive(Clone, Copy, Debug)]
pub struct Label(BlockId);

/// A register that can be assigned again. A loop body can read those of the code around it but
/// not assign them: that takes a [`super::Cell`].
#[derive(Clone, Copy, Debug)]
pub struct Var(Reg);

#[derive(Clone, Copy, Debug)]
pub struct Test {
    pub condition: Condition,
    pub left: Operand,
    pub right: Operand,
}

impl std::ops::Not for Test {
    type Output = Self;

    fn not(self) -> Self {
        use Condition::*;
        let condition = match self.condition {
            Eq => Ne,
            Ne => Eq,
            ULt => UGe,
            ULe => UGt,
            UGt => ULe,
            UGe => ULt,
            SLt => SGe,
            SLe => SGt,
            SGt => SLe,
            SGe => SLt,
        };
        Self { condition, ..self }
    }
}

/// `below` and `above` are unsigned; `less` and `greater` are signed.
impl Operand {
    pub fn test(self, condition: Condition, right: impl Into<Operand>) -> Test {
        Test {
            condition,
            left: self,
            right: right.into(),
        }
    }

    pub fn is(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::Eq, right)
    }

    pub fn differs(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::Ne, right)
    }

    pub fn zero(self) -> Test {
        self.is(0)
    }

    pub fn nonzero(self) -> Test {
        self.differs(0)
    }

    pub fn below(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::ULt, right)
    }

    pub fn above(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::UGt, right)
    }

    pub fn less(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::SLt, right)
    }

    pub fn greater(self, right: impl Into<Operand>) -> Test {
        self.test(Condition::SGt, right)
    }
}

impl Builder<'_> {
    pub fn label(&self) -> Label {
        Label(self.state.borrow_mut().draft().add_block())
    }

    /// Continues at `label`, which the code so far falls into.
    pub fn place(&self, label: Label) {
        self.end_block(Terminator::Jump(label.0), label);
    }

    pub fn goto(&self, label: Label) {
        self.end_block(Terminator::Jump(label.0), self.label());
    }

    pub fn goto_if(&self, test: Test, label: Label) {
        let (
            next,
            Test {
                condition,
                left,
                right,
            },
        ) = (self.label(), !test);
        self.end_block(
            Terminator::Branch {
                condition,
                left,
                right,
                then: next.0,
                otherwise: label.0,
            },
            next,
        );
    }

    /// Returns from a routine.
    pub fn ret(&self, value: impl Into<Operand>) {
        self.end_block(Terminator::Return(value.into()), self.label());
    }

    pub fn return_if(&self, test: Test, value: impl Into<Operand>) {
        self.when(test, || self.ret(value));
    }

    fn end_block(&self, end: Terminator, next: Label) {
        self.state.borrow_mut().draft().end_block(end, next.0);
    }

    /// Runs `body`, which can skip the rest of itself by going to the label.
    pub fn block<T>(&self, body: impl FnOnce(Label) -> T) -> T {
        let end = self.label();
        let result = body(end);
        self.place(end);
        result
    }

    pub fn when(&self, test: Test, body: impl FnOnce()) {
        self.block(|end| {
            self.goto_if(!test, end);
            body();
        });
    }

    /// As [`Self::when`], for what seldom happens.
    pub fn rarely(&self, test: Test, body: impl FnOnce()) {
        self.block(|end| {
            let outer = std::mem::replace(&mut self.state.borrow_mut().draft().cold, true);
            self.goto_if(!test, end);
            body();
            self.state.borrow_mut().draft().cold = outer;
        });
    }

    pub fn either(&self, test: Test, then: impl FnOnce(), otherwise: impl FnOnce()) {
        self.block(|end| {
            self.when(test, || {
                then();
                self.goto(end);
            });
            otherwise();
        });
    }

    /// `test ? then() : otherwise`
    pub fn choose(
        &self,
        test: Test,
        then: impl FnOnce() -> Operand,
        otherwise: impl Into<Operand>,
    ) -> Operand {
        let result = self.var(otherwise);
        self.when(test, || self.assign(result, then()));
        self.read(result)
    }

    pub fn var(&self, initial: impl Into<Operand>) -> Var {
        let var = Var(self.register());
        self.assign(var, initial);
        var
    }

    pub fn assign(&self, var: Var, value: impl Into<Operand>) {
        self.push(Inst::Copy {
            dst: var.0,
            src: value.into(),
        });
    }

    pub fn read(&self, var: Var) -> Operand {
        self.define(|dst| Inst::Copy {
            dst,
            src: Operand::Reg(var.0),
        })
    }
}
