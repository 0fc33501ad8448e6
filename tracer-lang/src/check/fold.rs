//! Constructors of typed expressions that work out at once whatever is constant.

use std::cmp::Ordering;

use tracer_common::value::IntType;

use crate::hir::{BinaryOp, CompareOp, Expr, ExprKind, Place, Root, Span, Ty};

pub const BOOL: Ty = Ty::Int(IntType::I32);
pub const LONG: Ty = Ty::Int(IntType::I64);

pub fn constant(value: i64, ty: Ty, span: Span) -> Expr {
    Expr {
        kind: ExprKind::Const(value),
        ty,
        span,
    }
}

/// The value of a constant scalar.
pub fn known(expr: &Expr) -> Option<i64> {
    match (&expr.kind, expr.ty) {
        (ExprKind::Const(value), Ty::Int(_) | Ty::Pointer) => Some(*value),
        _ => None,
    }
}

pub fn place(root: Root, ty: Ty, span: Span) -> Place {
    Place {
        root,
        offset: 0,
        indices: Vec::new(),
        bits: None,
        ty,
        span,
    }
}

pub fn load(place: Place) -> Expr {
    Expr {
        ty: place.ty,
        span: place.span,
        kind: ExprKind::Load(place.into()),
    }
}

pub fn address(place: Place) -> Expr {
    match place.root {
        Root::Memory { pointer, .. } if place.indices.is_empty() => {
            let offset = constant(place.offset.into(), LONG, place.span);
            binary(BinaryOp::Add, pointer, offset, Ty::Pointer, place.span)
        }
        _ => Expr {
            ty: Ty::Pointer,
            span: place.span,
            kind: ExprKind::Address(place.into()),
        },
    }
}

pub fn narrow(expr: Expr, int: IntType) -> Expr {
    let (ty, span) = (Ty::Int(int), expr.span);
    let may_overflow = matches!(
        expr.kind,
        ExprKind::Binary { .. }
            | ExprKind::Conditional { .. }
            | ExprKind::Sequence(..)
            | ExprKind::Let { .. }
            | ExprKind::ProbeArgument(_)
    );
    match known(&expr) {
        Some(value) => constant(int.narrow(value), ty, span),
        None if expr.ty == ty && (int.bytes == 8 || !may_overflow) => expr,
        None => Expr {
            kind: ExprKind::Narrow(expr.into()),
            ty,
            span,
        },
    }
}

/// A scalar's 64 bits, as a pointer.
pub fn pointer(expr: Expr) -> Expr {
    let span = expr.span;
    match expr.kind {
        _ if expr.ty == Ty::Pointer => expr,
        ExprKind::Const(_) | ExprKind::Binary { .. } => Expr {
            ty: Ty::Pointer,
            ..expr
        },
        _ => binary(
            BinaryOp::Add,
            expr,
            constant(0, LONG, span),
            Ty::Pointer,
            span,
        ),
    }
}

pub fn string_of(expr: Expr) -> Expr {
    match expr.kind {
        ExprKind::StringAddress(string) => *string,
        ExprKind::Const(0) if expr.ty == Ty::Pointer => constant(0, Ty::String, expr.span),
        _ => Expr {
            span: expr.span,
            ty: Ty::String,
            kind: ExprKind::StringOf(expr.into()),
        },
    }
}

pub fn string_address(expr: Expr) -> Expr {
    Expr {
        span: expr.span,
        ty: Ty::Pointer,
        kind: ExprKind::StringAddress(expr.into()),
    }
}

fn evaluate(op: BinaryOp, a: i64, b: i64) -> Option<i64> {
    Some(match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::Div { .. } | BinaryOp::Rem { .. } if b == 0 => return None,
        BinaryOp::Div { signed: true } => a.wrapping_div(b),
        BinaryOp::Div { signed: false } => (a as u64 / b as u64) as i64,
        BinaryOp::Rem { signed: true } => a.wrapping_rem(b),
        BinaryOp::Rem { signed: false } => (a as u64 % b as u64) as i64,
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a.wrapping_shl(b as u32),
        BinaryOp::Shr { signed: true } => a.wrapping_shr(b as u32),
        BinaryOp::Shr { signed: false } => (a as u64).wrapping_shr(b as u32) as i64,
    })
}

pub fn binary(op: BinaryOp, left: Expr, right: Expr, ty: Ty, span: Span) -> Expr {
    let (a, b) = (known(&left), known(&right));
    if let Some(value) = a.zip(b).and_then(|(a, b)| evaluate(op, a, b)) {
        return constant(value, ty, span);
    }
    if left.ty == ty && matches!((op, b), (BinaryOp::Add, Some(0)) | (BinaryOp::Mul, Some(1))) {
        return left;
    }
    Expr {
        kind: ExprKind::Binary {
            op,
            left: left.into(),
            right: right.into(),
        },
        ty,
        span,
    }
}

pub fn compare(op: CompareOp, signed: bool, left: Expr, right: Expr, span: Span) -> Expr {
    let ordering = match (&left.kind, &right.kind) {
        (ExprKind::Const(a), ExprKind::Const(b)) if signed => a.cmp(b),
        (ExprKind::Const(a), ExprKind::Const(b)) => (*a as u64).cmp(&(*b as u64)),
        (ExprKind::Text(a), ExprKind::Text(b)) => a.cmp(b),
        _ => {
            let kind = ExprKind::Compare {
                op,
                signed,
                left: left.into(),
                right: right.into(),
            };
            return Expr {
                kind,
                ty: BOOL,
                span,
            };
        }
    };
    let holds = match op {
        CompareOp::Eq => Ordering::is_eq,
        CompareOp::Ne => Ordering::is_ne,
        CompareOp::Lt => Ordering::is_lt,
        CompareOp::Le => Ordering::is_le,
        CompareOp::Gt => Ordering::is_gt,
        CompareOp::Ge => Ordering::is_ge,
    };
    constant(holds(ordering).into(), BOOL, span)
}

pub fn compare_with_zero(op: CompareOp, scalar: Expr, span: Span) -> Expr {
    let zero = constant(0, scalar.ty, span);
    compare(op, false, scalar, zero, span)
}

/// 0 or 1.
pub fn truth(scalar: Expr) -> Expr {
    match scalar.kind {
        ExprKind::Compare { .. } | ExprKind::And(..) | ExprKind::Or(..) => scalar,
        _ => {
            let span = scalar.span;
            compare_with_zero(CompareOp::Ne, scalar, span)
        }
    }
}

/// `||` if `decisive` is true, and `&&` if it is false.
pub fn short_circuit(decisive: bool, left: Expr, right: Expr, span: Span) -> Expr {
    match known(&left) {
        Some(value) if (value != 0) == decisive => constant(decisive.into(), BOOL, span),
        Some(_) => truth(right),
        None => {
            let join = if decisive {
                ExprKind::Or
            } else {
                ExprKind::And
            };
            Expr {
                kind: join(left.into(), right.into()),
                ty: BOOL,
                span,
            }
        }
    }
}
