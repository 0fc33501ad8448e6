//! Updating an aggregation: finds the cell for a key on this CPU, and folds a value into it.

use tracer_common::aggregation::{
    AggFunction, AggId, AggLayout, MAX_MASK, MIN_MASK, Storage, Word,
};
use tracer_common::loss::{Loss, LossKind};
use tracer_common::state;
use tracer_common::value::Repr;
use tracer_lang::hir::Expr;

use super::array::NO_MEMORY;
use super::key_cache::CacheSlot;
use super::{Generator, Lowerer, Nesting, buckets};
use crate::build::{Builder, Label, Late, Var};
use crate::ir::{AtomicOp, MapKind, Operand, Width};

/// A histogram's keys use several buckets each, and every bucket is an entry.
const ENTRIES_PER_HISTOGRAM_KEY: u32 = 4;
/// A hash's capacity costs memory even when unused, so this caps one that aggregations share.
const POOLED_ENTRIES_PER_KEY: u32 = 8;
/// An exchange fails only if an interrupt updated the same cell in the instant before it.
const EXCHANGE_ATTEMPTS: u32 = 3;
/// The memory of an aggregation's spill map, and what the kernel adds to each of its elements.
const SPILL_BYTES: u32 = 1 << 20;
const ELEMENT_OVERHEAD: u32 = 64;

/// The programs that update an aggregation. Cells are per CPU, so an update needs to be atomic only
/// if one of these programs can interrupt another.
pub(super) struct Writers {
    only: Option<usize>,
    contended: bool,
    atomic: Late,
}

impl Writers {
    pub fn new(b: &Builder) -> Self {
        Self {
            only: None,
            contended: false,
            atomic: b.late(),
        }
    }

    /// Adds a writer. Yields nonzero if updates must be atomic, which is settled once all are
    /// known.
    fn add(&mut self, (hook, nesting): (usize, Nesting)) -> Operand {
        if nesting == Nesting::Alone {
            return 0.into();
        }
        self.contended |= nesting == Nesting::Preemptible || *self.only.get_or_insert(hook) != hook;
        self.atomic.into()
    }

    pub fn resolve(&self, b: &Builder) {
        b.resolve(self.atomic, self.contended);
    }
}

impl Generator<'_> {
    /// The map, with room for `keys` keys if this makes it.
    pub(super) fn aggregation_map(&self, layout: &AggLayout, keys: u32) -> Operand {
        self.map_of_cells(layout, &layout.map, MapKind::PerCpuHash, keys)
    }

    /// `hash` is its kind, if the aggregation needs a hash.
    fn map_of_cells(&self, layout: &AggLayout, name: &str, hash: MapKind, keys: u32) -> Operand {
        let (b, cell_size) = (self.b, cell_size(layout.function));
        match layout.storage {
            Storage::Array { cells, halves } => {
                let size = 8 + cells * cell_size;
                b.map(name, MapKind::PerCpuArray, 4, size, halves)
            }
            Storage::Hash {
                key_size,
                half,
                owner,
                ..
            } => {
                let need = |layout: &AggLayout| match (layout.function, layout.keys.is_empty()) {
                    (AggFunction::Histogram(buckets), true) => buckets.count(),
                    (AggFunction::Histogram(_), false) => {
                        keys.saturating_mul(ENTRIES_PER_HISTOGRAM_KEY)
                    }
                    (_, true) => 1,
                    (_, false) => keys,
                };
                let entries = match owner {
                    Some(_) if !b.has_map(name) => {
                        let aggregations = self.layout.aggregations.iter();
                        let sharers = aggregations.filter(|it| it.map == layout.map);
                        let all = sharers.map(need).fold(0, u32::saturating_add);
                        all.min(keys.saturating_mul(POOLED_ENTRIES_PER_KEY))
                            .max(need(layout))
                    }
                    _ => need(layout),
                };
                let entries = entries.saturating_mul(1 + u32::from(half.is_some()));
                b.map(name, hash, key_size, cell_size, entries)
            }
        }
    }
}

fn cell_size(function: AggFunction) -> u32 {
    8 * function.words().len() as u32
}

/// The capacity of a spill map whose keys and values together have this size.
pub(super) fn spill_entries(size: u32, aggkeys: u32) -> u32 {
    let fit = SPILL_BYTES / (size + ELEMENT_OVERHEAD);
    fit.min(aggkeys / 8).max(1)
}

/// Which of an aggregation's two buffers to write to, while the consumer reads the other. That can
/// change at any time, so a key that has a long string at some offset keeps to that string's.
fn half(b: &Builder, key: Operand, long_string: Option<u32>) -> Operand {
    match long_string {
        Some(offset) => b.and(b.load(key, offset, Width::W32), 1),
        None => b.load_word(b.state(0), state::HALF),
    }
}

