//! Which registers are live on entry to each block.

use super::operands::Inputs;
use crate::ir::{Function, Reg};

/// Each list is in ascending order. The cost is the size of the answer: every register is followed
/// backwards from its uses to its definitions.
pub(super) fn live_in(function: &Function, predecessors: &[Vec<usize>]) -> Vec<Vec<Reg>> {
    const NONE: usize = usize::MAX;
    let mut last_writer = vec![NONE; function.registers as usize];
    let mut writes = Vec::new();
    let mut exposed_reads = Vec::new();
    for (index, block) in function.blocks.iter().enumerate() {
        let mut read = |reg: Reg, last_writer: &[usize]| {
            if last_writer[reg.at()] != index {
                exposed_reads.push((reg, index));
            }
        };
        for inst in &block.insts {
            inst.reads(|reg| read(reg, &last_writer));
            if let Some(reg) = inst.written() {
                last_writer[reg.at()] = index;
                writes.push((reg, index));
            }
        }
        block.end.reads(|reg| read(reg, &last_writer));
    }
    writes.sort_unstable();
    exposed_reads.sort_unstable();

    let mut live = vec![Vec::new(); function.blocks.len()];
    let mut defines = vec![None; function.blocks.len()];
    let mut visited = vec![None; function.blocks.len()];
    let mut writes = writes.into_iter().peekable();
    let mut pending = Vec::new();
    for (reg, block) in exposed_reads {
        while let Some((written, block)) = writes.next_if(|&(written, _)| written <= reg) {
            defines[block] = Some(written);
        }
        pending.push(block);
        while let Some(block) = pending.pop() {
            if visited[block].replace(reg) != Some(reg) {
                live[block].push(reg);
                let from = predecessors[block].iter();
                pending.extend(from.filter(|&&from| defines[from] != Some(reg)));
            }
        }
    }
    live
}
