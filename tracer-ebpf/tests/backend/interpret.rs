//! What the IR means, written down apart from the compiler.

use tracer_ebpf::ir::{
    Access, AtomicOp, BinaryOp, Callee, Condition, Inst, Module, Operand, Terminator, UnaryOp,
    Width,
};

use crate::sketch::MEMORY_BYTES;

/// Memory holds the data section, then the context, then the frames.
pub struct Interpreter<'a> {
    module: &'a Module,
    memory: Vec<u8>,
}

fn truncate(value: u64, width: Width) -> u64 {
    value & u64::MAX >> (64 - 8 * width as u32)
}

fn unary(op: UnaryOp, value: u64) -> u64 {
    match op {
        UnaryOp::ZeroExtend(width) | UnaryOp::ByteSwap(width @ Width::W8) => truncate(value, width),
        UnaryOp::SignExtend(Width::W8) => value as i8 as u64,
        UnaryOp::SignExtend(Width::W16) => value as i16 as u64,
        UnaryOp::SignExtend(Width::W32) => value as i32 as u64,
        UnaryOp::ByteSwap(Width::W16) => (value as u16).swap_bytes().into(),
        UnaryOp::ByteSwap(Width::W32) => (value as u32).swap_bytes().into(),
        UnaryOp::ByteSwap(Width::W64) => value.swap_bytes(),
        UnaryOp::SignExtend(Width::W64) | UnaryOp::Scalar => value,
    }
}

fn binary(op: BinaryOp, a: u64, b: u64) -> u64 {
    match op {
        BinaryOp::Add => a.wrapping_add(b),
        BinaryOp::Sub => a.wrapping_sub(b),
        BinaryOp::Mul => a.wrapping_mul(b),
        BinaryOp::UDiv => a.checked_div(b).unwrap_or(0),
        BinaryOp::URem => a.checked_rem(b).unwrap_or(a),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Shl => a.wrapping_shl(b as u32),
        BinaryOp::LShr => a.wrapping_shr(b as u32),
        BinaryOp::AShr => (a as i64).wrapping_shr(b as u32) as u64,
    }
}

fn holds(condition: Condition, a: u64, b: u64) -> bool {
    let (x, y) = (a as i64, b as i64);
    match condition {
        Condition::Eq => a == b,
        Condition::Ne => a != b,
        Condition::ULt => a < b,
        Condition::ULe => a <= b,
        Condition::UGt => a > b,
        Condition::UGe => a >= b,
        Condition::SLt => x < y,
        Condition::SLe => x <= y,
        Condition::SGt => x > y,
        Condition::SGe => x >= y,
    }
}

impl<'a> Interpreter<'a> {
    pub fn new(module: &'a Module) -> Self {
        let memory = vec![0; MEMORY_BYTES];
        Self { module, memory }
    }

    pub fn memory(&self) -> &[u8] {
        &self.memory[..MEMORY_BYTES]
    }

    pub fn run(&mut self, arguments: [u64; 12]) -> u32 {
        self.memory.truncate(MEMORY_BYTES);
        self.memory.extend(arguments.map(u64::to_le_bytes).concat());
        self.call(0, vec![MEMORY_BYTES as u64]) as u32
    }

    fn load(&self, (address, width): (usize, Width)) -> u64 {
        let bytes = self.memory[address..][..width as usize].iter().rev();
        bytes.fold(0, |word, &byte| word << 8 | u64::from(byte))
    }

    fn store(&mut self, (address, width): (usize, Width), value: u64) {
        let size = width as usize;
        self.memory[address..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
    }

    fn call(&mut self, function: usize, mut registers: Vec<u64>) -> u64 {
        let module = self.module;
        let function = &module.programs[0].functions[function];
        registers.resize(function.registers as usize, 0);
        let frame = self.memory.len();
        self.memory.resize(frame + function.frame_size as usize, 0);
        let value_in = |registers: &[u64], operand| match operand {
            Operand::Reg(reg) => registers[reg.0 as usize],
            Operand::Imm(value) => value as u64,
            Operand::Late(index) => module.late[index as usize] as u64,
            Operand::Stack(offset) => frame as u64 + u64::from(offset),
            Operand::Data(_, offset) => offset.into(),
            Operand::Map(_) | Operand::Function(_) => panic!("{operand:?} is not generated"),
        };
        let mut block = &function.blocks[0];
        loop {
            for inst in &block.insts {
                if let Some((dst, result)) =
                    self.step(inst, |operand| value_in(&registers, operand))
                {
                    registers[dst as usize] = result;
                }
            }
            let value = |operand| value_in(&registers, operand);
            let next = match block.end {
                Terminator::Return(result) => return value(result),
                Terminator::Jump(target) => target,
                Terminator::Branch {
                    condition,
                    left,
                    right,
                    then,
                    ..
                } if holds(condition, value(left), value(right)) => then,
                Terminator::Branch { otherwise, .. } => otherwise,
            };
            block = &function.blocks[next.0 as usize];
        }
    }

    fn step(&mut self, inst: &Inst, value: impl Fn(Operand) -> u64) -> Option<(u32, u64)> {
        let place = |at: Access| {
            let address = value(at.base).wrapping_add_signed(at.offset.into());
            (address as usize, at.width)
        };
        let (dst, result) = match *inst {
            Inst::Copy { dst, src } => (dst, value(src)),
            Inst::Unary { dst, op, src } => (dst, unary(op, value(src))),
            Inst::Binary {
                dst,
                op,
                left,
                right,
            } => (dst, binary(op, value(left), value(right))),
            Inst::Bound { dst, src, max } => (dst, value(src).min(value(max))),
            Inst::Load { dst, from, .. } => (dst, self.load(place(from))),
            Inst::Store { to, src } => {
                self.store(place(to), value(src));
                return None;
            }
            Inst::Atomic { dst, op, at, src } => {
                let (old, src) = (self.load(place(at)), value(src));
                let new = match op {
                    AtomicOp::Add => old.wrapping_add(src),
                    AtomicOp::And => old & src,
                    AtomicOp::Or => old | src,
                    AtomicOp::CompareExchange(guess) if truncate(value(guess), at.width) != old => {
                        old
                    }
                    AtomicOp::Exchange | AtomicOp::CompareExchange(_) => src,
                };
                self.store(place(at), new);
                (dst?, old)
            }
            Inst::Call {
                dst,
                callee,
                ref arguments,
                ..
            } => {
                let Callee::Function(id) = callee else {
                    panic!("{callee:?} is not generated");
                };
                let result =
                    self.call(id.0 as usize, arguments.iter().map(|&a| value(a)).collect());
                (dst?, result)
            }
        };
        Some((dst.0, result))
    }
}
