//! Reading the traced process's memory, and the program's own working memory.

use tracer_common::state::Fault;

use super::Builtin;
use crate::build::Text;
use crate::ir::{Helper, Operand, helpers};
use crate::lower::{Lowerer, Value};

pub const ALL: &[Builtin] = &[
    Builtin::new("string copyinstr(uintptr_t, [size_t])", copyinstr),
    Builtin::new("void *alloca(size_t)", |l, size| {
        l.allocate(size[0].number()).into()
    })
    .with_arena(),
    Builtin::new("void *copyin(uintptr_t, size_t)", |l, arguments| {
        let (from, size) = (arguments[0].number(), arguments[1].number());
        let to = l.allocate(size);
        copy(l, helpers::PROBE_READ_USER, [from, to, size]);
        to.into()
    })
    .with_arena(),
    Builtin::new("void copyinto(uintptr_t, size_t, void *)", |l, given| {
        let operands = [0, 2, 1].map(|n| given[n].number());
        copy(l, helpers::PROBE_READ_USER, operands)
    })
    .with_arena(),
    Builtin::new("void bcopy(void *, void *, size_t)", |l, arguments| {
        l.check_read(arguments[0].number(), arguments[2].number());
        let operands = [0, 1, 2].map(|n| arguments[n].number());
        copy(l, helpers::PROBE_READ_KERNEL, operands)
    })
    .with_arena(),
];

fn copy(l: &mut Lowerer, helper: Helper, [from, to, size]: [Operand; 3]) -> Value {
    l.write_own_memory(to, size, |l, to, size| {
        let error = l.b.call(helper, &[to, size, from]);
        l.fault_if(error.nonzero(), Fault::BadAddress, from);
    });
    Value::VOID
}

fn copyinstr(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, size, from) = (l.b, l.string_size(), arguments[0].number());
    let limit = arguments.get(1).map_or(size.into(), |length| {
        b.add(b.bound(length.number(), size - 1), 1)
    });
    let at = b.scratch(size);
    let written = b.call(helpers::PROBE_READ_USER_STR, &[at, limit, from]);
    l.fault_if(written.less(0), Fault::BadAddress, from);
    Text::scratch(at, size).into()
}
