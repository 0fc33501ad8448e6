//! Recognises a script that acts only inside the system calls of one process. Once that process has
//! exited no clause can be running, so the trace can end without waiting for an RCU grace period.

use tracer_common::process::Pid;
use tracer_lang::hir::{Clause, CompareOp, Expr, ExprKind, Program};

use super::{Cause, Definitions, clause};

/// Other probes can fire for a thread after it has exited, or from another thread.
pub fn to_process(program: &Program, definitions: &dyn Definitions, pid: Pid) -> bool {
    let is_confined = |clause: &Clause| {
        let is_guarded = (clause.predicate.as_ref()).is_some_and(|it| starts_by_testing(it, pid));
        (clause.probes.iter()).all(|&probe| match definitions.cause(probe) {
            Cause::Tracer | Cause::Report => true,
            Cause::SystemCall => is_guarded,
            _ => false,
        })
    };
    clause::live(program).all(is_confined)
}

/// Whether a predicate gives up on any other process before it does anything else.
fn starts_by_testing(predicate: &Expr, pid: Pid) -> bool {
    match &predicate.kind {
        ExprKind::And(first, _) => starts_by_testing(first, pid),
        ExprKind::Compare {
            op: CompareOp::Eq,
            left,
            right,
            ..
        } => [(left, right), (right, left)].iter().any(|(a, b)| {
            matches!((&a.kind, &b.kind), (ExprKind::Builtin { name, .. }, &ExprKind::Const(number))
                if name == "pid" && number == i64::from(pid.0))
        }),
        _ => false,
    }
}
