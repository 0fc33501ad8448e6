//! What each instruction reads and writes, and where each block leads.

use crate::ir::{AtomicOp, BlockId, Contents, Data, Inst, Operand, Reg, Terminator};

impl Reg {
    pub(super) fn at(self) -> usize {
        self.0 as usize
    }
}

impl BlockId {
    pub(super) fn at(self) -> usize {
        self.0 as usize
    }
}

impl Data {
    pub(super) fn byte_count(&self) -> usize {
        match &self.contents {
            Contents::Zeroed { size } => *size as usize,
            Contents::ReadOnly(bytes) => bytes.len(),
        }
    }
}

/// One traversal for shared and for mutable references.
macro_rules! visit_inputs {
    ($inst:expr, $visit:ident, $($borrow:tt)+) => {
        match $inst {
            Inst::Copy { src, .. } | Inst::Unary { src, .. } => $visit(src),
            Inst::Binary { left, right, .. } | Inst::Bound { src: left, max: right, .. } => {
                $visit(left);
                $visit(right);
            }
            Inst::Load { from, .. } => $visit($($borrow)+ from.base),
            Inst::Store { to, src } => {
                $visit($($borrow)+ to.base);
                $visit(src);
            }
            Inst::Atomic { op, at, src, .. } => {
                $visit($($borrow)+ at.base);
                $visit(src);
                if let AtomicOp::CompareExchange(expected) = op {
                    $visit(expected);
                }
            }
            Inst::Call { arguments, .. } => {
                for argument in arguments {
                    $visit(argument);
                }
            }
        }
    };
}

/// An instruction or a terminator.
pub(super) trait Inputs {
    fn inputs(&self, visit: impl FnMut(&Operand));

    fn inputs_mut(&mut self, visit: impl FnMut(&mut Operand));

    fn reads(&self, mut visit: impl FnMut(Reg)) {
        self.inputs(|operand| {
            if let Operand::Reg(reg) = operand {
                visit(*reg);
            }
        });
    }

    fn reads_mut(&mut self, mut visit: impl FnMut(&mut Reg)) {
        self.inputs_mut(|operand| {
            if let Operand::Reg(reg) = operand {
                visit(reg);
            }
        });
    }
}

impl Inputs for Inst {
    fn inputs(&self, mut visit: impl FnMut(&Operand)) {
        visit_inputs!(self, visit, &);
    }

    fn inputs_mut(&mut self, mut visit: impl FnMut(&mut Operand)) {
        visit_inputs!(self, visit, &mut);
    }
}

impl Inputs for Terminator {
    fn inputs(&self, mut visit: impl FnMut(&Operand)) {
        self.clone().inputs_mut(|operand| visit(operand));
    }

    fn inputs_mut(&mut self, mut visit: impl FnMut(&mut Operand)) {
        match self {
            Self::Jump(_) => {}
            Self::Branch { left, right, .. } => {
                visit(left);
                visit(right);
            }
            Self::Return(value) => visit(value),
        }
    }
}

impl Inst {
    pub(super) fn written(&self) -> Option<Reg> {
        match *self {
            Self::Copy { dst, .. }
            | Self::Unary { dst, .. }
            | Self::Binary { dst, .. }
            | Self::Bound { dst, .. }
            | Self::Load { dst, .. } => Some(dst),
            Self::Atomic { dst, .. } | Self::Call { dst, .. } => dst,
            Self::Store { .. } => None,
        }
    }

    pub(super) fn written_mut(&mut self) -> Option<&mut Reg> {
        match self {
            Self::Copy { dst, .. }
            | Self::Unary { dst, .. }
            | Self::Binary { dst, .. }
            | Self::Bound { dst, .. }
            | Self::Load { dst, .. } => Some(dst),
            Self::Atomic { dst, .. } | Self::Call { dst, .. } => dst.as_mut(),
            Self::Store { .. } => None,
        }
    }

    /// Whether its result depends on its operands alone, and it does nothing else.
    pub(super) fn is_pure(&self) -> bool {
        match *self {
            Self::Load { stable, .. } | Self::Call { stable, .. } => stable,
            Self::Store { .. } | Self::Atomic { .. } => false,
            _ => true,
        }
    }

    /// Whether it must run even if its result is unused.
    pub(super) fn has_effect(&self) -> bool {
        !self.is_pure() && !matches!(self, Self::Load { .. })
    }
}

impl Terminator {
    pub(super) fn targets(&self) -> impl DoubleEndedIterator<Item = usize> + use<> {
        let targets = match *self {
            Self::Jump(target) => [Some(target), None],
            Self::Branch {
                then, otherwise, ..
            } => [Some(then), Some(otherwise)],
            Self::Return(_) => [None, None],
        };
        targets.into_iter().flatten().map(BlockId::at)
    }

    pub(super) fn retarget(&mut self, mut new: impl FnMut(usize) -> usize) {
        let mut visit = |target: &mut BlockId| *target = BlockId(new(target.at()) as u32);
        match self {
            Self::Jump(target) => visit(target),
            Self::Branch {
                then, otherwise, ..
            } => {
                visit(then);
                visit(otherwise);
            }
            Self::Return(_) => {}
        }
    }
}
