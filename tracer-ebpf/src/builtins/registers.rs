//! The traced thread's registers.

use tracer_common::state::Fault;

use super::Builtin;
use crate::ir::Width;
use crate::lower::{Lowerer, Value};

pub const ALL: &[Builtin] = &[Builtin::new("uint64_t __user_register(int)", user_register)];

/// A word of the `pt_regs` that were saved when the thread entered the kernel.
fn user_register(l: &mut Lowerer, number: &[Value]) -> Value {
    let (b, number) = (l.b, number[0].number());
    let count = b.size_of("pt_regs") / 8;
    l.fault_if(!number.below(count), Fault::BadIndex, number);
    let saved = b.scalar(b.user_registers(l.inspected_thread("`uregs`")));
    b.peek(b.add(saved, b.shl(number, 3)), 0, Width::W64).into()
}
