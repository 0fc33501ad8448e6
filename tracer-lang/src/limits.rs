//! The bounds that keep compilation quick whatever the input.

use crate::Diagnostic;
use crate::hir::Span;

/// Bytes of source text, and bytes that macros expand to.
pub const SOURCE: usize = 1 << 20;
/// Brackets, prefix operators and blocks within one another.
pub const NESTING: u32 = 256;
/// The height of an expression, counting chains such as `a + b + c` and the inlines it uses.
pub const HEIGHT: u32 = 2048;
/// Operations that all uses of inlines and translators expand to.
pub const EXPANSION: u32 = 400_000;
/// Characters in an identifier.
pub const NAME: usize = 512;
/// Keys in one pair of brackets.
pub const KEYS: usize = 32;
/// Pairs of a clause and a probe.
pub const ENABLINGS: usize = 4_000_000;
/// Bytes in a type.
pub const TYPE_SIZE: u64 = 1 << 30;
/// The width or precision of a conversion.
pub const FIELD_WIDTH: u32 = 65_535;

pub fn too_high(span: Span) -> Diagnostic {
    Diagnostic::error(
        format!("expression is past the limit of {HEIGHT} operations deep"),
        span,
    )
    .with_hint("keep a part of it in a `this->` variable")
}

pub fn too_nested(span: Span) -> Diagnostic {
    Diagnostic::error(
        format!("nesting is past the limit of {NESTING} levels"),
        span,
    )
}
