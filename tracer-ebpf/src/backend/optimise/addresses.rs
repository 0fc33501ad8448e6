//! Recomputes `base + constant` at each call that takes it.
//!
//! Moving it into the argument register would take one instruction and this takes two, but the many
//! addresses within one buffer then need only one of the four registers that survive calls.

use std::mem;

use super::definitions::Definitions;
use crate::backend::graph::Graph;
use crate::backend::operands::Inputs;
use crate::ir::{BinaryOp, Function, Inst, Operand, Reg};

pub(super) fn recompute(function: &mut Function, graph: &Graph) {
    let definitions = Definitions::new(function, graph);
    let mut reads = vec![0_u32; function.registers as usize];
    for inst in function.blocks.iter().flat_map(|block| &block.insts) {
        inst.reads(|reg| reads[reg.at()] += 1);
    }
    let mut sums = vec![None; reads.len()];
    for (index, block) in function.blocks.iter_mut().enumerate() {
        for (offset, mut inst) in mem::take(&mut block.insts).into_iter().enumerate() {
            match inst {
                Inst::Binary {
                    dst,
                    op: BinaryOp::Add,
                    left: left @ Operand::Reg(base),
                    right: right @ Operand::Imm(_),
                } if reads[base.at()] > 1
                    && definitions.is_single(dst)
                    && definitions.is_settled(left, (index, offset)) =>
                {
                    sums[dst.at()] = Some((left, right));
                }
                Inst::Call { .. } => inst.reads_mut(|argument| {
                    if let Some((left, right)) = sums[argument.at()] {
                        *argument = Reg(function.registers);
                        function.registers += 1;
                        block.insts.push(Inst::Binary {
                            dst: *argument,
                            op: BinaryOp::Add,
                            left,
                            right,
                        });
                    }
                }),
                _ => {}
            }
            block.insts.push(inst);
        }
    }
}
