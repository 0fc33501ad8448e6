//! Constant folding and algebraic simplification of one instruction, given how its operands were
//! computed.

use crate::backend::print::bits;
use crate::ir::Operand::Imm;
use crate::ir::{
    Access, BinaryOp, Condition, Contents, Inst, Module, Operand, Reg, UnaryOp, Width,
};

/// How a register was computed from operands that cannot change.
#[derive(Clone, Copy)]
enum Origin {
    Unknown,
    Unary(UnaryOp, Operand),
    WithConstant(BinaryOp, Operand, i64),
}

pub(super) struct Folder<'a> {
    module: &'a Module,
    frame_size: u32,
    origins: Vec<Origin>,
    /// Known unsigned upper bounds. A mask or bound that they show to be needless is removed, so
    /// they may hold only what the oldest verifier can prove too: nothing about division or byte
    /// swaps, and nothing learnt from a branch, which the verifier forgets when a register is
    /// spilled.
    ceilings: Vec<u64>,
}

fn mask(width: Width) -> u64 {
    u64::MAX >> (64 - bits(width))
}

/// Every bit that a number up to `ceiling` can have.
fn possible_bits(ceiling: u64) -> u64 {
    u64::MAX.checked_shr(ceiling.leading_zeros()).unwrap_or(0)
}

fn evaluate_unary(op: UnaryOp, value: i64) -> i64 {
    match op {
        UnaryOp::ZeroExtend(width) => value & mask(width) as i64,
        UnaryOp::SignExtend(width) => value << (64 - bits(width)) >> (64 - bits(width)),
        UnaryOp::ByteSwap(width) => ((value as u64).swap_bytes() >> (64 - bits(width))) as i64,
        UnaryOp::Scalar => value,
    }
}

fn evaluate(op: BinaryOp, left: i64, right: i64) -> i64 {
    let (a, b) = (left as u64, right as u64);
    match op {
        BinaryOp::Add => left.wrapping_add(right),
        BinaryOp::Sub => left.wrapping_sub(right),
        BinaryOp::Mul => left.wrapping_mul(right),
        BinaryOp::UDiv => a.checked_div(b).unwrap_or(0) as i64,
        BinaryOp::URem => a.checked_rem(b).unwrap_or(a) as i64,
        BinaryOp::And => left & right,
        BinaryOp::Or => left | right,
        BinaryOp::Xor => left ^ right,
        BinaryOp::Shl => left << (b & 63),
        BinaryOp::LShr => (a >> (b & 63)) as i64,
        BinaryOp::AShr => left >> (b & 63),
    }
}

impl<'a> Folder<'a> {
    pub fn new(module: &'a Module, frame_size: u32, registers: usize) -> Self {
        Self {
            module,
            frame_size,
            origins: vec![Origin::Unknown; registers],
            ceilings: vec![u64::MAX; registers],
        }
    }

    /// Notes the only definition of a register, whose operands are settled.
    pub fn set_origin(&mut self, inst: &Inst) {
        match *inst {
            Inst::Unary { dst, op, src } => self.origins[dst.at()] = Origin::Unary(op, src),
            Inst::Binary {
                dst,
                op,
                left,
                right: Imm(right),
            } => self.origins[dst.at()] = Origin::WithConstant(op, left, right),
            _ => {}
        }
    }

    pub fn set_ceiling(&mut self, reg: Reg, ceiling: u64) {
        self.ceilings[reg.at()] = ceiling;
    }

    fn origin(&self, operand: Operand) -> Origin {
        match operand {
            Operand::Reg(reg) => self.origins[reg.at()],
            _ => Origin::Unknown,
        }
    }

    pub fn ceiling(&self, operand: Operand) -> u64 {
        match operand {
            Operand::Reg(reg) => self.ceilings[reg.at()],
            Imm(value) => value as u64,
            _ => u64::MAX,
        }
    }

