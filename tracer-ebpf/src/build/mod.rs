//! The IR builder. Code generators call a [`Builder`] as if they were running the code themselves:
//! `b.add(x, 1)` emits an addition and returns the operand that will hold the sum.
//!
//! Its methods take `&self`, so that calls nest like the expressions that they build. Throughout
//! the crate, a function *yields* the value that its generated code computes when the probe fires.

mod arithmetic;
mod flow;
mod function;
mod losses;
mod memory;
mod routine;
mod scratch;
mod storage;
mod text;

use std::cell::RefCell;
use std::collections::HashMap;

pub use flow::{Label, Test, Var};
pub use routine::Loop;
pub use scratch::{Area, Cell, Exclusion};
pub use storage::Late;
pub use text::{Str, Text};

use crate::Error;
use crate::ir::{Callee, FuncId, Function, Helper, Inst, Linkage, Module, Operand, Program, Reg};
use crate::kernel::Kernel;
use function::Draft;

pub struct Builder<'k> {
    pub kernel: &'k Kernel,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    module: Module,
    storage: storage::Storage,
    scratch: scratch::Plan,
    ledger: losses::Ledger,
    /// The functions of the program being built. One still in `drafts` is `None`.
    functions: Vec<Option<Function>>,
    routines: HashMap<String, FuncId>,
    /// Innermost last: a routine or loop body is built in the midst of its first caller.
    drafts: Vec<Draft>,
    /// Registers are numbered across all functions until each is finished.
    registers: u32,
    /// Whether stable loads and calls are made afresh at each use.
    unshared: bool,
    error: Option<Error>,
}

impl State {
    fn draft(&mut self) -> &mut Draft {
        self.drafts
            .last_mut()
            .expect("code is built inside a program")
    }
}

impl<'k> Builder<'k> {
    pub fn new(kernel: &'k Kernel) -> Self {
        Self {
            kernel,
            state: RefCell::default(),
        }
    }

    /// Adds a program. `body` is given the context, and the program returns 0 after it.
    pub fn program(
        &self,
        name: &str,
        section: &str,
        exclusion: Exclusion,
        body: impl FnOnce(Operand),
    ) {
        self.state.borrow_mut().ledger.begin_program(exclusion);
        self.function(name, Linkage::Entry, |[context]| {
            self.with_program_scratch(exclusion, || body(context));
            Operand::Imm(0)
        });
        let state = &mut *self.state.borrow_mut();
        state.routines.clear();
        state.module.programs.push(Program {
            name: name.into(),
            section: section.into(),
            is_preemptible: exclusion == Exclusion::None,
            functions: state.functions.drain(..).flatten().collect(),
        });
    }

    /// Notes that the code cannot be built. Building goes on, so that callers need not check.
    pub fn fail(&self, error: Error) {
        self.state.borrow_mut().error.get_or_insert(error);
    }

    pub fn finish(self) -> Result<Module, Error> {
        self.finish_scratch();
        let state = self.state.into_inner();
        state.error.map_or(Ok(state.module), Err)
    }

    pub fn call(&self, helper: Helper, arguments: &[Operand]) -> Operand {
        self.invoke(Callee::Helper(helper), arguments, false)
    }

    /// Calls a helper whose result does not change during a firing.
    pub fn call_stable(&self, helper: Helper, arguments: &[Operand]) -> Operand {
        self.invoke(Callee::Helper(helper), arguments, true)
    }

    pub fn invoke(&self, callee: Callee, arguments: &[Operand], stable: bool) -> Operand {
        let stable = stable && self.shares();
        self.define(|dst| Inst::Call {
            dst: Some(dst),
            callee,
            arguments: arguments.to_vec(),
            stable,
        })
    }

    /// Builds `body` with stable values recomputed at each use, and not kept in registers.
    pub fn unshared<T>(&self, body: impl FnOnce() -> T) -> T {
        let outer = std::mem::replace(&mut self.state.borrow_mut().unshared, true);
        let result = body();
        self.state.borrow_mut().unshared = outer;
        result
    }

    fn shares(&self) -> bool {
        !self.state.borrow().unshared
    }

    fn register(&self) -> Reg {
        let mut state = self.state.borrow_mut();
        state.registers += 1;
        Reg(state.registers - 1)
    }

    fn push(&self, inst: Inst) {
        self.state.borrow_mut().draft().push(inst);
    }

    fn define(&self, inst: impl FnOnce(Reg) -> Inst) -> Operand {
        let dst = self.register();
        self.push(inst(dst));
        Operand::Reg(dst)
    }
}

macro_rules! immediates {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Operand {
            fn from(value: $ty) -> Self {
                Self::Imm(value as i64)
            }
        }
    )*};
}

immediates!(u8, i32, u32, i64, u64, usize);
