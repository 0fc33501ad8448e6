//! Owns every aggregation's rows. The kernel holds only what has come since the last drain, so
//! `printa`, `clear` and `trunc` act on rows that no probe can touch, and lose nothing.

use std::num::NonZeroI64;

use anyhow::Result;
use tracer_common::aggregation::{AggFunction, AggId, MAX_MASK, MIN_MASK, Word};

use super::Kernel;
use super::decode::{self, Malformed};
use super::harvest::Harvest;
use super::plan::Plan;
use tracer_report::model::{Aggregation, Cell, Joined, Order, Outline};

pub struct Aggregator {
    accounts: Vec<Account>,
    /// Whether reporting an aggregation empties it.
    disjoint: bool,
}

struct Account {
    aggregation: Aggregation,
    /// Whether a row of it has ever been reported.
    reported: bool,
    /// Whether events have come since it was last reported.
    changed: bool,
}

impl Account {
    fn add(
        &mut self,
        plan: &Plan,
        index: usize,
        harvest: &Harvest,
        kernel: &mut dyn Kernel,
    ) -> Result<(), Malformed> {
        let (layout, rows) = (
            &plan.manifest.aggregations[index],
            &mut self.aggregation.rows,
        );
        let function = layout.function;
        let buckets = match function {
            AggFunction::Histogram(buckets) => buckets.count(),
            _ => {
                rows.reserve(harvest.len().saturating_sub(rows.len()));
                1
            }
        };
        for (key, bucket, words) in harvest.cells(function) {
            if bucket >= buckets {
                return Err(Malformed);
            }
            let mut values = Vec::with_capacity(plan.keys[index].len());
            for slot in &plan.keys[index] {
                values.push(decode::resolved(key, slot, &plan.manifest, kernel)?.into_owned());
            }
            fold(
                rows.entry(values.into()).or_default(),
                function,
                bucket,
                words,
            );
            self.changed = true;
        }
        Ok(())
    }
}

impl Aggregator {
    pub fn new(outline: &Outline, disjoint: bool) -> Self {
        let accounts = outline.aggregations.iter().map(|schema| Account {
            aggregation: Aggregation::new(schema.clone(), outline.start_ns),
            reported: false,
            changed: false,
        });
        Self {
            accounts: accounts.collect(),
            disjoint,
        }
    }

    pub fn get(&self, id: AggId) -> &Aggregation {
        &self.accounts[id.0 as usize].aggregation
    }

    fn get_mut(&mut self, id: AggId) -> &mut Aggregation {
        &mut self.accounts[id.0 as usize].aggregation
    }

    /// Takes in all that was aggregated up to `time_ns`.
    pub fn drain(&mut self, plan: &Plan, time_ns: u64, kernel: &mut dyn Kernel) -> Result<()> {
        // Gathered first, since the kernel is not free to resolve stacks while it drains, and
        // since a table that is sized once never has to move its rows.
        let layouts = &plan.manifest.aggregations;
        let mut harvests: Vec<_> = layouts.iter().map(|_| Harvest::default()).collect();
        let mut outcome = Ok(());
        let drained = kernel.drain(time_ns, &mut |id, key, words| match harvests
            .get_mut(id.0 as usize)
        {
            Some(harvest) => harvest.add(&layouts[id.0 as usize], key, words),
            None => outcome = Err(Malformed),
        });
        for (index, harvest) in harvests.into_iter().enumerate() {
            self.accounts[index].add(plan, index, &harvest, kernel)?;
        }
        drained?;
        Ok(outcome?)
    }

    /// Whether it has rows that the end of the trace, or of an interval, must print. DTrace
    /// owes none once the script has printed any; a `complete` account owes whatever is new.
    pub fn is_owed(&self, id: AggId, complete: bool) -> bool {
        let account = &self.accounts[id.0 as usize];
        !account.aggregation.rows.is_empty() && (!account.reported || complete && account.changed)
    }

    pub fn mark_reported(&mut self, id: AggId, time_ns: u64) {
        let account = &mut self.accounts[id.0 as usize];
        account.reported |= !account.aggregation.rows.is_empty();
        account.changed = false;
        if self.disjoint {
            self.truncate(id, 0, time_ns);
        }
    }

    pub fn reset_all(&mut self, time_ns: u64) {
        for id in (0..self.accounts.len() as u32).map(AggId) {
            self.truncate(id, 0, time_ns);
        }
    }

    /// Zeroes the values and keeps the keys.
    pub fn clear(&mut self, id: AggId, time_ns: u64) {
        let aggregation = self.get_mut(id);
        aggregation
            .rows
            .values_mut()
            .for_each(|cell| *cell = Cell::default());
        aggregation.start_ns = aggregation.start_ns.max(time_ns);
    }

    /// Keeps that many of the largest rows or, if `keep` is negative, of the smallest.
    pub fn truncate(&mut self, id: AggId, keep: i64, time_ns: u64) {
        let aggregation = self.get_mut(id);
        if keep == 0 {
            aggregation.rows.clear();
            aggregation.truncated = false;
            aggregation.start_ns = aggregation.start_ns.max(time_ns);
        } else if keep.unsigned_abs() < aggregation.rows.len() as u64 {
            aggregation.truncated = true;
            let order = Order {
                reversed: keep > 0,
                ..Order::default()
            };
            aggregation.rows = Joined::new(&[aggregation], order)
                .rows()
                .take(keep.unsigned_abs() as usize)
                .map(|(key, cells)| (key.into(), cells[0].clone()))
                .collect();
        }
    }

    pub fn normalize(&mut self, id: AggId, divisor: Option<NonZeroI64>) {
        self.get_mut(id).divisor = divisor.map_or(1, NonZeroI64::get);
    }
}

/// Adds the words of one bucket.
fn fold(cell: &mut Cell, function: AggFunction, bucket: u32, words: &[u64]) {
    for (kind, &word) in function.words().iter().zip(words) {
        match kind {
            Word::Count => cell.count = cell.count.wrapping_add(word as i64),
            Word::Sum => cell.sum = cell.sum.wrapping_add(word as i64),
            Word::SquaresLow | Word::SquaresHigh => {
                let shift = if *kind == Word::SquaresHigh { 64 } else { 0 };
                let squares = &mut cell.spread_mut().squares;
                *squares = squares.wrapping_add(u128::from(word) << shift);
            }
            Word::Min => cell.spread_mut().min = cell.spread().min.min((word ^ MIN_MASK) as i64),
            Word::Max => cell.spread_mut().max = cell.spread().max.max((word ^ MAX_MASK) as i64),
        }
    }
    match function {
        AggFunction::Min | AggFunction::Max => cell.count = 1,
        AggFunction::Histogram(_) => cell.add_to_bucket(bucket, words[0] as i64),
        _ => {}
    }
}
