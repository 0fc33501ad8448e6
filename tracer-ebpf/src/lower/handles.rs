//! What a script does with stacks and symbols, besides recording them.

use tracer_common::value::Handle;
use tracer_lang::hir::{ExprKind, Program, Scope, Ty};

use super::{clause, walk};

/// Whether a variable can keep a stack or a symbol after its probe has fired.
pub fn are_stored(program: &Program) -> bool {
    let lasting = (program.variables.iter()).filter(|it| it.scope != Scope::Clause);
    let mut types = lasting.flat_map(|it| it.keys.iter().chain([&it.ty]));
    types.any(|ty| matches!(ty, Ty::Handle(_) | Ty::Bytes { .. }))
}

/// Whether kernel stacks can be compared with each other, as they are in an array's keys.
pub fn compares_kernel_stacks(program: &Program) -> bool {
    const STACK: Ty = Ty::Handle(Handle::KernelStack);
    let mut keys = program.variables.iter().flat_map(|it| &it.keys);
    let mut found = keys.any(|ty| matches!(*ty, STACK | Ty::Bytes { .. }));
    for clause in clause::live(program) {
        walk::expressions(clause, &mut |expr| {
            if let ExprKind::Compare { left, right, .. } = &expr.kind {
                let is_null = [left, right].map(|it| matches!(it.kind, ExprKind::Const(_)));
                found |= left.ty == STACK && is_null == [false; 2];
            }
        });
    }
    found
}
