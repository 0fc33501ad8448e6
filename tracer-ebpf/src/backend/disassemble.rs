//! Instructions as text, close to the notation of the verifier's log.

use super::isa::{Atomic, Code, Insn, Memory, R, RegOrImm, Symbol};
use super::print::{Names, binary_sign, bits, condition_sign, number};
use crate::ir::Function;

pub(super) fn code(names: Names<'_>, function: &Function, code: &Code) -> String {
    let mut text = format!(
        "{}: {} instructions, {} bytes of stack\n",
        function.name, code.slots, code.stack_bytes
    );
    let mut slot = 0;
    for &insn in &code.insns {
        text += &format!("{slot:6}: {}\n", instruction(names, insn, slot));
        slot += insn.slots();
    }
    text
}

fn source(prefix: char, source: RegOrImm) -> String {
    match source {
        RegOrImm::Reg(R(reg)) => format!("{prefix}{reg}"),
        RegOrImm::Imm(value) => number(value.into()),
    }
}

fn pointer(at: Memory) -> String {
    format!("(u{} *)(r{} {:+})", bits(at.width), at.base.0, at.offset)
}

fn instruction(names: Names<'_>, insn: Insn, slot: usize) -> String {
    let target = |offset: i16| slot.wrapping_add_signed(isize::from(offset) + 1);
    match insn {
        Insn::Move(R(dst), src) => format!("r{dst} = {}", source('r', src)),
        Insn::Move32(R(dst), src) => format!("w{dst} = {}", source('w', src)),
        Insn::Alu(op, R(dst), src) => format!("r{dst} {}= {}", binary_sign(op), source('r', src)),
        Insn::And32(R(dst), mask) => format!("w{dst} &= {mask:#x}"),
        Insn::ToBigEndian(R(dst), width) => format!("r{dst} = be{} r{dst}", bits(width)),
        Insn::ToLittleEndian(R(dst), width) => format!("r{dst} = le{} r{dst}", bits(width)),
        Insn::Wide(R(dst), value) => format!("r{dst} = {value:#x} ll"),
        Insn::Address(R(dst), symbol, 0) => format!("r{dst} = &{}", names.symbol(symbol)),
        Insn::Address(R(dst), symbol, offset) => {
            format!("r{dst} = &{}[{offset}]", names.symbol(symbol))
        }
        Insn::Load(R(dst), at) => format!("r{dst} = *{}", pointer(at)),
        Insn::Store(at, src) => format!("*{} = {}", pointer(at), source('r', src)),
        Insn::Atomic(op, at, R(src)) => {
            let at = pointer(at);
            match op {
                Atomic::Add => format!("lock *{at} += r{src}"),
                Atomic::Or => format!("lock *{at} |= r{src}"),
                Atomic::And => format!("lock *{at} &= r{src}"),
                Atomic::FetchAdd => format!("r{src} = atomic_fetch_add({at}, r{src})"),
                Atomic::FetchOr => format!("r{src} = atomic_fetch_or({at}, r{src})"),
                Atomic::FetchAnd => format!("r{src} = atomic_fetch_and({at}, r{src})"),
                Atomic::Exchange => format!("r{src} = atomic_xchg({at}, r{src})"),
                Atomic::CompareExchange => format!("r0 = atomic_cmpxchg({at}, r0, r{src})"),
            }
        }
        Insn::Jump(offset) => format!("goto {}", target(offset)),
        Insn::Branch(condition, R(left), right, offset) => format!(
            "if r{left} {} {} goto {}",
            condition_sign(condition),
            source('r', right),
            target(offset)
        ),
        Insn::CallHelper(helper) => format!("call {}", helper.name),
        Insn::CallFunction(id) => format!("call {}", names.symbol(Symbol::Function(id))),
        Insn::CallKernel(id) => format!("call kernel#{id}"),
        Insn::Exit => "exit".into(),
    }
}
