//! How large a firing's clauses are, which decides how much speed to give up for the verifier.
//!
//! The verifier learns about a value from each test of it, and follows the rest of the program once
//! for each thing that it can have learnt. With a few tests that costs nothing; with many, on
//! values that stay in registers from clause to clause, it is exponential.

use std::ops::Add;

use tracer_lang::hir::{BinaryOp, Clause, ExprKind, Root, Stmt, Ty};

use crate::lower::walk;

const BRANCHY_DECISIONS: u32 = 16;
const LARGE_OPERATIONS: u32 = 600;
/// More than can fit in one function.
const HOPELESS_OPERATIONS: u32 = 40_000;
/// The kernel allows a program 256 functions, and subroutines need some.
const MOST_PARTS: u32 = 150;

#[derive(Clone, Copy, Default)]
pub struct Effort {
    operations: u32,
    decisions: u32,
}

impl Effort {
    pub fn of(clause: &Clause) -> Self {
        let mut effort = Self {
            operations: 1,
            decisions: clause.predicate.is_some().into(),
        };
        walk::statements(&clause.body, false, &mut |statement, _| {
            // A record or an aggregation takes as much code as several operators.
            effort.operations += 4;
            effort.decisions += u32::from(matches!(statement, Stmt::If { .. }));
        });
        walk::expressions(clause, &mut |expr| {
            effort.operations += 1;
            effort.decisions += u32::from(match &expr.kind {
                ExprKind::And(..) | ExprKind::Or(..) | ExprKind::Conditional { .. } => true,
                ExprKind::Compare { left, .. } => left.ty == Ty::String,
                ExprKind::Binary {
                    op: BinaryOp::Div { .. } | BinaryOp::Rem { .. },
                    right,
                    ..
                } => !matches!(right.kind, ExprKind::Const(_)),
                _ => walk::place_of(expr).is_some_and(
                    |place| matches!(&place.root, Root::Variable { keys, .. } if !keys.is_empty()),
                ),
            });
        });
        effort
    }

    /// Whether what is tested, and what branches yield, must pass through memory.
    pub fn is_branchy(self) -> bool {
        self.decisions > BRANCHY_DECISIONS || self.is_large()
    }

    /// Whether nothing may stay in a register from one clause to the next, lest the stack fill up.
    pub fn is_large(self) -> bool {
        self.operations > LARGE_OPERATIONS
    }

    pub fn is_hopeless(self) -> bool {
        self.operations > HOPELESS_OPERATIONS
    }

    /// Whether this is enough for one of the functions that `whole` is split into.
    pub fn fills_a_part_of(self, whole: Self) -> bool {
        self.operations >= LARGE_OPERATIONS.max(whole.operations / MOST_PARTS)
    }
}

impl Add for Effort {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            operations: self.operations + other.operations,
            decisions: self.decisions + other.decisions,
        }
    }
}
