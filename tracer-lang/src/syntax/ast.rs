//! The untyped tree.

use std::rc::Rc;

use tracer_common::options::Stability;
use tracer_common::probe::{Part, ProbeName};
use tracer_common::value::IntType;

use crate::env::Namespace;
use crate::hir::{CompareOp, Scope, Span};

pub type Name = Rc<str>;

#[derive(Clone, Debug)]
pub struct Ident {
    pub name: Name,
    pub span: Span,
}

pub fn join(first: Span, last: Span) -> Span {
    Span {
        start: first.start,
        end: last.end,
    }
}

#[derive(Debug)]
pub enum Item {
    Clause(Clause),
    Declaration(Declaration),
    Inline(Inline),
    Translator(Translator),
    Provider(Provider),
}

/// `provider name { probe ...; };`, which describes the static probes of a program.
#[derive(Debug)]
pub struct Provider {
    pub name: Ident,
    pub probes: Vec<Probe>,
}

/// `probe name(inputs) : (outputs);`
#[derive(Debug)]
pub struct Probe {
    pub name: Ident,
    pub inputs: Vec<TypeName>,
    pub outputs: Vec<TypeName>,
}

/// A pragma that can be checked only once the whole program has been read.
#[derive(Debug)]
pub enum Pragma {
    Attributes(Name, Stability),
    Binding(Name),
    DependsOn(Part, Name),
    Keys(Name, u32),
}

#[derive(Debug)]
pub struct Clause {
    pub descriptions: Vec<(ProbeName, Span)>,
    pub span: Span,
    pub predicate: Option<Expr>,
    pub body: Vec<Stmt>,
}

#[derive(Debug)]
pub enum Stmt {
    Expr(Expr),
    If {
        condition: Expr,
        then: Vec<Stmt>,
        otherwise: Vec<Stmt>,
    },
    Loop(Box<Loop>),
    /// `for (keys in array) body`. The keys are `this->` variables.
    Each {
        keys: Vec<Expr>,
        array: Ident,
        body: Vec<Stmt>,
    },
    Break,
    Continue,
}

/// `for (start; condition; step) body`
#[derive(Debug)]
pub struct Loop {
    /// Of its keyword.
    pub span: Span,
    pub start: Vec<Expr>,
    pub condition: Option<Expr>,
    pub step: Option<Expr>,
    pub body: Vec<Stmt>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Variable(Scope),
    Typedef,
    Extern,
}

#[derive(Debug)]
pub struct Declaration {
    pub class: Class,
    pub specifier: Specifier,
    pub declarators: Vec<Declarator>,
}

#[derive(Debug)]
pub struct Inline {
    pub name: Ident,
    /// Without the parameters.
    pub ty: TypeName,
    pub parameters: Vec<TypeName>,
    pub value: Expr,
}

#[derive(Debug)]
pub struct Translator {
    pub output: TypeName,
    pub input: TypeName,
    pub members: Vec<(Ident, Expr)>,
}

/// The declaration of a built-in variable or subroutine.
#[derive(Debug)]
pub struct Signature {
    pub result: TypeName,
    /// Absent for a variable.
    pub parameters: Option<Vec<TypeName>>,
    pub required: usize,
}

/// The part of a declaration before the first declarator.
#[derive(Debug)]
pub struct Specifier {
    pub kind: SpecifierKind,
    pub constant: bool,
    pub span: Span,
}

#[derive(Debug)]
pub enum SpecifierKind {
    /// A typedef, or one of C's own types in its usual spelling.
    Named(Name),
    /// `struct tag`, with no body.
    Tagged(Namespace, Ident),
    Record {
        namespace: Namespace,
        tag: Option<Ident>,
        members: Vec<Member>,
    },
    Enum {
        tag: Option<Ident>,
        values: Vec<(Ident, Option<Expr>)>,
    },
}

#[derive(Debug)]
pub struct Member {
    pub specifier: Specifier,
    /// With the widths of bit-fields. Empty for an anonymous struct or union.
    pub declarators: Vec<(Declarator, Option<Expr>)>,
}

#[derive(Debug)]
pub struct Declarator {
    pub name: Option<Ident>,
    /// To be applied to the specifier in this order.
    pub derived: Vec<Derived>,
    pub span: Span,
}

#[derive(Debug)]
pub enum Derived {
    Pointer,
    Array(Option<Expr>),
    /// The keys of an associative array.
    Keys(Vec<TypeName>),
    Function(Vec<TypeName>),
}

