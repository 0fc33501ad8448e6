//! Delays pure instructions until their results are needed, so that paths that do not need them do
//! not pay for them. A cheap one is repeated in each branch that needs it.

use std::mem;

use super::definitions::Definitions;
use crate::backend::graph::Graph;
use crate::backend::layout;
use crate::backend::operands::Inputs;
use crate::ir::{Callee, Function, Inst, Reg};

/// Sinking into a block gains too little if it runs this often, relative to its dominator.
const NEARLY_ALWAYS: f64 = 0.9;

/// Repeated instructions all write the same register.
pub(super) fn run(function: &mut Function, graph: &Graph) {
    let mut movable = movable(function, graph);
    let arrivals = arrivals(function, graph, &mut movable);
    let mut lifted = Lifted {
        insts: vec![None; movable.len()],
        due: vec![false; movable.len()],
        stack: Vec::new(),
    };
    for (block, arrivals) in function.blocks.iter_mut().zip(arrivals) {
        let insts = mem::take(&mut block.insts);
        for reg in &arrivals {
            lifted.due[reg.at()] = true;
        }
        // A call disturbs the fewest registers at the head of a block.
        for &reg in arrivals.iter().rev() {
            if matches!(lifted.insts[reg.at()], Some(Inst::Call { .. })) {
                lifted.place(reg, &mut block.insts);
            }
        }
        for inst in insts {
            match inst.written() {
                Some(reg) if movable[reg.at()] => lifted.insts[reg.at()] = Some(inst),
                _ => {
                    inst.reads(|reg| lifted.place(reg, &mut block.insts));
                    block.insts.push(inst);
                }
            }
        }
        for &reg in arrivals.iter().rev() {
            lifted.place(reg, &mut block.insts);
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

/// The movable registers that each block is to define, latest first. A call that would stay in its
/// block stays where it is.
fn arrivals(function: &Function, graph: &Graph, movable: &mut [bool]) -> Vec<Vec<Reg>> {
    let chances = layout::chances(function, graph);
    let mut arrivals = vec![Vec::new(); function.blocks.len()];
    let mut uses = vec![Vec::new(); movable.len()];
    for (index, block) in function.blocks.iter().enumerate().rev() {
        block.end.reads(|reg| uses[reg.at()].push(index));
        for inst in block.insts.iter().rev() {
            let Some(dst) = inst.written().filter(|dst| movable[dst.at()]) else {
                inst.reads(|reg| uses[reg.at()].push(index));
                continue;
            };
            let cheap = !matches!(
                inst,
                Inst::Call {
                    callee: Callee::Function(_),
                    ..
                }
            );
            let homes = homes(
                graph,
                index,
                mem::take(&mut uses[dst.at()]),
                |a, b, above| {
                    !cheap || chances[a].max(chances[b]) >= NEARLY_ALWAYS * chances[above]
                },
            );
            movable[dst.at()] = homes != [index] || !matches!(inst, Inst::Call { .. });
            for home in homes {
                inst.reads(|reg| uses[reg.at()].push(home));
                arrivals[home].extend(movable[dst.at()].then_some(dst));
            }
        }
    }
    arrivals
}

/// Late blocks below `origin` and outside loops that together dominate `uses`. Two are replaced by
/// their common dominator if `share` says so of the three.
fn homes(
    graph: &Graph,
    origin: usize,
    mut uses: Vec<usize>,
    share: impl Fn(usize, usize, usize) -> bool,
) -> Vec<usize> {
    uses.sort_unstable_by_key(|&block| graph.preorder_place(block));
    let mut homes: Vec<usize> = Vec::new();
    for mut home in uses {
        if homes
            .last()
            .is_some_and(|&last| graph.dominates(last, home))
        {
            continue;
        }
        loop {
            while home != origin && graph.loop_end[home].is_some() {
                home = graph.parent[home];
            }
            let Some(&last) = homes.last() else { break };
            let above = graph.common_dominator(last, home);
            if above != home && !share(last, home, above) {
                break;
            }
            homes.pop();
            home = above;
        }
        homes.push(home);
    }
    homes
}

/// Instructions that have been taken out of their blocks.
struct Lifted {
    insts: Vec<Option<Inst>>,
    /// Those that the current block is to get, and has not got yet.
    due: Vec<bool>,
    stack: Vec<Reg>,
}

impl Lifted {
    /// Appends the definition of `reg` to `out`, after those that it needs, if it is due.
    fn place(&mut self, reg: Reg, out: &mut Vec<Inst>) {
        self.stack.push(reg);
        while let Some(&reg) = self.stack.last() {
            let depth = self.stack.len();
            let inst = self.insts[reg.at()].as_ref().filter(|_| self.due[reg.at()]);
            if let Some(inst) = inst {
                inst.reads(|input| self.stack.extend(self.due[input.at()].then_some(input)));
            }
            if self.stack.len() == depth {
                self.stack.pop();
                out.extend(inst.cloned());
                self.due[reg.at()] = false;
            }
        }
    }
}
