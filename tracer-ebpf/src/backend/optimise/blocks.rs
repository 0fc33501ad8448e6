//! Skips empty blocks, joins straight runs, drops what is unreachable, and renumbers the rest.

use std::mem;

use crate::backend::graph;
use crate::ir::{Block, Function, Operand, Terminator};

pub(super) fn tidy(function: &mut Function) {
    skip_empty(function);
    join(function);
    let order = graph::order(function);
    let mut number = vec![0; function.blocks.len()];
    for (new, &old) in order.iter().enumerate() {
        number[old] = new;
    }
    let blocks = order.iter().map(|&old| {
        let mut block = take(&mut function.blocks[old]);
        block.end.retarget(|to| number[to]);
        block
    });
    function.blocks = blocks.collect();
}

fn take(block: &mut Block) -> Block {
    Block {
        insts: mem::take(&mut block.insts),
        end: mem::replace(&mut block.end, Terminator::Return(Operand::Imm(0))),
        cold: block.cold,
    }
}

fn skip_empty(function: &mut Function) {
    let mut destination: Vec<_> = (0..function.blocks.len()).collect();
    // Backwards, so that a chain of empty blocks collapses in one pass.
    for index in graph::order(function).into_iter().rev() {
        let block = &mut function.blocks[index];
        block.end.retarget(|to| destination[to]);
        if let Terminator::Branch {
            then, otherwise, ..
        } = block.end
            && then == otherwise
        {
            block.end = Terminator::Jump(then);
        }
        let Terminator::Jump(target) = block.end else {
            continue;
        };
        if block.insts.is_empty() {
            destination[index] = target.at();
        }
        let target = &function.blocks[target.at()];
        if target.insts.is_empty() && matches!(target.end, Terminator::Return(_)) {
            function.blocks[index].end = target.end.clone();
        }
    }
}

fn join(function: &mut Function) {
    let order = graph::order(function);
    let predecessors = graph::predecessors(function, order.iter().copied());
    for index in order {
        while let Terminator::Jump(next) = function.blocks[index].end
            && predecessors[next.at()].len() == 1
        {
            let next = take(&mut function.blocks[next.at()]);
            let block = &mut function.blocks[index];
            block.insts.extend(next.insts);
            block.end = next.end;
        }
    }
}
