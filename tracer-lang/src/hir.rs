//! The typed program. Names, types, translators, inlines, pointer scaling and implicit
//! conversions are all resolved, so a code generator needs no knowledge of C's rules.
//!
//! Every scalar is computed in 64 bits. It is narrowed only by [`ExprKind::Narrow`], and when it
//! is stored, recorded or used as a key. Operands are evaluated from left to right.

use tracer_common::action::Action;
use tracer_common::aggregation::{AggFunction, AggId};
pub use tracer_common::manifest::Span;
use tracer_common::options::Options;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::value::{Handle, IntType, Unit};

use crate::env::KernelTypeId;

#[derive(Clone, Debug)]
pub struct Program {
    /// The caller's options, amended by the program's pragmas.
    pub options: Options,
    pub variables: Vec<Variable>,
    pub aggregations: Vec<Aggregation>,
    pub clauses: Vec<Clause>,
}

/// How a value is represented.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ty {
    Void,
    Int(IntType),
    Pointer,
    /// Can be loaded, stored and recorded, but not computed with.
    Float {
        bytes: u8,
    },
    /// At most `strsize` characters, or NULL. As a member of a struct, it occupies
    /// `strsize + 1` bytes and is never NULL.
    String,
    /// A struct, union or array.
    Bytes {
        size: u32,
    },
    Handle(Handle),
}

/// An index into [`Program::variables`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VarId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    Global,
    /// `self->`
    Thread,
    /// `this->`
    Clause,
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: String,
    pub scope: Scope,
    /// Empty unless it is an associative array.
    pub keys: Vec<Ty>,
    pub ty: Ty,
    /// From `#pragma D keys`, or 0.
    pub room: u32,
}

impl Variable {
    pub fn most_keys(&self, options: &Options) -> u32 {
        self.room.max(options.dynvarkeys)
    }
}

#[derive(Clone, Debug)]
pub struct Aggregation {
    /// Without the `@`. The nameless aggregation is `_`.
    pub name: String,
    pub function: AggFunction,
    pub unit: Option<Unit>,
    pub keys: Vec<Column>,
}

/// What the consumer is told about a key or a recorded value.
#[derive(Clone, Debug)]
pub struct Column {
    /// The `label:` written before the expression, or else a name drawn from it. Unique among
    /// its neighbours.
    pub label: String,
    pub unit: Option<Unit>,
    pub ty: Ty,
}

#[derive(Clone, Debug)]
pub struct Clause {
    /// The probe descriptions.
    pub span: Span,
    pub descriptions: Vec<ProbeName>,
    /// Sorted, without repeats.
    pub probes: Vec<ProbeId>,
    /// A scalar.
    pub predicate: Option<Expr>,
    pub body: Vec<Stmt>,
    /// Whether a firing makes a record: the body is empty, or has a [`Stmt::Record`].
    pub records: bool,
}

#[derive(Clone, Debug)]
pub enum Stmt {
    Eval(Expr),
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    /// It faults at `span` once the firing's loops have taken `loopturns` turns in all.
    Loop {
        condition: Option<Expr>,
        body: Vec<Stmt>,
        step: Vec<Stmt>,
        span: Span,
    },
    /// A turn for each element of a global array, with its keys as these `Temp`s.
    Each {
        array: VarId,
        keys: Vec<TempId>,
        body: Vec<Stmt>,
        span: Span,
    },
    Break,
    Continue,
    /// `value` is absent for `count`; only histograms have an `increment`.
    Aggregate {
        id: AggId,
        keys: Vec<Expr>,
        value: Option<Expr>,
        increment: Option<Expr>,
    },
    /// Adds to the clause's record the fields that [`Action`] lists. The one argument of
    /// `Action::Exit` is the status.
    Record {
        action: Action,
        arguments: Vec<(Column, Expr)>,
        span: Span,
    },
    /// Directs the clause's record to a speculation.
    Speculate(Expr),
}

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub ty: Ty,
    /// Always in the user's text: what a library inline or translator expands to has the span
    /// of its use.
    pub span: Span,
}

/// Names the value bound by an [`ExprKind::Let`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TempId(pub u32);

#[derive(Clone, Debug)]
pub enum ExprKind {
    /// A scalar; or, if 0 and of type `String` or `Bytes`, the NULL string or all-zero struct.
    Const(i64),
    /// Without a terminator, and no longer than `strsize`.
    Text(Vec<u8>),
    /// The probe's native argument, behind `args[]`. The provider supplies 64 bits.
    ProbeArgument(u32),
    /// A built-in variable or subroutine of the environment. Arguments have been converted to
    /// the types in its signature; optional ones that were left out are absent.
    Builtin {
        name: String,
        arguments: Vec<Expr>,
    },
    Load(Box<Place>),
    Address(Box<Place>),
    /// Yields the value stored.
    Assign {
        place: Box<Place>,
        value: Box<Expr>,
    },
    /// `place op= operand`, `++` and `--`. Yields the old value if `postfix`, else the new.
    Update {
        place: Box<Place>,
        op: BinaryOp,
        operand: Box<Expr>,
        postfix: bool,
    },
    /// Truncates a scalar to the integer type of this expression, and extends it again.
    Narrow(Box<Expr>),
    /// `-x`, `~x` and `!x` are spelled `0 - x`, `x ^ -1` and `x == 0`.
    Binary {
        op: BinaryOp,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// Of two scalars, or of two strings. Yields 0 or 1.
    Compare {
        op: CompareOp,
        signed: bool,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `&&` of scalars. Yields 0 or 1.
    And(Box<Expr>, Box<Expr>),
    /// `||` of scalars. Yields 0 or 1.
    Or(Box<Expr>, Box<Expr>),
    Conditional {
        condition: Box<Expr>,
        then: Box<Expr>,
        otherwise: Box<Expr>,
    },
    /// Evaluates both and yields the second.
    Sequence(Box<Expr>, Box<Expr>),
    /// Evaluates `value` once, for the `Temp`s in `body`.
    Let {
        temp: TempId,
        value: Box<Expr>,
        body: Box<Expr>,
    },
    Temp(TempId),
    /// The string at a `Pointer` (NULL gives the NULL string), or in the `Bytes` of a char array.
    StringOf(Box<Expr>),
    /// The address of a string's first character; 0 for the NULL string.
    StringAddress(Box<Expr>),
    /// A struct: zeros, but for these values at these offsets.
    Compose(Vec<(u32, Expr)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div {
        signed: bool,
    },
    Rem {
        signed: bool,
    },
    And,
    Or,
    Xor,
    /// Shift counts are taken modulo 64.
    Shl,
    Shr {
        signed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CompareOp {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

/// Somewhere a value is kept: `root`, then `offset` bytes and any `indices` further on.
#[derive(Clone, Debug)]
pub struct Place {
    pub root: Root,
    pub offset: u32,
    pub indices: Vec<Index>,
    /// For a bit-field, `offset` is that of the `ty`-sized unit that holds it.
    pub bits: Option<BitField>,
    pub ty: Ty,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum Root {
    Variable {
        id: VarId,
        keys: Vec<Expr>,
    },
    /// What a pointer points to. `pointee` is set when that is a kernel struct or union.
    Memory {
        pointer: Expr,
        pointee: Option<KernelTypeId>,
    },
    /// A `Bytes` or `String` value that has no home. It can only be read.
    Value(Expr),
}

/// A subscript that is not constant. It faults unless it is below `length`.
#[derive(Clone, Debug)]
pub struct Index {
    pub index: Expr,
    pub stride: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitField {
    /// From the least significant bit.
    pub shift: u8,
    pub width: u8,
}
