//! Where a register can be treated as a value, because it will not change again.

use crate::backend::graph::Graph;
use crate::backend::operands::Inputs;
use crate::ir::{Function, Operand, Reg};

/// A block, and an index among its instructions.
pub(super) type Position = (usize, usize);

pub(super) struct Definitions {
    count: Vec<u32>,
    /// No assignment can follow any position after this one.
    last: Vec<Position>,
}

impl Definitions {
    pub fn new(function: &Function, graph: &Graph) -> Self {
        let mut count = vec![0; function.registers as usize];
        count[..function.parameters as usize].fill(1);
        let mut last = vec![(0, 0); count.len()];
        for (index, block) in function.blocks.iter().enumerate() {
            for (offset, inst) in block.insts.iter().enumerate() {
                if let Some(reg) = inst.written() {
                    count[reg.at()] += 1;
                    last[reg.at()] =
                        graph.loop_end[index].map_or((index, offset), |end| (end, usize::MAX));
                }
            }
        }
        Self { count, last }
    }

    pub fn count(&self, reg: Reg) -> u32 {
        self.count[reg.at()]
    }

    pub fn is_single(&self, reg: Reg) -> bool {
        self.count(reg) == 1
    }

    /// Whether `operand` means the same at `position` and everywhere that it dominates.
    pub fn is_settled(&self, operand: Operand, position: Position) -> bool {
        match operand {
            Operand::Reg(reg) => self.is_single(reg) || self.last[reg.at()] < position,
            _ => true,
        }
    }

    pub fn inputs_are_settled(&self, user: &impl Inputs, position: Position) -> bool {
        let mut settled = true;
        user.inputs(|&operand| settled &= self.is_settled(operand, position));
        settled
    }
}
