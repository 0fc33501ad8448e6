//! Byte order and network addresses.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