impl Lowerer<'_> {
    pub(super) fn aggregate(
        &mut self,
        id: AggId,
        keys: &[Expr],
        value: Option<&Expr>,
        increment: Option<&Expr>,
    ) {
        let (b, generator) = (self.b, self.generator);
        let layout = &generator.layout.aggregations[id.0 as usize];
        let key = b.temporary(match layout.storage {
            // With room for the CPU of a spilled cell.
            Storage::Hash { key_size, .. } => key_size + 4,
            Storage::Array { .. } => 0,
        });
        if let Storage::Hash {
            owner: Some(at), ..
        } = layout.storage
        {
            b.zero(key, at);
            b.store(key, at, Width::W32, id.0);
        }
        for (field, expr) in layout.keys.iter().zip(keys) {
            if field.repr != Repr::TailString {
                self.store_key_part(key, (field.offset, field.repr), expr);
                continue;
            }
            self.deliver(expr, &mut |_, value| {
                let earlier = layout
                    .long_strings()
                    .next()
                    .filter(|&it| it != field.offset);
                let number = generator.string_number(&value.string().text, half(b, key, earlier));
                b.store(key, field.offset, Width::W32, number);
            });
        }
        let value = value.map_or(0.into(), |value| self.number(value));
        let increment = increment.map_or(1.into(), |increment| self.number(increment));
        let atomic = generator.writers.borrow_mut()[id.0 as usize].add(generator.hook.get());
        b.tally(&self.no_room(layout));
        b.block(|end| {
            for offset in layout.long_strings() {
                b.rarely(b.load(key, offset, Width::W32).zero(), || {
                    let why = "the long strings in all aggregations' keys had filled their room; raise -x aggkeys";
                    b.lose(&dropped_update(layout, why));
                    b.goto(end);
                });
            }
            let atomic = b.var(atomic);
            let cell = Accumulator {
                b,
                at: self.find_cell(layout, key, value, atomic, end),
                atomic: b.read(atomic),
            };
            for (word, offset) in layout.function.words().iter().zip((0..).step_by(8)) {
                match word {
                    Word::Count => cell.add(offset, increment),
                    Word::Sum => cell.add(offset, value),
                    Word::SquaresLow => cell.add_square(offset, value),
                    Word::SquaresHigh => {}
                    Word::Min => cell.raise(offset, b.xor(value, MIN_MASK), layout),
                    Word::Max => cell.raise(offset, b.xor(value, MAX_MASK), layout),
                }
            }
        });
    }

    fn no_room(&self, layout: &AggLayout) -> Loss {
        let most = self.generator.program.options.aggkeys;
        let why = format!("there was no room for a new key; raise -x aggkeys, which is {most}");
        dropped_update(layout, &why)
    }

    /// Makes a cell for a key that the map lacks, or goes to `full`.
    ///
    /// With interrupts off, the kernel can allocate just one per-CPU cell for each map. Any more
    /// go in a small hash whose memory already exists.
    fn new_cell(
        &self,
        layout: &AggLayout,
        [map, key]: [Operand; 2],
        key_size: u32,
        full: Label,
    ) -> Operand {
        let (b, size) = (self.b, cell_size(layout.function));
        let error = b.insert(map, key, b.zeros(size));
        let cell = b.var(b.lookup(map, key));
        b.when(b.read(cell).zero(), || {
            let lose = |why: &str| {
                b.either(
                    b.was_full(error),
                    || b.lose(&self.no_room(layout)),
                    || b.lose(&dropped_update(layout, why)),
                );
                b.goto(full);
            };
            if self.generator.hook.get().1 == Nesting::Alone {
                return lose(NO_MEMORY);
            }
            let entries = spill_entries(key_size + size, self.generator.program.options.aggkeys);
            let why = if entries < spill_entries(key_size + size, u32::MAX) {
                &format!("{NO_MEMORY}; raise -x aggkeys, which keeps more in reserve")
            } else {
                NO_MEMORY
            };
            let (name, kind) = (layout.spill_map(), MapKind::PreallocatedHash);
            let spill = b.map(&name, kind, key_size + 4, size, entries);
            b.store(key, key_size, Width::W32, b.cpu());
            b.assign(cell, b.lookup_or_insert(spill, key, size, || lose(why)));
        });
        b.read(cell)
    }

    /// Completes the key and finds its cell, or goes to `full`. Clears `atomic` if no other program
    /// can update that cell.
    fn find_cell(
        &self,
        layout: &AggLayout,
        key: Operand,
        value: Operand,
        atomic: Var,
        full: Label,
    ) -> Operand {
        let (b, generator, size) = (self.b, self.generator, cell_size(layout.function));
        let keys = generator.program.options.aggkeys;
        let is_alone = generator.hook.get().1 == Nesting::Alone;
        let map = match layout.storage {
            Storage::Hash { .. } if is_alone && self.exits.is_some() => {
                generator.map_of_cells(layout, &layout.bulk_map(), MapKind::Hash, keys)
            }
            _ => generator.aggregation_map(layout, keys),
        };
        let bucket = match layout.function {
            AggFunction::Histogram(buckets) => buckets::index(b, buckets, value),
            _ => 0.into(),
        };
        let current_half = || half(b, key, layout.long_strings().next());
        match layout.storage {
            Storage::Array { cells, halves } => {
                let half = if halves > 1 { current_half() } else { 0.into() };
                let element = b.element(map, half, full);
                b.store_word(element, 0, 1);
                b.add(b.add(element, b.mul(b.bound(bucket, cells - 1), size)), 8)
            }
            Storage::Hash {
                key_size,
                bucket: bucket_at,
                half: half_at,
                cache,
                ..
            } => {
                let half = half_at.map(|_| current_half());
                bucket_at
                    .into_iter()
                    .for_each(|offset| b.store(key, offset, Width::W32, bucket));
                // Its code is worth having only where the probe can fire often.
                let is_worth_it = !is_alone && !self.complexity.is_large();
                let is_owned = generator.busiest.get() == Some(generator.hook.get().0);
                let slot = cache
                    .filter(|_| is_worth_it)
                    .map(|cache| CacheSlot::of(b, (layout, cache), key, half, is_owned, full));
                let cell = b.var(0);
                let search_hash = || {
                    if let Some((offset, half)) = half_at.zip(half) {
                        b.store(key, offset, Width::W32, half);
                    }
                    b.assign(cell, b.lookup(map, key));
                    b.block(|found| {
                        b.rarely(b.read(cell).zero(), || {
                            b.assign(cell, self.new_cell(layout, [map, key], key_size, full));
                            b.goto(found);
                        });
                        // A key is cached only when it is seen again, so that keys seen once take
                        // no slot, and the hash still enforces `aggkeys`.
                        slot.iter().for_each(CacheSlot::take_if_free);
                    });
                };
                match &slot {
                    Some(slot) => {
                        b.assign(cell, slot.cell());
                        let shared = b.read(atomic);
                        if is_owned {
                            b.assign(atomic, 0);
                        }
                        b.rarely(slot.lacks_key(), || {
                            b.assign(atomic, shared);
                            search_hash();
                        });
                    }
                    None => search_hash(),
                }
                b.read(cell)
            }
        }
    }
}

