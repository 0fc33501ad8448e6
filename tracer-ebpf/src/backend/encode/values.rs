//! Brings operands into machine registers and puts results away.
//!
//! r4 and r5 are never allocated. They carry constants and spilled values, and remember what they
//! hold, so that a run of uses loads once.

use crate::backend::allocate::Allocation;
use crate::backend::isa::{Code, Insn, Memory, R, RegOrImm, Symbol};
use crate::ir::{Access, BinaryOp, Operand, Reg, Width};

const SCRATCH: [R; 2] = [R(4), R(5)];

#[derive(Clone, Copy, Default)]
pub(super) struct Scratch {
    holds: [Option<Operand>; 2],
    /// Taken by the instruction being encoded.
    busy: [bool; 2],
    latest: usize,
}

pub(super) struct Values<'a> {
    pub allocation: &'a Allocation,
    pub code: Code,
    pub scratch: Scratch,
}

fn scratch_index(machine: R) -> Option<usize> {
    SCRATCH.iter().position(|&scratch| scratch == machine)
}

impl Values<'_> {
    pub fn emit(&mut self, insn: Insn) {
        self.code.push(insn);
    }

    /// Frees the scratch registers for the next instruction.
    pub fn release(&mut self) {
        self.scratch.busy = [false; 2];
    }

    /// Spill slots lie at the top of the stack, where x86 reaches them with shorter instructions.
    pub fn slot(&self, reg: Reg) -> Option<Memory> {
        self.allocation.slots[reg.at()].map(|slot| Memory {
            base: R::FRAME,
            offset: -8 * (i16::from(slot) + 1),
            width: Width::W64,
        })
    }

    fn frame_offset(&self, offset: u32) -> i32 {
        offset as i32 - self.code.stack_bytes as i32
    }

    pub fn home(&self, reg: Reg) -> Option<R> {
        self.allocation.registers[reg.at()]
    }

    /// The register that holds `operand` now.
    pub fn find(&self, operand: Operand) -> Option<R> {
        if let Operand::Reg(reg) = operand
            && let Some(home) = self.home(reg)
        {
            return Some(home);
        }
        let mut holds = self.scratch.holds.iter();
        let index = holds.position(|&held| held == Some(operand))?;
        Some(SCRATCH[index])
    }

    fn reserve(&mut self, index: usize) -> R {
        self.scratch.busy[index] = true;
        self.scratch.latest = index;
        SCRATCH[index]
    }

    /// A free scratch register: an empty one, or the one used longer ago.
    fn temporary(&mut self) -> R {
        let Scratch {
            holds,
            busy,
            latest,
        } = self.scratch;
        let worth = |index: usize| (busy[index], holds[index].is_some(), index == latest);
        let index = usize::from(worth(1) < worth(0));
        debug_assert!(!busy[index], "an instruction needs three scratch registers");
        self.scratch.holds[index] = None;
        self.reserve(index)
    }

    pub fn copy(&mut self, dst: R, src: R) {
        if dst != src {
            self.emit(Insn::Move(dst, RegOrImm::Reg(src)));
        }
    }

    /// Builds `operand` in `dst` without looking at the scratch registers.
    pub fn build(&mut self, dst: R, operand: Operand) {
        let insn = match operand {
            Operand::Reg(reg) => match (self.home(reg), self.slot(reg)) {
                (Some(home), _) => return self.copy(dst, home),
                (None, Some(slot)) => Insn::Load(dst, slot),
                (None, None) => unreachable!("a register that is read has a place"),
            },
            Operand::Imm(value) => match (i32::try_from(value), u32::try_from(value)) {
                (Ok(value), _) => Insn::Move(dst, RegOrImm::Imm(value)),
                (_, Ok(value)) => Insn::Move32(dst, RegOrImm::Imm(value as i32)),
                _ => Insn::Wide(dst, value),
            },
            Operand::Stack(offset) => {
                self.copy(dst, R::FRAME);
                Insn::Alu(BinaryOp::Add, dst, RegOrImm::Imm(self.frame_offset(offset)))
            }
            Operand::Data(id, offset) => Insn::Address(dst, Symbol::Data(id), offset),
            Operand::Map(id) => Insn::Address(dst, Symbol::Map(id), 0),
            Operand::Function(id) => Insn::Address(dst, Symbol::Function(id), 0),
            Operand::Late(_) => unreachable!("the optimiser resolves late constants"),
        };
        self.emit(insn);
    }

    pub fn load_into(&mut self, dst: R, operand: Operand) {
        match self.find(operand) {
            Some(src) => self.copy(dst, src),
            None => self.build(dst, operand),
        }
    }

    /// A register that holds `operand`, to be read only.
    pub fn read(&mut self, operand: Operand) -> R {
        if let Some(found) = self.find(operand) {
            return scratch_index(found).map_or(found, |index| self.reserve(index));
        }
        let scratch = self.temporary();
        self.build(scratch, operand);
        self.scratch.holds[self.scratch.latest] = Some(operand);
        scratch
    }

    pub fn source(&mut self, operand: Operand) -> RegOrImm {
        match operand {
            Operand::Imm(value) if let Ok(value) = value.try_into() => RegOrImm::Imm(value),
            _ => RegOrImm::Reg(self.read(operand)),
        }
    }

    /// A scratch register that holds `operand` and may be overwritten.
    pub fn scratch_copy(&mut self, operand: Operand) -> R {
        if let Some(index) = self.find(operand).and_then(scratch_index)
            && !self.scratch.busy[index]
        {
            self.scratch.holds[index] = None;
            return self.reserve(index);
        }
        let scratch = self.temporary();
        self.load_into(scratch, operand);
        scratch
    }

    /// A register in which to turn `operand` into `dst`, while `keep` is still to be read.
    pub fn workspace(&mut self, dst: Reg, operand: Operand, keep: Option<R>) -> R {
        match self.home(dst) {
            Some(home) if Some(home) != keep || self.find(operand) == keep => {
                self.load_into(home, operand);
                home
            }
            _ => self.scratch_copy(operand),
        }
    }

    /// A register for a result that does not depend on what the register held.
    pub fn destination(&mut self, dst: Reg) -> R {
        self.home(dst).unwrap_or_else(|| self.temporary())
    }

    /// Makes what `from` holds the value of `dst`.
    pub fn write(&mut self, dst: Reg, from: R) {
        if let Some(home) = self.home(dst) {
            return self.copy(home, from);
        }
        if let Some(slot) = self.slot(dst) {
            self.emit(Insn::Store(slot, RegOrImm::Reg(from)));
        }
        self.forget(dst);
        if let Some(index) = scratch_index(from) {
            self.scratch.holds[index] = Some(Operand::Reg(dst));
        }
    }

    pub fn forget(&mut self, reg: Reg) {
        for held in &mut self.scratch.holds {
            held.take_if(|held| *held == Operand::Reg(reg));
        }
    }

    /// Takes at most one scratch register.
    pub fn memory(&mut self, access: Access) -> Memory {
        let at = |base, offset| Memory {
            base,
            offset,
            width: access.width,
        };
        let near = |start: i64| i16::try_from(start + i64::from(access.offset));
        match access.base {
            Operand::Stack(start) if let Ok(offset) = near(self.frame_offset(start).into()) => {
                at(R::FRAME, offset)
            }
            Operand::Data(id, start) if let Ok(offset) = near(start.into()) => {
                at(self.read(Operand::Data(id, 0)), offset)
            }
            base if let Ok(offset) = near(0) => at(self.read(base), offset),
            base => {
                let base = self.scratch_copy(base);
                self.emit(Insn::Alu(BinaryOp::Add, base, RegOrImm::Imm(access.offset)));
                at(base, 0)
            }
        }
    }

    /// Makes all the moves, each a destination and a source, as if at once. `spare` is no
    /// destination, so nothing needs it by the time that only cycles are left.
    pub fn shuffle(&mut self, mut moves: Vec<(R, R)>, spare: R) {
        moves.retain(|(dst, src)| dst != src);
        while let Some(&(_, blocked)) = moves.first() {
            let is_read = |machine| moves.iter().any(|&(_, src)| src == machine);
            if let Some(ready) = moves.iter().position(|&(dst, _)| !is_read(dst)) {
                let (dst, src) = moves.remove(ready);
                self.copy(dst, src);
            } else {
                self.copy(spare, blocked);
                moves[0].1 = spare;
            }
        }
    }
}
