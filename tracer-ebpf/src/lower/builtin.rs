//! The descriptor of a built-in variable or subroutine. Its code is written against the builder
//! and the public methods of [`Lowerer`].

use tracer_common::probe::Part;

use super::{Lowerer, Value};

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
    pub const fn new(signature: &'static str, emit: Emit) -> Self {
        Self {
            signature,
            emit,
            text_size: u32::MAX,
            probe_part: None,
            uses_arena: false,
            destructive: false,
        }
    }

    pub const fn at_most(self, text_size: u32) -> Self {
        Self { text_size, ..self }
    }

    pub const fn with_arena(self) -> Self {
        Self {
            uses_arena: true,
            ..self
        }
    }

    pub const fn of_probe(self, part: Part) -> Self {
        let probe_part = Some(part);
        Self { probe_part, ..self }
    }

    pub fn name(&self) -> &'static str {
        let declarator = self.signature.split('(').next().unwrap_or_default();
        declarator.rsplit([' ', '*']).next().unwrap_or_default()
    }
}
