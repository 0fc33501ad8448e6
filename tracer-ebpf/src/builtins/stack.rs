//! Stacks and symbols.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
