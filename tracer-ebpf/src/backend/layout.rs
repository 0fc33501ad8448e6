//! The order of blocks in memory, and how often each is expected to run.

use super::graph::Graph;
use crate::ir::Function;

const COLD: u64 = 1;
const ORDINARY: u64 = 64;
const LOOP_FACTOR: u64 = 8;

pub(super) struct Layout {
    /// Source order, in which the verifier prunes best, with the cold blocks last.
    pub order: Vec<usize>,
    pub weights: Vec<u64>,
}

impl Layout {
    pub fn new(function: &Function, graph: &Graph) -> Self {
        let count = function.blocks.len();
        let mut cold = vec![false; count];
        for block in 1..count {
            let mut ways_in = graph.predecessors[block].iter();
            cold[block] =
                function.blocks[block].cold || ways_in.all(|&from| from >= block || cold[from]);
        }
        let mut order: Vec<_> = (0..count).collect();
        order.sort_by_key(|&block| cold[block]);
        let weights = (0..count).map(|block| {
            let weight = if cold[block] { COLD } else { ORDINARY };
            weight * graph.loop_end[block].map_or(1, |_| LOOP_FACTOR)
        });
        Self {
            order,
            weights: weights.collect(),
        }
    }
}

/// The chance that a call of the function reaches each block, if a branch goes either way equally
/// often unless one way is cold, and every loop ends.
pub(super) fn chances(function: &Function, graph: &Graph) -> Vec<f64> {
    let mut chances = vec![0.0; function.blocks.len()];
    chances[0] = 1.0;
    for (index, block) in function.blocks.iter().enumerate() {
        let odds = |to: usize| {
            let repeats = graph.loop_end[index].is_some_and(|end| to <= end);
            let rare = function.blocks[to].cold || repeats;
            if rare { 1.0 / 1024.0 } else { 1.0 }
        };
        let total: f64 = block.end.targets().map(odds).sum();
        for to in block.end.targets().filter(|&to| to > index) {
            chances[to] += chances[index] * odds(to) / total;
        }
    }
    chances
}
