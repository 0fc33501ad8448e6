//! The per-CPU, direct-mapped cache in front of an aggregation's hash map.
//!
//! Finding a key here takes a few multiplications and comparisons. A lookup in the kernel's hash
//! map takes five times as long.

use tracer_common::aggregation::{AggLayout, KeyCache};

use super::layout::key_bytes;
use crate::build::{Builder, Label, Test};
use crate::ir::{AtomicOp, MapKind, Operand, Width};

/// The state of a slot while its key is being written. Only an interrupting program sees it.
const CLAIMED: u32 = 2;

/// The only slot in this CPU's cache that can hold a given key.
pub(super) struct CacheSlot<'b> {
    b: &'b Builder<'b>,
    cache: KeyCache,
    at: Operand,
    key: Operand,
    parts: Vec<(u32, Width)>,
    /// Its state once it has the key.
    taken: u32,
}

impl<'b> CacheSlot<'b> {
    pub fn of(
        b: &'b Builder<'b>,
        (layout, cache): (&AggLayout, KeyCache),
        key: Operand,
        half: Option<Operand>,
        is_owned: bool,
        none: Label,
    ) -> Self {
        // A load that spans two recent stores stalls, so the key is read as it was written.
        let sizes = layout.keys.iter().map(|field| key_bytes(field.repr));
        let wide: u32 = sizes.filter(|&size| size != 4).sum();
        let words = (0..wide).step_by(8).map(|offset| (offset, Width::W64));
        let rest = (wide..cache.key_size).step_by(4);
        let parts: Vec<_> = words.chain(rest.map(|at| (at, Width::W32))).collect();
        // The last part, which in a histogram is the bucket, has the weight 1, so that
        // neighbouring buckets never compete.
        let weights = std::iter::successors(Some(1_i32), |it| Some(it.wrapping_mul(0x2c92_77b5)));
        let terms = parts.iter().rev().zip(weights);
        let sum = terms.fold(Operand::Imm(0), |sum, (&(offset, width), weight)| {
            b.add(sum, b.mul(b.load(key, offset, width), weight))
        });

        let (size, halves) = (cache.slots * cache.slot_size, 1 + u32::from(half.is_some()));
        let map = b.map(&layout.cache_map(), MapKind::PerCpuArray, 4, size, halves);
        let table = b.element(map, half.unwrap_or(Operand::Imm(0)), none);
        let index = b.xor(b.scatter(sum, cache.slots.ilog2()), u8::from(is_owned));
        Self {
            b,
            cache,
            at: b.add(table, b.mul(index, cache.slot_size)),
            key,
            parts,
            taken: if is_owned {
                KeyCache::OWNED
            } else {
                KeyCache::TAKEN
            },
        }
    }

    pub fn lacks_key(&self) -> Test {
        let b = self.b;
        // The state comes first: an interrupt can fill the slot between two loads, and until then
        // its key is all zeros, which is a key too.
        let state = b.xor(self.state(), self.taken);
        let differences = self.parts.iter().fold(state, |all, &(offset, width)| {
            let [held, wanted] = [self.at, self.key].map(|key| b.load(key, offset, width));
            b.or(all, b.xor(held, wanted))
        });
        differences.nonzero()
    }

    pub fn cell(&self) -> Operand {
        self.b.add(self.at, self.cache.cell_offset)
    }

    pub fn take_if_free(&self) {
        let (b, at, state) = (self.b, self.at, self.cache.key_size);
        b.block(|taken| {
            b.goto_if(self.state().nonzero(), taken);
            let claim = AtomicOp::CompareExchange(0.into());
            let before = b.atomic(claim, at, state, Width::W32, CLAIMED);
            b.goto_if(before.nonzero(), taken);
            b.copy(at, self.key, self.cache.key_size);
            b.store(at, state, Width::W32, self.taken);
        });
    }

    fn state(&self) -> Operand {
        self.b.load(self.at, self.cache.key_size, Width::W32)
    }
}
