//! Chooses machine instructions for a function whose registers are allocated.

mod values;

use super::allocate::Allocation;
use super::graph::Graph;
use super::isa::{Atomic, Code, Insn, Memory, R, RegOrImm, STACK_LIMIT, commutes};
use super::layout::Layout;
use super::optimise::negation;
use super::print::bits;
use crate::ir::{
    Access, AtomicOp, BinaryOp, Callee, Condition, Function, Inst, Operand, Reg, Terminator,
    UnaryOp, Width, helpers,
};
use values::{Scratch, Values};

/// Returns `None` if a jump is too long for its 16 bits.
pub(super) fn run(
    function: &Function,
    graph: &Graph,
    layout: &Layout,
    allocation: &Allocation,
    is_preemptible_entry: bool,
) -> Option<Code> {
    let code = Code {
        stack_bytes: function.frame_size + 8 * allocation.slot_count,
        ..Code::default()
    };
    let mut encoder = Encoder {
        values: Values {
            allocation,
            code,
            scratch: Scratch::default(),
        },
        jumps: Vec::new(),
    };
    let mut first_numbers = vec![0];
    for (index, block) in function.blocks.iter().enumerate() {
        first_numbers.push(first_numbers[index] + block.insts.len() + 1);
    }
    let mut starts = vec![0; function.blocks.len()];
    let mut scratch_after = vec![Scratch::default(); function.blocks.len()];

    if is_preemptible_entry {
        encoder.keep_own_stack();
    }
    encoder.claim_stack();
    encoder.receive(function.parameters);
    for (place, &index) in layout.order.iter().enumerate() {
        let block = &function.blocks[index];
        starts[index] = encoder.values.code.slots;
        encoder.values.scratch = match graph.predecessors[index][..] {
            [only] => scratch_after[only],
            _ => Scratch::default(),
        };
        for (number, inst) in (first_numbers[index]..).zip(&block.insts) {
            encoder.inst(inst, number);
            encoder.values.release();
        }
        encoder.terminator(&block.end, layout.order.get(place + 1).copied());
        encoder.values.release();
        scratch_after[index] = encoder.values.scratch;
    }

    let mut code = encoder.values.code;
    for jump in encoder.jumps {
        if let Insn::Jump(offset) | Insn::Branch(.., offset) = &mut code.insns[jump.insn] {
            *offset = i16::try_from(starts[jump.block] as i64 - jump.next_slot as i64).ok()?;
        }
    }
    Some(code)
}

/// A jump whose distance is not known yet.
struct Jump {
    insn: usize,
    next_slot: usize,
    block: usize,
}

struct Encoder<'a> {
    values: Values<'a>,
    jumps: Vec<Jump>,
}

