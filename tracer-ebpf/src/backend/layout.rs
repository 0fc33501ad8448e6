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
