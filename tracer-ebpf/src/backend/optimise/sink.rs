//! Delays pure instructions until their results are needed, so that paths that do not need them do
//! not pay for them.

use std::mem;

use super::definitions::Definitions;
use crate::backend::graph::Graph;
use crate::backend::operands::Inputs;
use crate::ir::{Function, Inst, Reg};

pub(super) fn run(function: &mut Function, graph: &Graph) {
    let movable = movable(function, graph);
    let homes = homes(function, graph, &movable);

    let mut waiting = Waiting {
        insts: vec![None; movable.len()],
        homes: &homes,
        stack: Vec::new(),
    };
    let mut arrivals: Vec<Vec<Reg>> = vec![Vec::new(); function.blocks.len()];
    for (index, block) in function.blocks.iter_mut().enumerate() {
        let insts = mem::take(&mut block.insts);
        // A call disturbs the fewest registers at the head of a block.
        for &reg in &arrivals[index] {
            if matches!(waiting.insts[reg.at()], Some(Inst::Call { .. })) {
                waiting.place(reg, index, &mut block.insts);
            }
        }
        for inst in insts {
            let stays = |reg: Reg| homes[reg.at()] == index && matches!(inst, Inst::Call { .. });
            match inst.written() {
                Some(reg) if movable[reg.at()] && !stays(reg) => {
                    arrivals[homes[reg.at()]].push(reg);
                    waiting.insts[reg.at()] = Some(inst);
                }
                _ => {
                    inst.reads(|reg| waiting.place(reg, index, &mut block.insts));
                    block.insts.push(inst);
                }
            }
        }
        for &reg in &arrivals[index] {
            waiting.place(reg, index, &mut block.insts);
        }
    }
}

/// Which registers' definitions may move. Delaying one frees its register but keeps its inputs
/// alive, so it must stem from at most one register whose definition stays.
fn movable(function: &Function, graph: &Graph) -> Vec<bool> {
    let definitions = Definitions::new(function, graph);
    let mut movable = vec![false; function.registers as usize];
    let mut anchors: Vec<_> = (0..function.registers).map(|n| Some(Reg(n))).collect();
    for (index, block) in function.blocks.iter().enumerate() {
        for (offset, inst) in block.insts.iter().enumerate() {
            let Some(dst) = inst.written() else { continue };
            let (mut anchor, mut several) = (None, false);
            inst.reads(|reg| {
                if let Some(found) = anchors[reg.at()] {
                    several |= *anchor.get_or_insert(found) != found;
                }
            });
            if !several
                && inst.is_pure()
                && definitions.is_single(dst)
                && definitions.inputs_are_settled(inst, (index, offset))
            {
                movable[dst.at()] = true;
                anchors[dst.at()] = anchor;
            }
        }
    }
    movable
}

/// For each movable register, the latest block outside loops that dominates its uses.
fn homes(function: &Function, graph: &Graph, movable: &[bool]) -> Vec<usize> {
    let mut homes: Vec<Option<usize>> = vec![None; movable.len()];
    let used_in = |homes: &mut [Option<usize>], reg: Reg, block| {
        if movable[reg.at()] {
            let home = &mut homes[reg.at()];
            *home = Some(home.map_or(block, |home| graph.common_dominator(home, block)));
        }
    };
    for (index, block) in function.blocks.iter().enumerate().rev() {
        block.end.reads(|reg| used_in(&mut homes, reg, index));
        for inst in block.insts.iter().rev() {
            let mut home = index;
            if let Some(dst) = inst.written().filter(|dst| movable[dst.at()]) {
                home = homes[dst.at()].unwrap_or(index);
                while home != index && graph.loop_end[home].is_some() {
                    home = graph.parent[home];
                }
                homes[dst.at()] = Some(home);
            }
            inst.reads(|reg| used_in(&mut homes, reg, home));
        }
    }
    homes.into_iter().map(Option::unwrap_or_default).collect()
}

/// Instructions that have been lifted out and not yet put back.
struct Waiting<'a> {
    insts: Vec<Option<Inst>>,
    homes: &'a [usize],
    stack: Vec<Reg>,
}

impl Waiting<'_> {
    /// Appends the definition of `reg` to `out`, after those that it needs, if it is waiting.
    fn place(&mut self, reg: Reg, block: usize, out: &mut Vec<Inst>) {
        self.stack.push(reg);
        while let Some(&reg) = self.stack.last() {
            let depth = self.stack.len();
            if let Some(inst) = &self.insts[reg.at()] {
                debug_assert_eq!(self.homes[reg.at()], block);
                inst.reads(|input| {
                    if self.insts[input.at()].is_some() {
                        self.stack.push(input);
                    }
                });
            }
            if self.stack.len() == depth {
                self.stack.pop();
                out.extend(self.insts[reg.at()].take());
            }
        }
    }
}
