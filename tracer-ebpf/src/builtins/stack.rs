//! Stacks and symbols.

use tracer_common::stack::UserFrame;

use super::Builtin;
use crate::ir::Operand;
use crate::lower::{Lowerer, Value};
use crate::stack::{self, Depth, Wanted};

pub const ALL: &[Builtin] = &[
    Builtin::new("stack_t stack([const uint_t])", |l, frames| {
        let depth = depth(frames, l.generator.program.options.stackframes);
        stack::kernel::handle(l, depth).into()
    }),
    Builtin::new("ustack_t ustack([const int], [const int])", user_stack),
    Builtin::new("ustack_t jstack([const int], [const int])", user_stack),
    Builtin::new("uint_t stackdepth", |l, _| stack::kernel::depth(l).into()),
    Builtin::new("uintptr_t caller", |l, _| stack::kernel::caller(l).into()),
    Builtin::new("uint_t ustackdepth", |l, _| {
        stack::user::walk(l, Depth::limit(stack::user::DEEPEST), Wanted::Depth).into()
    }),
    Builtin::new("uint64_t ucaller", |l, _| {
        stack::user::walk(l, Depth::chosen(2), Wanted::Caller).into()
    }),
    Builtin::new("_symaddr sym(uintptr_t)", kernel_symbol),
    Builtin::new("_symaddr func(uintptr_t)", kernel_symbol),
    Builtin::new("_modaddr mod(uintptr_t)", kernel_symbol),
    Builtin::new("_usymaddr usym(uintptr_t)", user_symbol),
    Builtin::new("_usymaddr ufunc(uintptr_t)", user_symbol),
    Builtin::new("_umodaddr umod(uintptr_t)", user_symbol),
    Builtin::new("_uaddr uaddr(uintptr_t)", user_symbol),
    Builtin::new("_uaddr __variable(uintptr_t)", |l, address| {
        stack::image::frame_of_variable(l.b, l.task(), address[0].number()).into()
    }),
    Builtin::new("_uaddr uline(uintptr_t)", |l, address| {
        l.b.or(user_symbol(l, address).number(), UserFrame::LINE)
            .into()
    }),
];

fn depth(arguments: &[Value], default: u32) -> Depth {
    match arguments.first().map(Value::number) {
        Some(Operand::Imm(frames @ 1..)) => Depth::chosen(frames as u64),
        _ => Depth::limit(default),
    }
}

fn user_stack(l: &mut Lowerer, frames: &[Value]) -> Value {
    let depth = depth(frames, l.generator.program.options.ustackframes);
    stack::user::walk(l, depth, Wanted::Handle).into()
}

fn kernel_symbol(l: &mut Lowerer, address: &[Value]) -> Value {
    l.b.scalar(address[0].number()).into()
}

fn user_symbol(l: &mut Lowerer, address: &[Value]) -> Value {
    stack::image::frame_of(l.b, l.task(), address[0].number()).into()
}
