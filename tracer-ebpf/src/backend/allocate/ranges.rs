//! What the allocator knows of each register: where it is live, what it costs to keep in memory, and
//! where it would like to be.
//!
//! Instructions and terminators are numbered in block order. Number `n` reads at point `2n` and
//! writes at point `2n + 1`.

use std::ops::Range;

use crate::backend::graph::Graph;
use crate::backend::isa::{R, commutes};
use crate::backend::layout::Layout;
use crate::backend::liveness;
use crate::backend::operands::Inputs;
use crate::ir::{AtomicOp, Function, Inst, Operand, Reg, Terminator};

#[derive(Clone, Copy)]
pub(super) enum Hint {
    Machine(R),
    Beside(Reg),
}

#[derive(Clone, Default)]
pub(super) struct Life {
    /// Disjoint, latest first.
    pub spans: Vec<Range<usize>>,
    /// The weight of its reads and writes.
    pub traffic: u64,
    /// Places that save a move, with the weight of that move.
    pub hints: Vec<(Hint, u64)>,
}

pub(super) struct Ranges {
    pub lives: Vec<Life>,
    /// The number and weight of each call, in ascending order.
    calls: Vec<(usize, u64)>,
    /// The numbers of the compare-and-exchange instructions, which need r0.
    pub exchanges: Vec<usize>,
}

impl Ranges {
    pub fn new(function: &Function, graph: &Graph, layout: &Layout) -> Self {
        let live_in = liveness::live_in(function, &graph.predecessors);
        let mut ranges = Self {
            lives: vec![Life::default(); function.registers as usize],
            calls: Vec::new(),
            exchanges: Vec::new(),
        };
        // While going backwards through a block: where the span of each live register ends.
        let mut ends: Vec<Option<usize>> = vec![None; ranges.lives.len()];
        let mut number: usize = function.blocks.iter().map(|b| b.insts.len() + 1).sum();
        for (index, block) in function.blocks.iter().enumerate().rev() {
            let weight = layout.weights[index];
            for reg in block.end.targets().flat_map(|to| &live_in[to]) {
                ends[reg.at()] = Some(2 * number);
            }
            number -= 1;
            ranges.read(&block.end, number, weight, &mut ends);
            if let Terminator::Return(value) = block.end {
                ranges.prefer(value, R::RESULT, weight);
            }
            for inst in block.insts.iter().rev() {
                number -= 1;
                if let Some(reg) = inst.written() {
                    let end = ends[reg.at()].take().unwrap_or(2 * number + 2);
                    ranges.lives[reg.at()].extend(2 * number + 1..end);
                    ranges.lives[reg.at()].traffic += weight;
                }
                ranges.read(inst, number, weight, &mut ends);
                ranges.constraints(inst, number, weight);
            }
            for reg in &live_in[index] {
                if let Some(end) = ends[reg.at()].take() {
                    ranges.lives[reg.at()].extend(2 * number..end);
                }
            }
        }
        for index in 0..function.parameters {
            let parameter = Operand::Reg(Reg(index));
            ranges.prefer(parameter, R::argument(index as usize), layout.weights[0]);
        }
        ranges.calls.reverse();
        ranges
    }

    /// The number and weight of each call that `reg` must survive.
    pub fn calls_crossed(&self, reg: Reg) -> impl Iterator<Item = (usize, u64)> {
        self.lives[reg.at()].spans.iter().flat_map(|span| {
            let first = self.calls.partition_point(|call| 2 * call.0 < span.start);
            let rest = self.calls[first..].iter().copied();
            rest.take_while(|call| 2 * call.0 + 1 < span.end)
        })
    }

    fn read(&mut self, user: &impl Inputs, number: usize, weight: u64, ends: &mut [Option<usize>]) {
        user.reads(|reg| {
            ends[reg.at()].get_or_insert(2 * number + 1);
            self.lives[reg.at()].traffic += weight;
        });
    }

    fn constraints(&mut self, inst: &Inst, number: usize, weight: u64) {
        let result = inst.written().map(Operand::Reg);
        match *inst {
            Inst::Copy { dst, src }
            | Inst::Unary { dst, src, .. }
            | Inst::Bound { dst, src, .. } => self.pair(dst, src, weight),
            Inst::Binary {
                dst,
                op,
                left,
                right,
            } => {
                self.pair(dst, left, weight);
                if commutes(op) && matches!(left, Operand::Reg(_)) {
                    self.pair(dst, right, weight / 2);
                }
            }
            Inst::Atomic {
                op: AtomicOp::CompareExchange(_),
                ..
            } => {
                self.exchanges.push(number);
                result.inspect(|&result| self.prefer(result, R::RESULT, weight));
            }
            Inst::Atomic {
                dst: Some(dst),
                src,
                ..
            } => self.pair(dst, src, weight),
            Inst::Call { ref arguments, .. } => {
                self.calls.push((number, weight));
                result.inspect(|&result| self.prefer(result, R::RESULT, weight));
                for (index, &argument) in arguments.iter().enumerate() {
                    self.prefer(argument, R::argument(index), weight);
                }
            }
            Inst::Load { .. } | Inst::Store { .. } | Inst::Atomic { .. } => {}
        }
    }

    fn prefer(&mut self, operand: Operand, machine: R, weight: u64) {
        if let Operand::Reg(reg) = operand {
            let hint = (Hint::Machine(machine), weight);
            self.lives[reg.at()].hints.push(hint);
        }
    }

    fn pair(&mut self, dst: Reg, src: Operand, weight: u64) {
        if let Operand::Reg(src) = src {
            self.lives[dst.at()].hints.push((Hint::Beside(src), weight));
            self.lives[src.at()].hints.push((Hint::Beside(dst), weight));
        }
    }
}

impl Life {
    /// Adds an earlier span. Those that meet at a write stay apart: a register that a call both
    /// reads and writes does not survive it.
    fn extend(&mut self, span: Range<usize>) {
        match self.spans.last_mut() {
            Some(next) if next.start == span.end && span.end.is_multiple_of(2) => {
                next.start = span.start;
            }
            _ => self.spans.push(span),
        }
    }

    pub fn length(&self) -> usize {
        self.spans.iter().map(ExactSizeIterator::len).sum()
    }
}