impl Encoder<'_> {
    /// Linux 6.13 and later give a program one stack for each CPU, even if a thread can preempt it
    /// and run it too. Each then overwrites the other's pointers, which can crash the kernel. A
    /// program with a tail call keeps its thread's stack, even if the call is never reached.
    fn keep_own_stack(&mut self) {
        let zero = RegOrImm::Imm(0);
        self.values.emit(Insn::Move(R(0), zero));
        self.values.emit(Insn::Branch(Condition::Eq, R(0), zero, 1));
        self.values.emit(Insn::CallHelper(helpers::TAIL_CALL));
    }

    /// Linux 6.18's verifier can fail when one path has not yet touched a stack slot that another
    /// path needs. Writing the deepest slot first allocates all of them on every path.
    fn claim_stack(&mut self) {
        const FEW_BYTES: u32 = 32;
        let bytes = self.values.code.stack_bytes;
        if bytes > FEW_BYTES {
            let deepest = Memory {
                base: R::FRAME,
                offset: -(bytes.min(STACK_LIMIT) as i16),
                width: Width::W8,
            };
            self.values.emit(Insn::Store(deepest, RegOrImm::Imm(0)));
        }
    }

    fn receive(&mut self, parameters: u32) {
        let mut moves = Vec::new();
        for reg in (0..parameters).map(Reg) {
            let arrives = R::argument(reg.at());
            match self.values.home(reg) {
                Some(home) => moves.push((home, arrives)),
                None => self.values.write(reg, arrives),
            }
        }
        self.values.shuffle(moves, R(5));
    }

    fn inst(&mut self, inst: &Inst, number: usize) {
        let values = &mut self.values;
        match *inst {
            Inst::Copy { dst, src } => self.copy(dst, src),
            Inst::Unary { dst, op, src } => self.unary(dst, op, src),
            Inst::Binary {
                dst,
                op,
                left,
                right,
            } => self.binary(dst, op, left, right),
            Inst::Bound { dst, src, max } => {
                let max = values.source(max);
                let work = values.workspace(dst, src, register(max));
                values.emit(Insn::Branch(Condition::ULe, work, max, 1));
                values.emit(Insn::Move(work, max));
                values.write(dst, work);
            }
            Inst::Load { dst, from, .. } => {
                let from = values.memory(from);
                let work = values.destination(dst);
                values.emit(Insn::Load(work, from));
                values.write(dst, work);
            }
            Inst::Store { to, src } => {
                let at = values.memory(to);
                let src = match src {
                    Operand::Imm(value) if to.width < Width::W64 => RegOrImm::Imm(value as i32),
                    // Linux 6.1 follows a constant through the stack only from a register.
                    _ if at.base == R::FRAME => RegOrImm::Reg(values.read(src)),
                    _ => values.source(src),
                };
                values.emit(Insn::Store(at, src));
            }
            Inst::Atomic { dst, op, at, src } => self.atomic(dst, op, at, src),
            Inst::Call {
                dst,
                callee,
                ref arguments,
                ..
            } => self.call(dst, callee, arguments, number),
        }
    }

    fn copy(&mut self, dst: Reg, src: Operand) {
        let values = &mut self.values;
        match (values.home(dst), src) {
            (Some(home), _) => values.load_into(home, src),
            (None, Operand::Reg(src))
                if values.home(src).is_none() && values.slot(src) == values.slot(dst) =>
            {
                values.forget(dst);
            }
            (None, _) => {
                let from = values.read(src);
                values.write(dst, from);
            }
        }
    }

    fn unary(&mut self, dst: Reg, op: UnaryOp, src: Operand) {
        let values = &mut self.values;
        if op == UnaryOp::ZeroExtend(Width::W32) {
            let from = values.read(src);
            let work = values.destination(dst);
            values.emit(Insn::Move32(work, RegOrImm::Reg(from)));
            return values.write(dst, work);
        }
        let work = values.workspace(dst, src, None);
        match op {
            UnaryOp::ZeroExtend(width) => {
                let mask = (u64::MAX >> (64 - bits(width))) as i32;
                values.emit(Insn::Alu(BinaryOp::And, work, RegOrImm::Imm(mask)));
            }
            UnaryOp::SignExtend(width) => {
                let spare = RegOrImm::Imm(64 - bits(width) as i32);
                values.emit(Insn::Alu(BinaryOp::Shl, work, spare));
                values.emit(Insn::Alu(BinaryOp::AShr, work, spare));
            }
            UnaryOp::ByteSwap(width) => values.emit(Insn::ToBigEndian(work, width)),
            // The JIT emits nothing for this, and the verifier takes the result for a number.
            UnaryOp::Scalar => values.emit(Insn::ToLittleEndian(work, Width::W64)),
        }
        values.write(dst, work);
    }

    fn binary(&mut self, dst: Reg, op: BinaryOp, mut left: Operand, mut right: Operand) {
        let values = &mut self.values;
        if let (BinaryOp::And, Operand::Imm(mask @ 0x8000_0000..=0xffff_ffff)) = (op, right) {
            let work = values.workspace(dst, left, None);
            values.emit(Insn::And32(work, mask as i32));
            return values.write(dst, work);
        }
        // The verifier accepts `number += pointer` too.
        if commutes(op) && values.home(dst).is_some() && values.home(dst) == values.find(right) {
            (left, right) = (right, left);
        }
        let right = values.source(right);
        let work = values.workspace(dst, left, register(right));
        values.emit(Insn::Alu(op, work, right));
        values.write(dst, work);
    }

    fn atomic(&mut self, dst: Option<Reg>, op: AtomicOp, at: Access, src: Operand) {
        let values = &mut self.values;
        let (plain, fetching) = match op {
            AtomicOp::Add => (Some(Atomic::Add), Atomic::FetchAdd),
            AtomicOp::And => (Some(Atomic::And), Atomic::FetchAnd),
            AtomicOp::Or => (Some(Atomic::Or), Atomic::FetchOr),
            AtomicOp::Exchange => (None, Atomic::Exchange),
            AtomicOp::CompareExchange(expected) => {
                values.load_into(R::RESULT, expected);
                (Some(Atomic::CompareExchange), Atomic::CompareExchange)
            }
        };
        let at = values.memory(at);
        let (op, operand) = match (dst, plain) {
            (None, Some(op)) | (_, Some(op @ Atomic::CompareExchange)) => (op, values.read(src)),
            (Some(dst), _) if values.home(dst) != Some(at.base) => {
                (fetching, values.workspace(dst, src, None))
            }
            _ => (fetching, values.scratch_copy(src)),
        };
        values.emit(Insn::Atomic(op, at, operand));
        match (dst, op) {
            (Some(dst), Atomic::CompareExchange) => values.write(dst, R::RESULT),
            (Some(dst), _) => values.write(dst, operand),
            (None, _) => {}
        }
    }

    fn call(&mut self, dst: Option<Reg>, callee: Callee, arguments: &[Operand], number: usize) {
        let values = &mut self.values;
        let saves = values.allocation.saves.get(&number).into_iter().flatten();
        let saves: Vec<_> = saves
            .filter_map(|&reg| values.home(reg).zip(values.slot(reg)))
            .collect();
        for &(home, slot) in &saves {
            values.emit(Insn::Store(slot, RegOrImm::Reg(home)));
        }

        let (mut moves, mut builds) = (Vec::new(), Vec::new());
        for (index, &argument) in arguments.iter().enumerate() {
            match values.find(argument) {
                Some(found) => moves.push((R::argument(index), found)),
                None => builds.push((R::argument(index), argument)),
            }
        }
        values.shuffle(moves, R::RESULT);
        for (machine, argument) in builds {
            values.build(machine, argument);
        }
        values.emit(match callee {
            Callee::Helper(helper) => Insn::CallHelper(helper),
            Callee::Function(id) => Insn::CallFunction(id),
            Callee::Kernel(id) => Insn::CallKernel(id),
        });

        values.scratch = Scratch::default();
        if let Some(dst) = dst {
            values.write(dst, R::RESULT);
        }
        for (home, slot) in saves {
            values.emit(Insn::Load(home, slot));
        }
    }

    fn terminator(&mut self, end: &Terminator, next: Option<usize>) {
        let last = match *end {
            Terminator::Return(value) => {
                self.values.load_into(R::RESULT, value);
                return self.values.emit(Insn::Exit);
            }
            Terminator::Jump(target) => target.at(),
            Terminator::Branch {
                condition,
                left,
                right,
                then,
                otherwise,
            } => {
                let left = self.values.read(left);
                let right = self.values.source(right);
                let (condition, taken, last) = if Some(otherwise.at()) == next {
                    (condition, then, otherwise)
                } else {
                    (negation(condition), otherwise, then)
                };
                self.jump(Insn::Branch(condition, left, right, 0), taken.at());
                last.at()
            }
        };
        if Some(last) != next {
            self.jump(Insn::Jump(0), last);
        }
    }

    fn jump(&mut self, insn: Insn, block: usize) {
        let code = &mut self.values.code;
        self.jumps.push(Jump {
            insn: code.insns.len(),
            next_slot: code.slots + 1,
            block,
        });
        code.push(insn);
    }
}

fn register(source: RegOrImm) -> Option<R> {
    match source {
        RegOrImm::Reg(machine) => Some(machine),
        RegOrImm::Imm(_) => None,
    }
}
