//! Register allocation, by priority, over live ranges with holes.
//!
//! Values that survive calls compete for r6 to r9 first. The rest take r0 to r3 and what is left. A
//! value that survives only rare calls may sit in r0 to r3 and be saved around them. Whatever gets no
//! register lives on the stack, and the encoder brings it into r4 or r5, which are its own.

mod ranges;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::graph::Graph;
use super::isa::{R, STACK_LIMIT};
use super::layout::Layout;
use crate::ir::{Function, Reg};
use ranges::{Hint, Life, Ranges};

const PRESERVED: [R; 4] = [R(6), R(7), R(8), R(9)];
const CLOBBERED: [R; 4] = [R(0), R(3), R(2), R(1)];
const ANY: [R; 8] = [R(0), R(3), R(2), R(1), R(6), R(7), R(8), R(9)];

/// How many of a neighbour's register hints are considered, which keeps the cost linear.
const NEIGHBOUR_HINTS: usize = 4;

pub(super) struct Allocation {
    pub registers: Vec<Option<R>>,
    /// Eight-byte stack slots, for values without a register and those saved around calls.
    pub slots: Vec<Option<u8>>,
    pub slot_count: u32,
    /// What to save around each call, by its number among instructions and terminators.
    pub saves: HashMap<usize, Vec<Reg>>,
}

/// The points at which a register or slot is taken, as the start and end of each span.
#[derive(Clone, Default)]
struct Occupancy(BTreeMap<usize, usize>);

impl Occupancy {
    fn admits(&self, life: &Life) -> bool {
        life.spans.iter().all(|span| {
            let before = self.0.range(..span.end).next_back();
            before.is_none_or(|(_, &end)| end <= span.start)
        })
    }

    fn add(&mut self, life: &Life) {
        let spans = life.spans.iter();
        self.0.extend(spans.map(|span| (span.start, span.end)));
    }
}

struct Allocator<'a> {
    lives: &'a [Life],
    occupancy: [Occupancy; 10],
    registers: Vec<Option<R>>,
}

/// Returns `None` if the stack is too small.
pub(super) fn run(function: &Function, graph: &Graph, layout: &Layout) -> Option<Allocation> {
    let ranges = Ranges::new(function, graph, layout);
    let lives = &ranges.lives;
    let mut allocator = Allocator {
        lives,
        occupancy: Default::default(),
        registers: vec![None; lives.len()],
    };
    let exchanges = ranges.exchanges.iter();
    allocator.occupancy[0].0 = exchanges.map(|n| (2 * n, 2 * n + 1)).collect();

    let all = || (0..function.registers).map(Reg);
    let used = || all().filter(|reg| !lives[reg.at()].spans.is_empty());
    let saving_cost: Vec<u64> = all()
        .map(|reg| ranges.calls_crossed(reg).map(|call| 2 * call.1).sum())
        .collect();

    let mut survivors: Vec<_> = used().filter(|reg| saving_cost[reg.at()] > 0).collect();
    survivors.sort_by_cached_key(|reg| {
        let life = &lives[reg.at()];
        let gain = life.traffic.min(saving_cost[reg.at()]);
        Reverse((gain << 16) / life.length().isqrt() as u64)
    });
    for reg in survivors {
        allocator.assign(reg, &PRESERVED);
    }

    let mut rest: Vec<_> = used().collect();
    rest.retain(|reg| allocator.registers[reg.at()].is_none());
    rest.sort_by_cached_key(|reg| {
        let life = &lives[reg.at()];
        Reverse((life.traffic << 16) / life.length() as u64)
    });
    let mut saves: HashMap<_, Vec<_>> = HashMap::new();
    let mut on_stack = Vec::new();
    for reg in rest {
        let cost = saving_cost[reg.at()];
        if cost == 0 && allocator.assign(reg, &ANY) {
            continue;
        }
        if cost < lives[reg.at()].traffic && allocator.assign(reg, &CLOBBERED) {
            for (call, _) in ranges.calls_crossed(reg) {
                saves.entry(call).or_default().push(reg);
            }
        }
        on_stack.push(reg);
    }
    let (slots, slot_count) = assign_slots(lives, on_stack)?;
    Some(Allocation {
        registers: allocator.registers,
        slots,
        slot_count,
        saves,
    })
}

impl Allocator<'_> {
    /// Gives `reg` the free register among `choices` that saves the most moves.
    fn assign(&mut self, reg: Reg, choices: &[R]) -> bool {
        let life = &self.lives[reg.at()];
        let place = |hint| match hint {
            Hint::Machine(machine) => Some(machine),
            Hint::Beside(other) => self.registers[other.at()],
        };
        let mut scores = [0; 10];
        for &(hint, weight) in &life.hints {
            if let Some(R(machine)) = place(hint) {
                scores[usize::from(machine)] += 4 * weight;
            } else if let Hint::Beside(other) = hint {
                let hints = self.lives[other.at()].hints.iter().take(NEIGHBOUR_HINTS);
                for R(machine) in hints.filter_map(|hint| place(hint.0)) {
                    scores[usize::from(machine)] += weight;
                }
            }
        }
        let free = choices.iter().map(|machine| usize::from(machine.0));
        let best = free
            .filter(|&machine| self.occupancy[machine].admits(life))
            .min_by_key(|&machine| Reverse(scores[machine]));
        if let Some(machine) = best {
            self.occupancy[machine].add(life);
            self.registers[reg.at()] = Some(R(machine as u8));
        }
        best.is_some()
    }
}

fn assign_slots(lives: &[Life], mut values: Vec<Reg>) -> Option<(Vec<Option<u8>>, u32)> {
    // Assigning the first free slot, in order of where values start, needs the fewest slots.
    values.sort_by_key(|reg| lives[reg.at()].spans.last().map(|span| span.start));
    let mut occupancy = vec![Occupancy::default(); STACK_LIMIT as usize / 8];
    let mut slots = vec![None; lives.len()];
    let mut count = 0;
    for reg in values {
        let life = &lives[reg.at()];
        let neighbours = life.hints.iter().filter_map(|hint| match hint.0 {
            Hint::Beside(other) => slots[other.at()],
            Hint::Machine(_) => None,
        });
        let slot = (neighbours.take(NEIGHBOUR_HINTS))
            .chain(0..occupancy.len() as u8)
            .find(|&slot| occupancy[usize::from(slot)].admits(life))?;
        occupancy[usize::from(slot)].add(life);
        slots[reg.at()] = Some(slot);
        count = count.max(u32::from(slot) + 1);
    }
    Some((slots, count))
}