    pub fn result_ceiling(&self, inst: &Inst) -> u64 {
        match *inst {
            Inst::Copy { src, .. } => self.ceiling(src),
            Inst::Unary {
                op: UnaryOp::ZeroExtend(width),
                ..
            }
            | Inst::Load {
                from: Access { width, .. },
                ..
            } => mask(width),
            Inst::Bound { max, .. } => self.ceiling(max),
            Inst::Binary {
                op, left, right, ..
            } => {
                let (a, b) = (self.ceiling(left), self.ceiling(right));
                let small = a.max(b) <= u32::MAX.into();
                match (op, right) {
                    (BinaryOp::And, _) => a.min(b),
                    (BinaryOp::LShr, Imm(count)) => a >> (count & 63),
                    (BinaryOp::Shl, Imm(count @ 0..32)) if small => a << count,
                    (BinaryOp::Add, _) if small => a + b,
                    (BinaryOp::Mul, _) if small => a * b,
                    (BinaryOp::Or | BinaryOp::Xor, _) => possible_bits(a | b),
                    _ => u64::MAX,
                }
            }
            _ => u64::MAX,
        }
    }

    pub fn fold(&self, inst: &mut Inst) {
        match inst {
            &mut Inst::Unary { dst, op, src } => *inst = self.unary(dst, op, src),
            &mut Inst::Binary {
                dst,
                op,
                left,
                right,
            } => *inst = self.binary(dst, op, left, right),
            &mut Inst::Bound { dst, src, max } => match src {
                _ if self.ceiling(src) <= self.ceiling(max) => *inst = Inst::Copy { dst, src },
                Imm(_) => *inst = Inst::Copy { dst, src: max },
                _ => {}
            },
            Inst::Load { dst, from, .. } => {
                self.access(from);
                if let Some(value) = self.read_only(*from) {
                    let (dst, src) = (*dst, Imm(value));
                    *inst = Inst::Copy { dst, src };
                }
            }
            Inst::Store { to, src } => {
                self.access(to);
                *src = self.low_bytes(*src, to.width);
            }
            Inst::Atomic { at, .. } => self.access(at),
            Inst::Copy { .. } | Inst::Call { .. } => {}
        }
    }

    /// A cheaper left operand that gives a branch the same outcome.
    pub fn comparison(&self, condition: Condition, left: Operand, right: Operand) -> Operand {
        if let (Condition::Eq | Condition::Ne, Imm(constant)) = (condition, right)
            && let Origin::Unary(UnaryOp::SignExtend(width), narrow) = self.origin(left)
            && self.ceiling(narrow) <= mask(width)
            && constant as u64 <= mask(width) >> 1
        {
            return narrow;
        }
        left
    }

    /// The simplest operand with the same low bytes.
    fn low_bytes(&self, operand: Operand, width: Width) -> Operand {
        match self.origin(operand) {
            Origin::Unary(UnaryOp::ZeroExtend(from) | UnaryOp::SignExtend(from), inner)
                if from >= width =>
            {
                inner
            }
            _ => operand,
        }
    }

    fn access(&self, access: &mut Access) {
        if let Origin::WithConstant(BinaryOp::Add, base, constant) = self.origin(access.base)
            && let Ok(offset) = i16::try_from(constant.saturating_add(access.offset.into()))
        {
            (access.base, access.offset) = (base, offset.into());
        }
        if let Some(base) = self.displace(access.base, access.offset.into()) {
            (access.base, access.offset) = (base, 0);
        }
    }

    /// A constant address plus a constant, if the kernel lets an instruction name it.
    fn displace(&self, address: Operand, by: i64) -> Option<Operand> {
        let moved = |offset: u32| u32::try_from(by.checked_add(offset.into())?).ok();
        match address {
            Operand::Stack(offset) => moved(offset)
                .filter(|&offset| offset <= self.frame_size)
                .map(Operand::Stack),
            Operand::Data(id, offset) => moved(offset)
                .filter(|&offset| (offset as usize) < self.module.data[id.0 as usize].byte_count())
                .map(|offset| Operand::Data(id, offset)),
            _ => None,
        }
    }

    fn read_only(&self, access: Access) -> Option<i64> {
        let (Operand::Data(id, offset), 0) = (access.base, access.offset) else {
            return None;
        };
        let Contents::ReadOnly(bytes) = &self.module.data[id.0 as usize].contents else {
            return None;
        };
        let bytes = bytes.get(offset as usize..)?.get(..access.width as usize)?;
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        Some(i64::from_le_bytes(word))
    }

