//! The traced thread's registers.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
