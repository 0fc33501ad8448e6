//! What the consumer does with the values in a record.

use crate::aggregation::AggId;
use crate::format::Format;
use crate::value::IntType;

/// The comments name each action's fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// One value, in its default form. `stack()` or `usym(x)` as a statement is this too.
    Trace,
    /// The format's arguments.
    Printf(Format),
    /// One row of a table: its labelled columns.
    Row,
    /// When an operation began, or 0 if that was before tracing did; then labelled values that
    /// describe it.
    Unfinished,
    /// The bytes, and optionally how many of them to show.
    Tracemem,
    /// The value's address, then its bytes.
    Print(Shape),
    /// None.
    Printa {
        format: Option<Format>,
        aggregations: Vec<AggId>,
    },
    /// Aggregations joined on their keys, as a table with headings. None.
    Table(Vec<AggId>),
    /// None.
    Clear(AggId),
    /// Optionally, how many rows to keep.
    Trunc(AggId),
    /// The divisor.
    Normalize(AggId),
    /// None.
    Denormalize(AggId),
    /// None: the status is in [`crate::state`], where it survives a full buffer.
    Exit,
    /// The option's name, and optionally its value.
    Setopt,
    /// The format's arguments.
    System(Format),
    /// The format's arguments.
    Freopen(Format),
    /// None.
    Ftruncate,
    /// The speculation whose records to print.
    Commit,
    /// The speculation whose records to drop.
    Discard,
}

impl Action {
    /// Whether all that it does is show its values.
    pub fn is_data(&self) -> bool {
        matches!(
            self,
            Self::Trace | Self::Printf(_) | Self::Row | Self::Tracemem | Self::Print(_)
        )
    }

    /// Whether the consumer needs the aggregations as they stood when this action fired.
    pub fn reads_aggregations(&self) -> bool {
        matches!(
            self,
            Self::Printa { .. } | Self::Table(_) | Self::Clear(_) | Self::Trunc(_)
        )
    }
}

/// A type, in enough detail for `print()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    /// As D spells it: `struct point`, `int [4]`.
    pub name: String,
    pub size: u32,
    pub kind: ShapeKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ShapeKind {
    Int(IntType),
    Char,
    Float,
    Pointer,
    String,
    Enum(Vec<(String, i64)>),
    Array {
        element: Box<Shape>,
        length: u32,
    },
    /// A struct or a union.
    Members(Vec<ShapeMember>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShapeMember {
    /// Empty for an anonymous struct or union.
    pub name: String,
    pub bit_offset: u32,
    /// The width of a bit-field.
    pub bits: Option<u8>,
    pub shape: Shape,
}