    fn unary(&self, dst: Reg, op: UnaryOp, src: Operand) -> Inst {
        use UnaryOp::{ByteSwap, Scalar, SignExtend, ZeroExtend};
        let copy = |src| Inst::Copy { dst, src };
        if let Imm(value) = src {
            return copy(Imm(evaluate_unary(op, value)));
        }
        match (op, self.origin(src)) {
            (ZeroExtend(width), _) if self.ceiling(src) <= mask(width) => copy(src),
            (SignExtend(width), _) if self.ceiling(src) <= mask(width) >> 1 => copy(src),
            (SignExtend(Width::W64), _) | (Scalar, Origin::Unary(Scalar, _)) => copy(src),
            (SignExtend(width), Origin::Unary(SignExtend(from), _)) if from <= width => copy(src),
            (ByteSwap(Width::W8), _) => self.unary(dst, ZeroExtend(Width::W8), src),
            (ZeroExtend(width) | SignExtend(width) | ByteSwap(width), _)
                if self.low_bytes(src, width) != src =>
            {
                self.unary(dst, op, self.low_bytes(src, width))
            }
            _ => Inst::Unary { dst, op, src },
        }
    }

    fn binary(&self, dst: Reg, op: BinaryOp, left: Operand, right: Operand) -> Inst {
        use BinaryOp::{AShr, Add, And, LShr, Mul, Or, Shl, Sub, UDiv, URem, Xor};
        let copy = |src| Inst::Copy { dst, src };
        let unchanged = Inst::Binary {
            dst,
            op,
            left,
            right,
        };
        let constant = match (op, left, right) {
            (_, Imm(left), Imm(right)) => return copy(Imm(evaluate(op, left, right))),
            (_, _, Imm(constant)) => constant,
            (Add | Mul | And | Or | Xor, Imm(_), _) => return self.binary(dst, op, right, left),
            (Sub | Xor, ..) if left == right => return copy(Imm(0)),
            (And | Or, ..) if left == right => return copy(left),
            _ => return unchanged,
        };
        let again = |op, left, constant| self.binary(dst, op, left, Imm(constant));
        let power_of_two = (constant as u64).is_power_of_two();
        let logarithm = constant.trailing_zeros().into();
        let ceiling = self.ceiling(left);
        match (op, constant) {
            (Add | Or | Xor | Shl | LShr | AShr | URem, 0) => copy(left),
            (Mul | UDiv, 0) => copy(Imm(0)),
            (Sub, _) => again(Add, left, constant.wrapping_neg()),
            (Mul, _) if power_of_two => again(Shl, left, logarithm),
            (UDiv, _) if power_of_two => again(LShr, left, logarithm),
            (URem, _) if power_of_two => again(And, left, constant.wrapping_sub(1)),
            (Shl | LShr | AShr, ..0 | 64..) => again(op, left, constant & 63),
            (AShr, _) if ceiling as i64 >= 0 => again(LShr, left, constant),
            (LShr, _) if ceiling >> constant == 0 => copy(Imm(0)),
            (And, _) if possible_bits(ceiling) & constant as u64 == 0 => copy(Imm(0)),
            (And, _) if possible_bits(ceiling) & !constant as u64 == 0 => copy(left),
            (And, 0xffff_ffff) => self.unary(dst, UnaryOp::ZeroExtend(Width::W32), left),
            (Add, _) if let Some(address) = self.displace(left, constant) => copy(address),
            _ => match (op, self.origin(left)) {
                (Add | Mul | And | Or | Xor, Origin::WithConstant(first, inner, earlier))
                    if first == op =>
                {
                    again(op, inner, evaluate(op, earlier, constant))
                }
                (Shl | LShr | AShr, Origin::WithConstant(first, inner, earlier))
                    if first == op && earlier + constant < 64 =>
                {
                    again(op, inner, earlier + constant)
                }
                (
                    And,
                    Origin::Unary(UnaryOp::ZeroExtend(from) | UnaryOp::SignExtend(from), inner),
                ) if constant as u64 <= mask(from) => again(And, inner, constant),
                _ => unchanged,
            },
        }
    }
}
