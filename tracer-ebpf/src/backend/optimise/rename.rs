//! Gives each web of definitions and uses a register of its own.
//!
//! A variable that is assigned afresh becomes several registers, most of them assigned once, and an
//! assignment that nothing reads becomes a register without uses.

use crate::backend::operands::Inputs;
use crate::backend::{graph, liveness};
use crate::ir::{Function, Reg};

/// Disjoint sets, each named by its least member.
struct Webs(Vec<u32>);

impl Webs {
    fn add(&mut self) -> Reg {
        let node = self.0.len() as u32;
        self.0.push(node);
        Reg(node)
    }

    fn find(&mut self, Reg(mut node): Reg) -> u32 {
        while self.0[node as usize] != node {
            let above = self.0[self.0[node as usize] as usize];
            self.0[node as usize] = above;
            node = above;
        }
        node
    }

    fn unite(&mut self, a: Reg, b: Reg) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b) as usize] = a.min(b);
    }
}

pub(super) fn run(function: &mut Function) {
    let predecessors = graph::predecessors(function, 0..function.blocks.len());
    let mut webs = Webs((0..function.parameters).collect());
    let arriving: Vec<Vec<(Reg, Reg)>> = liveness::live_in(function, &predecessors)
        .into_iter()
        .map(|live| live.into_iter().map(|reg| (reg, webs.add())).collect())
        .collect();
    for &(reg, node) in &arriving[0] {
        if reg.0 < function.parameters {
            webs.unite(reg, node);
        }
    }

    let mut current = vec![Reg(0); function.registers as usize];
    for (block, live) in function.blocks.iter_mut().zip(&arriving) {
        for &(reg, node) in live {
            current[reg.at()] = node;
        }
        for inst in &mut block.insts {
            inst.reads_mut(|reg| *reg = current[reg.at()]);
            if let Some(reg) = inst.written_mut() {
                current[reg.at()] = webs.add();
                *reg = current[reg.at()];
            }
        }
        block.end.reads_mut(|reg| *reg = current[reg.at()]);
        for &(reg, node) in block.end.targets().flat_map(|to| &arriving[to]) {
            webs.unite(current[reg.at()], node);
        }
    }

    let mut numbers: Vec<_> = (0..function.parameters).map(Some).collect();
    numbers.resize(webs.0.len(), None);
    let mut count = function.parameters;
    let mut renumber = |reg: &mut Reg| {
        reg.0 = *numbers[webs.find(*reg) as usize].get_or_insert_with(|| {
            count += 1;
            count - 1
        });
    };
    for block in &mut function.blocks {
        for inst in &mut block.insts {
            inst.reads_mut(&mut renumber);
            inst.written_mut().map(&mut renumber);
        }
        block.end.reads_mut(&mut renumber);
    }
    function.registers = count;
}