/// A type, or a parameter.
#[derive(Debug)]
pub struct TypeName {
    pub specifier: Specifier,
    pub declarator: Declarator,
}

impl TypeName {
    pub fn span(&self) -> Span {
        join(self.specifier.span, self.declarator.span)
    }
}

#[derive(Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
    pub height: u32,
}

#[derive(Debug)]
pub enum ExprKind {
    Int(i64, IntType),
    Text(Rc<[u8]>),
    /// `x`, `self->x` or `this->x`.
    Name(Scope, Name),
    /// `` module`name ``
    Symbol(Name),
    /// Without the `@`.
    Aggregation(Name),
    Call(Ident, Vec<Argument>),
    Index(Box<Expr>, Vec<Argument>),
    Member {
        base: Box<Expr>,
        member: Ident,
        arrow: bool,
    },
    Unary(UnaryOp, Box<Expr>),
    /// `++` or `--`.
    Step {
        op: Arithmetic,
        postfix: bool,
        target: Box<Expr>,
    },
    Binary(BinaryOp, Box<Expr>, Box<Expr>),
    Assign(Option<Arithmetic>, Box<Expr>, Box<Expr>),
    Conditional(Box<Expr>, Box<Expr>, Box<Expr>),
    Cast(Box<TypeName>, Box<Expr>),
    Xlate(Box<TypeName>, Box<Expr>),
    SizeofType(Box<TypeName>),
    Offsetof(Box<TypeName>, Ident),
}

impl ExprKind {
    pub fn for_each_child<'a>(&'a self, visit: &mut dyn FnMut(&'a Expr)) {
        match self {
            Self::Int(..)
            | Self::Text(_)
            | Self::Name(..)
            | Self::Symbol(_)
            | Self::Aggregation(_)
            | Self::SizeofType(_)
            | Self::Offsetof(..) => {}
            Self::Call(_, arguments) => arguments.iter().for_each(|a| visit(&a.value)),
            Self::Index(base, keys) => {
                visit(base);
                keys.iter().for_each(|key| visit(&key.value));
            }
            Self::Member { base: only, .. }
            | Self::Unary(_, only)
            | Self::Step { target: only, .. }
            | Self::Cast(_, only)
            | Self::Xlate(_, only) => visit(only),
            Self::Binary(_, left, right) | Self::Assign(_, left, right) => {
                visit(left);
                visit(right);
            }
            Self::Conditional(condition, then, otherwise) => {
                visit(condition);
                visit(then);
                visit(otherwise);
            }
        }
    }
}

impl Expr {
    /// Splits `x[keys]` into its parts. Anything else has no keys.
    pub fn subscripted(&self) -> (&Expr, &[Argument]) {
        match &self.kind {
            ExprKind::Index(base, keys) => (base, keys),
            _ => (self, &[]),
        }
    }
}

#[derive(Debug)]
pub struct Argument {
    pub label: Option<Ident>,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnaryOp {
    Plus,
    Negate,
    Complement,
    Not,
    Deref,
    Address,
    Sizeof,
    Stringof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryOp {
    Arithmetic(Arithmetic),
    Compare(CompareOp),
    And,
    Or,
    Xor,
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// Each binary operator but the comma, with its spelling and precedence.
#[rustfmt::skip]
pub const BINARY_OPERATORS: [(&str, BinaryOp, u8); 19] = {
    use {Arithmetic as A, BinaryOp::{Arithmetic as Math, Compare}, CompareOp as C};
    [
        ("||", BinaryOp::Or, 1), ("^^", BinaryOp::Xor, 2), ("&&", BinaryOp::And, 3),
        ("|", Math(A::Or), 4), ("^", Math(A::Xor), 5), ("&", Math(A::And), 6),
        ("==", Compare(C::Eq), 7), ("!=", Compare(C::Ne), 7),
        ("<", Compare(C::Lt), 8), ("<=", Compare(C::Le), 8),
        (">", Compare(C::Gt), 8), (">=", Compare(C::Ge), 8),
        ("<<", Math(A::Shl), 9), (">>", Math(A::Shr), 9),
        ("+", Math(A::Add), 10), ("-", Math(A::Sub), 10),
        ("*", Math(A::Mul), 11), ("/", Math(A::Div), 11), ("%", Math(A::Rem), 11),
    ]
};

impl BinaryOp {
    pub fn spelling(self) -> &'static str {
        BINARY_OPERATORS
            .iter()
            .find(|entry| entry.1 == self)
            .map_or(",", |entry| entry.0)
    }
}
