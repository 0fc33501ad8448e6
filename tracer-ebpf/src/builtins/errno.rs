//! `errno`: the error of the thread's last system call. A probe at the return from a call has it at
//! hand. For any other, a program on every return keeps it with the thread.

use std::ops::Range;

use tracer_common::loss::{Loss, LossKind};
use tracer_common::probe::ProbeId;

use super::Builtin;
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Generator, Lowerer, Value, tracepoint};

const NOT_SAVED: Loss = Loss::new(
    LossKind::Variables,
    "value[s] of `errno`",
    "may be wrong: the kernel had no memory at that moment to keep it with the thread",
);

pub const ALL: &[Builtin] = &[Builtin::new("int errno", errno)];

const STORAGE: &str = "last_errno";
const MAX_ERRNO: i64 = 4095;
/// The kernel's own codes for an interrupted call. A caller sees `EINTR`, or a restart.
const RESTART_CODES: Range<i64> = 512..517;
const EINTR: i64 = 4;

fn errno(l: &mut Lowerer, _: &[Value]) -> Value {
    let b = l.b;
    if let Some(known) = l.firing.event.errno(b) {
        return known.into();
    }
    if matches!(l.firing.probes, [ProbeId::BEGIN | ProbeId::END]) || !l.task().is_typed() {
        return Value::VOID;
    }
    // A lookup can fail because task storage is busy. Asking to create it tells that from no error.
    let (saved, errno) = (
        b.task_storage(STORAGE, 8, l.task().operand(), true),
        b.cell(0),
    );
    b.either(
        saved.nonzero(),
        || b.set(errno, b.load_word(saved, 0)),
        || b.lose(&NOT_SAVED),
    );
    b.get(errno).into()
}

/// All ones if what the kernel returns from a system call is an error, else 0.
pub fn failure_mask(b: &Builder, result: Operand) -> Operand {
    b.ashr(b.and(b.sub(-MAX_ERRNO - 1, result), result), 63)
}

/// The `errno` for what the kernel returns from a system call: 0 if the call succeeded.
pub fn of_result(b: &Builder, result: Operand) -> Operand {
    let code = b.and(b.sub(0, result), failure_mask(b, result));
    let Range { start, end } = RESTART_CODES;
    b.select(b.sub(code, start).below(end - start), EINTR, code)
}

/// Keeps each thread's `errno`, if any code looks for it.
pub fn generate(generator: &Generator) {
    let b = generator.b;
    if !b.has_map(STORAGE) {
        return;
    }
    generator.ungated_hook(tracepoint("sys_exit"), |context| {
        let errno = of_result(b, b.tracepoint_argument(context, 1));
        let save = |create| {
            let saved = b.task_storage(STORAGE, 8, b.current_task().operand(), create);
            b.when(saved.nonzero(), || {
                b.store_word(saved, 0, errno);
                b.ret(0);
            });
        };
        save(false);
        b.rarely(errno.nonzero(), || {
            save(true);
            b.lose(&NOT_SAVED);
        });
    });
}
