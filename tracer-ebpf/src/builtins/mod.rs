//! D's built-in variables and subroutines. Each is one [`Builtin`]: its declaration, from which
//! the front end checks its uses, and the code for it.
//!
//! Names that start with `__` are for the D libraries, and are no part of the language.

pub mod debug;
mod destructive;
mod files;
mod memory;
mod net;
mod probe;
mod process;
mod registers;
mod sched;
mod stack;
mod strings;
mod thread;

use std::collections::HashMap;
use std::sync::LazyLock;

use tracer_common::probe::Part;

use crate::lower::{Lowerer, Value};

const GROUPS: &[&[Builtin]] = &[
    files::ALL,
    debug::ALL,
    destructive::ALL,
    process::ALL,
    registers::ALL,
    sched::ALL,
    stack::ALL,
    memory::ALL,
    net::ALL,
    probe::ALL,
    strings::ALL,
    thread::ALL,
];

/// Builds the code, given the arguments.
type Emit = fn(&mut Lowerer, &[Value]) -> Value;

#[derive(Clone, Copy)]
pub struct Builtin {
    /// See [`tracer_lang::env::Builtin::signature`].
    pub signature: &'static str,
    pub emit: Emit,
    /// For a string, the most bytes that it can take, if that is less than `strsize`.
    pub text_size: u32,
    /// The part of the probe's name that it is.
    pub probe_part: Option<Part>,
    /// Whether it allocates memory, or writes to what was allocated.
    pub uses_arena: bool,
    pub destructive: bool,
}

impl Builtin {
    const fn new(signature: &'static str, emit: Emit) -> Self {
        Self {
            signature,
            emit,
            text_size: u32::MAX,
            probe_part: None,
            uses_arena: false,
            destructive: false,
        }
    }

    const fn at_most(self, text_size: u32) -> Self {
        Self { text_size, ..self }
    }

    const fn with_arena(self) -> Self {
        Self {
            uses_arena: true,
            ..self
        }
    }

    pub fn name(&self) -> &'static str {
        let declarator = self.signature.split('(').next().unwrap_or_default();
        declarator.rsplit([' ', '*']).next().unwrap_or_default()
    }
}

pub fn all() -> impl Iterator<Item = &'static Builtin> {
    GROUPS.iter().copied().flatten()
}

pub fn find(name: &str) -> Option<&'static Builtin> {
    static BY_NAME: LazyLock<HashMap<&str, &Builtin>> =
        LazyLock::new(|| all().map(|builtin| (builtin.name(), builtin)).collect());
    BY_NAME.get(name).copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_have_one_name() {
        for builtin in super::all() {
            let found = super::find(builtin.name()).map(|found| found.signature);
            assert_eq!(found, Some(builtin.signature));
        }
    }
}
