//! The eBPF instruction set, as far as Linux 6.1 has it.

use crate::ir::{BinaryOp, Condition, DataId, FuncId, Helper, MapId, Width};

/// A machine register.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct R(pub u8);

impl R {
    pub const RESULT: Self = Self(0);
    pub const FRAME: Self = Self(10);

    pub fn argument(index: usize) -> Self {
        Self(index as u8 + 1)
    }
}

/// The bytes of stack that a program may use, over all the frames of a call chain.
pub(super) const STACK_LIMIT: u32 = 512;

/// The bytes in one instruction slot. A 64-bit load of a constant takes two slots.
pub(super) const SLOT_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum RegOrImm {
    Reg(R),
    Imm(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Memory {
    pub base: R,
    pub offset: i16,
    pub width: Width,
}

/// The values are the immediates that select them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Atomic {
    Add = 0x00,
    FetchAdd = 0x01,
    Or = 0x40,
    FetchOr = 0x41,
    And = 0x50,
    FetchAnd = 0x51,
    Exchange = 0xe1,
    CompareExchange = 0xf1,
}

/// Something whose address the loader fills in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Symbol {
    Map(MapId),
    Data(DataId),
    Function(FuncId),
}

/// Jumps count slots from the next instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Insn {
    Move(R, RegOrImm),
    /// Clears the upper half.
    Move32(R, RegOrImm),
    Alu(BinaryOp, R, RegOrImm),
    /// Clears the upper half.
    And32(R, i32),
    ToBigEndian(R, Width),
    ToLittleEndian(R, Width),
    Wide(R, i64),
    Address(R, Symbol, u32),
    Load(R, Memory),
    Store(Memory, RegOrImm),
    Atomic(Atomic, Memory, R),
    Jump(i16),
    Branch(Condition, R, RegOrImm, i16),
    CallHelper(Helper),
    CallFunction(FuncId),
    CallKernel(u32),
    Exit,
}

/// The instructions of one function.
#[derive(Default)]
pub(super) struct Code {
    pub insns: Vec<Insn>,
    /// Their total length.
    pub slots: usize,
    /// The slots that the loader must patch.
    pub references: Vec<(usize, Symbol)>,
    pub stack_bytes: u32,
}

impl Code {
    pub fn push(&mut self, insn: Insn) {
        match insn {
            Insn::Address(_, symbol, _) => self.references.push((self.slots, symbol)),
            Insn::CallFunction(id) => self.references.push((self.slots, Symbol::Function(id))),
            _ => {}
        }
        self.slots += insn.slots();
        self.insns.push(insn);
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.slots * SLOT_BYTES);
        for insn in &self.insns {
            insn.write(&mut bytes);
        }
        bytes
    }
}

const LD: u8 = 0x00;
const LDX: u8 = 0x01;
const ST: u8 = 0x02;
const STX: u8 = 0x03;
const ALU32: u8 = 0x04;
const JMP: u8 = 0x05;
const ALU64: u8 = 0x07;
const FROM_REGISTER: u8 = 0x08;
const MEM: u8 = 0x60;
const ATOMIC: u8 = 0xc0;
const MOV: u8 = 0xb0;
const TO_LITTLE_ENDIAN: u8 = 0xd0;
const TO_BIG_ENDIAN: u8 = 0xd8;
const CALL: u8 = 0x80;
const EXIT: u8 = 0x90;
const PSEUDO_CALL: R = R(1);
const PSEUDO_KFUNC_CALL: R = R(2);
const UNUSED: R = R(0);

impl Insn {
    pub fn slots(self) -> usize {
        match self {
            Self::Wide(..) | Self::Address(..) => 2,
            _ => 1,
        }
    }

