//! What `psinfo_t` and `lwpsinfo_t` are made from.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
