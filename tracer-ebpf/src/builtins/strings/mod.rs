//! The string subroutines.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
