//! Actions that change the traced system, allowed only under `-w`.

use super::Builtin;

pub const ALL: &[Builtin] = &[];
