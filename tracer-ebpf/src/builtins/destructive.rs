//! Actions that change the traced system, allowed only under `-w`.

use tracer_common::state::Fault;

use super::Builtin;
use crate::ir::{Operand, helpers};
use crate::lower::{Lowerer, Value};

const SIGSTOP: i64 = 19;
const CANNOT_WRITE: &str = "is not supported: tracer never writes to a process's memory";

pub const ALL: &[Builtin] = &[
    Builtin {
        destructive: true,
        ..Builtin::new("void raise(int)", |l, signal| send(l, signal[0].number()))
    },
    Builtin {
        destructive: true,
        ..Builtin::new("void stop()", |l, _| send(l, SIGSTOP.into()))
    },
    Builtin::new("void chill(int64_t)", |l, _| {
        l.refuse("`chill()` is not supported: Linux does not let a probe wait")
    }),
    Builtin::new("void panic()", |l, _| {
        l.refuse("`panic()` is not supported: tracer never halts the kernel")
    }),
    Builtin::new("void breakpoint()", |l, _| {
        l.refuse("`breakpoint()` is not supported: tracer never halts the kernel")
    }),
    Builtin::new("void copyout(void *, uintptr_t, size_t)", |l, _| {
        l.refuse(format!("`copyout()` {CANNOT_WRITE}"))
    }),
    Builtin::new("void copyoutstr(void *, uintptr_t, size_t)", |l, _| {
        l.refuse(format!("`copyoutstr()` {CANNOT_WRITE}"))
    }),
];

/// The kernel signals only the running process, and refuses if that is init, a kernel thread or
/// exiting. A probe that fires for another thread must not hit the bystander.
fn send(l: &mut Lowerer, signal: Operand) -> Value {
    let b = l.b;
    let is_another = b.address(l.task()).differs(b.address(b.current_task()));
    l.fault_if(is_another, Fault::IllegalOperation, signal);
    let error = b.call(helpers::SEND_SIGNAL, &[signal]);
    l.fault_if(error.nonzero(), Fault::IllegalOperation, signal);
    Value::VOID
}
