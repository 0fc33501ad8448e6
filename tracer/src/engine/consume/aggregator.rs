//! Owns every aggregation's rows. The kernel holds only what has come since the last drain, so
//! `printa`, `clear` and `trunc` act on rows that no probe can touch, and lose nothing.

use anyhow::Result;
use tracer_common::aggregation::{AggFunction, AggId, MAX_MASK, MIN_MASK, Word};
use tracer_report::model::{Aggregation, Cell, Key, Outline};

use super::Kernel;
use super::batch::Batch;
use super::decode::{self, Malformed};
use super::plan::Plan;

const DECODED_AT_ONCE: usize = 256;

pub struct Aggregator {
    entries: Vec<Entry>,
    /// Whether reporting an aggregation empties it.
    disjoint: bool,
}

struct Entry {
    aggregation: Aggregation,
    /// Whether a row of it has ever been reported.
    reported: bool,
    /// Whether events have come since it was last reported.
    changed: bool,
}

impl Entry {
    fn add(
        &mut self,
        plan: &Plan,
        index: usize,
        batch: &Batch,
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
                rows.reserve(batch.len().saturating_sub(rows.len()));
                1
            }
        };
        // Finding a row misses the cache, and an allocation waits for the miss before it. So keys are
        // made first, and then many misses can overlap.
        let (mut cells, mut decoded) = (batch.cells(function).peekable(), Vec::new());
        while cells.peek().is_some() {
            for (key, bucket, words) in cells.by_ref().take(DECODED_AT_ONCE) {
                if bucket >= buckets {
                    return Err(Malformed);
                }
                let mut values = Vec::with_capacity(plan.keys[index].len());
                for slot in &plan.keys[index] {
                    values.push(decode::resolved(key, slot, &plan.manifest, kernel)?.into_owned());
                }
                decoded.push((Key::from(values), bucket, words));
            }
            for (key, bucket, words) in decoded.drain(..) {
                fold(rows.entry(key).or_default(), function, bucket, words);
            }
            self.changed = true;
        }
        Ok(())
    }
}

impl Aggregator {
    pub fn new(outline: &Outline, disjoint: bool) -> Self {
        let entries = outline.aggregations.iter().map(|schema| Entry {
            aggregation: Aggregation::new(schema.clone(), outline.start_ns),
            reported: false,
            changed: false,
        });
        Self {
            entries: entries.collect(),
            disjoint,
        }
    }

    pub fn get(&self, id: AggId) -> &Aggregation {
        &self.entries[id.0 as usize].aggregation
    }

    pub fn get_mut(&mut self, id: AggId) -> &mut Aggregation {
        &mut self.entries[id.0 as usize].aggregation
    }

    /// Takes in all that was aggregated up to `time_ns`.
    pub fn drain(&mut self, plan: &Plan, time_ns: u64, kernel: &mut dyn Kernel) -> Result<()> {
        // Gathered first, since the kernel is not free to resolve stacks while it drains, and
        // since a table that is sized once never has to move its rows.
        let layouts = &plan.manifest.aggregations;
        let mut batches: Vec<_> = layouts.iter().map(|_| Batch::default()).collect();
        let mut outcome = Ok(());
        let drained = kernel.drain(time_ns, &mut |id, key, words| match batches
            .get_mut(id.0 as usize)
        {
            Some(batch) => batch.add(&layouts[id.0 as usize], key, words),
            None => outcome = Err(Malformed),
        });
        for (index, batch) in batches.into_iter().enumerate() {
            self.entries[index].add(plan, index, &batch, kernel)?;
        }
        drained?;
        Ok(outcome?)
    }

    /// Whether it has rows that the end of the trace, or of an interval, must print. DTrace
    /// prints none once the script has printed any; with `complete`, whatever is new is printed.
    pub fn needs_report(&self, id: AggId, complete: bool) -> bool {
        let entry = &self.entries[id.0 as usize];
        !entry.aggregation.rows.is_empty() && (!entry.reported || complete && entry.changed)
    }

    pub fn mark_reported(&mut self, id: AggId, time_ns: u64) {
        let entry = &mut self.entries[id.0 as usize];
        entry.reported |= !entry.aggregation.rows.is_empty();
        entry.changed = false;
        if self.disjoint {
            entry.aggregation.truncate(0, time_ns);
        }
    }

    /// Empties each aggregation that `take` says it has taken.
    pub fn hand_over(&mut self, mut take: impl FnMut(&Aggregation) -> bool) {
        for Entry { aggregation, .. } in &mut self.entries {
            if take(aggregation) {
                aggregation.rows.clear();
            }
        }
    }

    pub fn reset_all(&mut self, time_ns: u64) {
        for entry in &mut self.entries {
            entry.aggregation.truncate(0, time_ns);
        }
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