fn dropped_update(layout: &AggLayout, why: &str) -> Loss {
    let things = format!("update[s] of @{}", layout.name);
    Loss::worded(LossKind::Aggregations, things, format!("dropped: {why}"))
}

/// The words that hold one key's result on this CPU. `atomic` is nonzero if updates can race.
struct Accumulator<'b> {
    b: &'b Builder<'b>,
    at: Operand,
    atomic: Operand,
}

impl Accumulator<'_> {
    fn add(&self, offset: u32, amount: Operand) {
        let Self { b, at, atomic } = *self;
        b.either(
            atomic.nonzero(),
            || b.atomic_add(at, offset, amount),
            || b.store_word(at, offset, b.add(b.load_word(at, offset), amount)),
        );
    }

    /// Adds to a 128-bit sum.
    fn add_square(&self, offset: u32, value: Operand) {
        let b = self.b;
        let size = b.abs(value);
        let (high, low) = (b.lshr(size, 32), b.low_u32(size));
        let cross = b.mul(high, low);
        let square_low = b.mul(size, size);
        let square_high = b.add(
            b.mul(high, high),
            b.lshr(b.add(b.lshr(b.mul(low, low), 33), cross), 31),
        );
        let before = b.atomic(AtomicOp::Add, self.at, offset, Width::W64, square_low);
        let carry = b.truth(b.add(before, square_low).below(square_low));
        self.add(offset + 8, b.add(square_high, carry));
    }

    /// Makes a word at least `value`.
    fn raise(&self, offset: u32, value: Operand, layout: &AggLayout) {
        let Self { b, at, atomic } = *self;
        b.block(|done| {
            for _ in 0..EXCHANGE_ATTEMPTS {
                let seen = b.load_word(at, offset);
                b.goto_if(!value.above(seen), done);
                b.when(atomic.zero(), || {
                    b.store_word(at, offset, value);
                    b.goto(done);
                });
                b.goto_if(b.compare_exchange(at, offset, seen, value).is(seen), done);
            }
            b.lose(&dropped_update(layout, "other probes kept interrupting it"));
        });
    }
}
