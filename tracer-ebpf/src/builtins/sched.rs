//! Time spent on a CPU.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
