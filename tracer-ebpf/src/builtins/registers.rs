//! The traced thread's registers.

use tracer_common::state::Fault;

use super::Builtin;
use crate::ir::{Helper, Width};
use crate::lower::{Lowerer, Value};

const TASK_PT_REGS: Helper = Helper {
    number: 175,
    name: "task_pt_regs",
};

pub const ALL: &[Builtin] = &[Builtin::new("uint64_t __user_register(int)", user_register)];

/// A word of the `pt_regs` that were saved when the thread entered the kernel.
fn user_register(l: &mut Lowerer, number: &[Value]) -> Value {
    let (b, number) = (l.b, number[0].number());
    l.fault_if(
        !number.below(b.size_of("pt_regs") / 8),
        Fault::BadIndex,
        number,
    );
    let saved = b.scalar(b.call_stable(TASK_PT_REGS, &[l.task().operand()]));
    b.peek(b.add(saved, b.shl(number, 3)), 0, Width::W64).into()
}
