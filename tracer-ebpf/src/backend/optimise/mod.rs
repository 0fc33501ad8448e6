//! The optimiser. It leaves the blocks reachable and numbered in [`graph::order`].
//!
//! [`graph::order`]: super::graph::order

mod addresses;
mod blocks;
mod compare;
mod dead;
mod definitions;
mod fold;
mod rename;
mod simplify;
mod sink;

use std::mem;

use super::graph::Graph;
use super::operands::Inputs;
use crate::ir::{Block, BlockId, Function, Inst, Module, Operand, Terminator};
pub(super) use compare::negation;

/// One round exposes work for the next, but almost nothing is left after three.
const MAX_ROUNDS: usize = 6;

/// How far a result is kept, to spare working it out again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reuse {
    Anywhere,
    /// Slower, but few values then need a place on the stack.
    WithinBlock,
}

pub(super) fn run(module: &Module, function: &mut Function, reuse: Reuse) {
    each_operand(function, |operand| {
        if let Operand::Late(index) = *operand {
            *operand = Operand::Imm(module.late[index as usize]);
        }
    });
    isolate_entry(function);

    let mut graph = clean(function);
    for _ in 0..MAX_ROUNDS {
        let before = size(function);
        let rerouted = simplify::run(module, function, &graph, reuse);
        graph = clean(function);
        if !rerouted && size(function) == before {
            break;
        }
    }
    addresses::recompute(function, &graph);
    dead::remove(function);
    sink::run(function, &graph);
    blocks::tidy(function);
    function.blocks.iter_mut().for_each(test_the_copy);
    rename::run(function);

    let mut uses_frame = false;
    each_operand(function, |operand| {
        uses_frame |= matches!(operand, Operand::Stack(_));
    });
    if !uses_frame {
        function.frame_size = 0;
    }
}

fn clean(function: &mut Function) -> Graph {
    blocks::tidy(function);
    rename::run(function);
    if dead::remove(function) {
        blocks::tidy(function);
    }
    Graph::new(function)
}

fn size(function: &Function) -> usize {
    let blocks = function.blocks.iter();
    blocks.map(|block| block.insts.len() + 1).sum()
}

fn each_operand(function: &mut Function, mut visit: impl FnMut(&mut Operand)) {
    for block in &mut function.blocks {
        for inst in &mut block.insts {
            inst.inputs_mut(&mut visit);
        }
        block.end.inputs_mut(&mut visit);
    }
}

/// Ensures that nothing jumps to the first block, where the parameters arrive.
fn isolate_entry(function: &mut Function) {
    let moved = function.blocks.len();
    let entry = Block {
        insts: Vec::new(),
        end: Terminator::Jump(BlockId(0)),
        cold: false,
    };
    let body = mem::replace(&mut function.blocks[0], entry);
    function.blocks.push(body);
    for block in &mut function.blocks {
        block.end.retarget(|to| if to == 0 { moved } else { to });
    }
}

/// In `copy = value; if value …`, tests the copy, so that the two can share a register.
fn test_the_copy(block: &mut Block) {
    if let Some(&Inst::Copy {
        dst,
        src: Operand::Reg(src),
    }) = block.insts.last()
    {
        block.end.reads_mut(|reg| {
            if *reg == src {
                *reg = dst;
            }
        });
    }
}