    fn write(self, out: &mut Vec<u8>) {
        let mut slot = |code: u8, dst: R, src: R, offset: i16, imm: i32| {
            out.extend([code, src.0 << 4 | dst.0]);
            out.extend(offset.to_le_bytes());
            out.extend(imm.to_le_bytes());
        };
        let mut either = |code, dst, source, offset| match source {
            RegOrImm::Reg(src) => slot(code | FROM_REGISTER, dst, src, offset, 0),
            RegOrImm::Imm(imm) => slot(code, dst, UNUSED, offset, imm),
        };
        match self {
            Self::Move(dst, src) => either(ALU64 | MOV, dst, src, 0),
            Self::Move32(dst, src) => either(ALU32 | MOV, dst, src, 0),
            Self::Alu(op, dst, src) => either(ALU64 | alu(op), dst, src, 0),
            Self::And32(dst, mask) => slot(ALU32 | alu(BinaryOp::And), dst, UNUSED, 0, mask),
            Self::ToBigEndian(dst, width) => {
                slot(ALU32 | TO_BIG_ENDIAN, dst, UNUSED, 0, width as i32 * 8);
            }
            Self::ToLittleEndian(dst, width) => {
                slot(ALU32 | TO_LITTLE_ENDIAN, dst, UNUSED, 0, width as i32 * 8);
            }
            Self::Wide(dst, value) => {
                slot(LD | size(Width::W64), dst, UNUSED, 0, value as i32);
                slot(0, UNUSED, UNUSED, 0, (value >> 32) as i32);
            }
            Self::Address(dst, _, offset) => Self::Wide(dst, offset.into()).write(out),
            Self::Load(dst, at) => slot(LDX | MEM | size(at.width), dst, at.base, at.offset, 0),
            Self::Store(at, RegOrImm::Reg(src)) => {
                slot(STX | MEM | size(at.width), at.base, src, at.offset, 0);
            }
            Self::Store(at, RegOrImm::Imm(imm)) => {
                slot(ST | MEM | size(at.width), at.base, UNUSED, at.offset, imm);
            }
            Self::Atomic(op, at, src) => {
                let code = STX | ATOMIC | size(at.width);
                slot(code, at.base, src, at.offset, op as i32);
            }
            Self::Jump(offset) => slot(JMP, UNUSED, UNUSED, offset, 0),
            Self::Branch(condition, left, right, offset) => {
                either(JMP | jump(condition), left, right, offset);
            }
            Self::CallHelper(helper) => slot(JMP | CALL, UNUSED, UNUSED, 0, helper.number as i32),
            Self::CallFunction(_) => slot(JMP | CALL, UNUSED, PSEUDO_CALL, 0, -1),
            Self::CallKernel(id) => slot(JMP | CALL, UNUSED, PSEUDO_KFUNC_CALL, 0, id as i32),
            Self::Exit => slot(JMP | EXIT, UNUSED, UNUSED, 0, 0),
        }
    }
}

pub(super) fn commutes(op: BinaryOp) -> bool {
    use BinaryOp::{Add, And, Mul, Or, Xor};
    matches!(op, Add | Mul | And | Or | Xor)
}

fn size(width: Width) -> u8 {
    match width {
        Width::W32 => 0x00,
        Width::W16 => 0x08,
        Width::W8 => 0x10,
        Width::W64 => 0x18,
    }
}

fn alu(op: BinaryOp) -> u8 {
    match op {
        BinaryOp::Add => 0x00,
        BinaryOp::Sub => 0x10,
        BinaryOp::Mul => 0x20,
        BinaryOp::UDiv => 0x30,
        BinaryOp::Or => 0x40,
        BinaryOp::And => 0x50,
        BinaryOp::Shl => 0x60,
        BinaryOp::LShr => 0x70,
        BinaryOp::URem => 0x90,
        BinaryOp::Xor => 0xa0,
        BinaryOp::AShr => 0xc0,
    }
}

fn jump(condition: Condition) -> u8 {
    match condition {
        Condition::Eq => 0x10,
        Condition::UGt => 0x20,
        Condition::UGe => 0x30,
        Condition::Ne => 0x50,
        Condition::SGt => 0x60,
        Condition::SGe => 0x70,
        Condition::ULt => 0xa0,
        Condition::ULe => 0xb0,
        Condition::SLt => 0xc0,
        Condition::SLe => 0xd0,
    }
}
