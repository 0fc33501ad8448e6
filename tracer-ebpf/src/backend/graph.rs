//! The control-flow graph: the order of blocks, loops and dominators.

use std::mem;

use crate::ir::Function;

/// The predecessors of each block among `blocks`, in that order, once per edge.
pub(super) fn predecessors(
    function: &Function,
    blocks: impl IntoIterator<Item = usize>,
) -> Vec<Vec<usize>> {
    let mut predecessors = vec![Vec::new(); function.blocks.len()];
    for block in blocks {
        for target in function.blocks[block].end.targets() {
            predecessors[target].push(block);
        }
    }
    predecessors
}

/// The reachable blocks in reverse post-order, `then` first, with each outermost loop in one piece.
pub(super) fn order(function: &Function) -> Vec<usize> {
    let count = function.blocks.len();
    let targets = |block: usize| function.blocks[block].end.targets();
    let mut order = Vec::with_capacity(count);
    let mut seen = vec![false; count];
    seen[0] = true;
    let mut path = vec![(0, targets(0))];
    while let Some((block, rest)) = path.last_mut() {
        match rest.next_back() {
            Some(next) if mem::replace(&mut seen[next], true) => {}
            Some(next) => path.push((next, targets(next))),
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();

    // Kosaraju's algorithm finds the strongly connected components in topological order.
    let predecessors = predecessors(function, order.iter().copied());
    let mut component = vec![None; count];
    let mut pending = Vec::new();
    for (position, &leader) in order.iter().enumerate() {
        pending.push(leader);
        while let Some(block) = pending.pop() {
            if component[block].is_none() {
                component[block] = Some(position);
                pending.extend(&predecessors[block]);
            }
        }
    }
    order.sort_by_key(|&block| component[block]);
    order
}

/// Facts about a function whose blocks are numbered in [`order`].
pub(super) struct Graph {
    /// In ascending order.
    pub predecessors: Vec<Vec<usize>>,
    /// For a block in a loop, the last block of the outermost loop around it.
    pub loop_end: Vec<Option<usize>>,
    /// The immediate dominator.
    pub parent: Vec<usize>,
    /// Each block's place in a pre-order walk of the dominator tree, and the size of its subtree.
    subtree: Vec<(usize, usize)>,
}

impl Graph {
    pub fn new(function: &Function) -> Self {
        let count = function.blocks.len();
        let predecessors = predecessors(function, 0..count);
        let parent = immediate_dominators(&predecessors);

        let mut subtree = vec![(0, 1); count];
        for block in (1..count).rev() {
            subtree[parent[block]].1 += subtree[block].1;
        }
        let mut next_child = vec![1; count];
        for block in 1..count {
            let place = next_child[parent[block]];
            next_child[parent[block]] += subtree[block].1;
            next_child[block] = place + 1;
            subtree[block].0 = place;
        }

        let mut loop_end = vec![None; count];
        let mut block = 0;
        while block < count {
            let start = block;
            let mut end = None;
            loop {
                let latch = predecessors[block].last().filter(|&&last| last >= block);
                end = end.max(latch.copied());
                block += 1;
                if end.is_none_or(|end| block > end) {
                    break;
                }
            }
            loop_end[start..block].fill(end);
        }
        Self {
            predecessors,
            loop_end,
            parent,
            subtree,
        }
    }

    pub fn dominates(&self, above: usize, below: usize) -> bool {
        let (place, size) = self.subtree[above];
        (place..place + size).contains(&self.subtree[below].0)
    }

    /// The latest block that dominates both. The cost is the distance from `a`.
    pub fn common_dominator(&self, mut a: usize, b: usize) -> usize {
        while !self.dominates(a, b) {
            a = self.parent[a];
        }
        a
    }

    pub fn is_loop_header(&self, block: usize) -> bool {
        self.predecessors[block].last() >= Some(&block)
    }

    pub fn preorder_place(&self, block: usize) -> usize {
        self.subtree[block].0
    }

    /// The dominator tree in pre-order. Only the back edges of loops lead backwards in it.
    pub fn preorder(&self) -> Vec<usize> {
        let mut order = vec![0; self.subtree.len()];
        for (block, &(place, _)) in self.subtree.iter().enumerate() {
            order[place] = block;
        }
        order
    }
}

/// The algorithm of Cooper, Harvey and Kennedy.
fn immediate_dominators(predecessors: &[Vec<usize>]) -> Vec<usize> {
    const UNKNOWN: usize = usize::MAX;
    let mut parent = vec![UNKNOWN; predecessors.len()];
    parent[0] = 0;
    let mut changed = true;
    while mem::take(&mut changed) {
        for block in 1..predecessors.len() {
            // Latest first, so that an exit shared by a long chain of tests climbs the chain once.
            let known = predecessors[block].iter().rev().copied();
            let common = known
                .filter(|&from| parent[from] != UNKNOWN)
                .reduce(|mut a, mut b| {
                    while a != b {
                        if a > b {
                            a = parent[a];
                        } else {
                            b = parent[b];
                        }
                    }
                    a
                })
                .unwrap_or(UNKNOWN);
            changed |= mem::replace(&mut parent[block], common) != common;
        }
    }
    parent
}
