//! Moves aggregations out of the kernel, losing and repeating nothing while probes write to them.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use tracer_common::aggregation::{AggId, KeyCache, Storage};
use tracer_common::group::Per;
use tracer_common::manifest::Manifest;
use tracer_common::pieces;
use tracer_common::state::Command;
use tracer_common::value::Repr;

use super::groups::Groups;
use super::kernel::{self, Probes};
use super::pieces::Pieces;
use super::stacks::Stacks;
use crate::engine::consume::{Drained, Kernel, Reference};
use tracer_common::clock::monotonic_ns;
use tracer_report::model::Value;
use tracer_sys::map::RawMap;

/// What may still write to the aggregations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    Probes,
    /// The probes have stopped, and END is yet to fire.
    End,
    Nothing,
}

pub struct Aggregations {
    probes: Arc<Probes>,
    maps: Maps,
    halved: bool,
    pub writers: Writers,
    pub stacks: Stacks,
    pub groups: Groups,
    /// Everything aggregated before this time has been handed over.
    read_until_ns: Option<u64>,
}

pub struct Maps {
    /// Each with the first aggregation that uses it.
    of_cells: Vec<(AggId, RawMap, Holds)>,
    of_pieces: Vec<RawMap>,
    /// For each aggregation, where in its keys the long strings are.
    long_strings: Vec<Vec<u32>>,
    /// Whether any key has a stack or a symbol.
    has_handles: bool,
}

#[derive(Clone, Copy)]
enum Holds {
    Cells(Storage),
    KeyCache(KeyCache),
}

impl Maps {
    pub fn open(ebpf: &Ebpf, manifest: &Manifest) -> Result<Self> {
        let (mut maps, mut seen) = (Vec::new(), HashSet::new());
        let layouts = manifest.aggregations.iter().zip((0..).map(AggId));
        for (layout, id) in layouts.filter(|(layout, _)| seen.insert(&layout.map)) {
            let cells = Holds::Cells(layout.storage);
            let mut optional = vec![(layout.spill_map(), cells), (layout.bulk_map(), cells)];
            if let Storage::Hash {
                cache: Some(cache), ..
            } = layout.storage
            {
                optional.push((layout.cache_map(), Holds::KeyCache(cache)));
            }
            optional.retain(|(name, _)| ebpf.map(name).is_some());
            for (name, holds) in optional.into_iter().chain([(layout.map.clone(), cells)]) {
                maps.push((id, kernel::raw_map(ebpf, &name)?, holds));
            }
        }
        let of_pieces = pieces::MAPS.map(|name| kernel::optional_map(ebpf, name).transpose());
        let long_strings = manifest.aggregations.iter();
        let mut keys = manifest.aggregations.iter().flat_map(|it| &it.keys);
        Ok(Self {
            has_handles: keys.any(|it| matches!(it.repr, Repr::Handle(_))),
            of_cells: maps,
            of_pieces: of_pieces.into_iter().flatten().collect::<Result<_>>()?,
            long_strings: long_strings.map(|it| it.long_strings().collect()).collect(),
        })
    }
}

/// One pass over the maps: which of the two buffers it reads, and whether it must empty it.
#[derive(Clone, Copy)]
struct Reading {
    half: Option<u32>,
    remove: bool,
}

impl Aggregations {
    pub fn new(
        probes: Arc<Probes>,
        maps: Maps,
        halved: bool,
        stacks: Stacks,
        groups: Groups,
    ) -> Self {
        Self {
            probes,
            maps,
            halved,
            writers: Writers::Probes,
            stacks,
            groups,
            read_until_ns: None,
        }
    }

    /// Lets go of the stacks that no key can have any more, if all records until then are read.
    pub fn release_stacks(&self, records_until_ns: u64) {
        let keys_until_ns = match self.maps.has_handles {
            true => self.read_until_ns.unwrap_or(0),
            false => u64::MAX,
        };
        self.stacks.release(records_until_ns.min(keys_until_ns));
    }

    /// Each aggregation is double-buffered, in two halves. This points the probes at the other
    /// half, and returns the one that they have left.
    fn flip(&self) -> Result<u32> {
        let half = self.probes.state()?.half();
        self.probes.command(Command::Flip)?;
        self.probes.settle()?;
        Ok(half)
    }
}

impl Kernel for Aggregations {
    fn resolve(&mut self, reference: Reference, bits: u64) -> Value<'static> {
        self.stacks.resolve(reference, bits)
    }

    fn group(&self, per: Per, word: u64, task: &[u8]) -> Vec<u8> {
        self.groups.name(per, word, task)
    }

    fn drain(&mut self, time_ns: u64, sink: Drained) -> Result<()> {
        if self.maps.of_cells.is_empty()
            || self
                .read_until_ns
                .is_some_and(|read_until_ns| read_until_ns >= time_ns)
        {
            return Ok(());
        }
        // The last reading leaves the maps to be freed after we exit, which costs us no time.
        let last = self.writers == Writers::Nothing;
        self.read_until_ns = Some(if last { u64::MAX } else { monotonic_ns() });
        let live = self.writers == Writers::Probes && self.halved;
        let reading = Reading {
            half: live.then(|| self.flip()).transpose()?,
            remove: !last,
        };
        let halves = 1 + u32::from(self.halved);
        let pieces = reading.pieces(&self.maps.of_pieces);
        let pieces = pieces.context("cannot read the keys of an aggregation")?;
        let (mut whole_key, mut outcome) = (Vec::new(), Ok(()));
        let mut sink = |id: AggId, key: &[u8], words: &[u64]| {
            let long = self.maps.long_strings.get(id.0 as usize);
            let Some(long) = long.filter(|it| !it.is_empty()) else {
                return sink(id, key, words);
            };
            key.clone_into(&mut whole_key);
            match (long.iter()).try_for_each(|&at| pieces.spell_out(&mut whole_key, at as usize)) {
                Ok(()) => sink(id, &whole_key, words),
                failed => outcome = failed,
            }
        };
        for &(id, ref map, holds) in &self.maps.of_cells {
            match holds {
                Holds::Cells(Storage::Array { .. }) => {
                    reading.array(map, halves, |words| sink(id, &[], words))
                }
                Holds::Cells(Storage::Hash { half, owner, .. }) => {
                    let half_of = |key: &[u8]| word_at(key, half);
                    reading.hash(map, half_of, |key, words| {
                        sink(word_at(key, owner).map_or(id, AggId), key, words)
                    })
                }
                Holds::KeyCache(cache) => reading.array(map, halves, |tables| {
                    used_slots(cache, tables, |key, cell| sink(id, key, cell))
                }),
            }
            .context("cannot read an aggregation")?;
        }
        Ok(outcome?)
    }
}

fn word_at(key: &[u8], offset: Option<u32>) -> Option<u32> {
    let bytes = key[offset? as usize..].first_chunk()?;
    Some(u32::from_ne_bytes(*bytes))
}

/// Each key that has had a value in a slot, with the cells of the CPUs where it has.
fn used_slots(cache: KeyCache, tables: &[u64], mut sink: impl FnMut(&[u8], &[u64])) {
    let (slot_words, head_words) = (cache.slot_size as usize / 8, cache.cell_offset as usize / 8);
    let (mut copies, mut key, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    for index in 0..cache.slots as usize {
        let slots = tables.chunks_exact(slot_words).skip(index);
        let slots = (slots.step_by(cache.slots as usize)).map(|slot| slot.split_at(head_words));
        copies.clear();
        copies.extend(slots.filter(|(_, cell)| cell.iter().any(|&word| word != 0)));
        copies.sort_unstable_by_key(|&(head, _)| head);
        for same in copies.chunk_by(|a, b| a.0 == b.0) {
            key.clear();
            key.extend(same[0].0.iter().flat_map(|word| word.to_ne_bytes()));
            cells.clear();
            cells.extend(same.iter().flat_map(|&(_, cell)| cell));
            sink(&key[..cache.key_size as usize], &cells);
        }
    }
}

impl Reading {
    fn array(self, map: &RawMap, halves: u32, mut sink: impl FnMut(&[u64])) -> io::Result<()> {
        for half in (0..halves).filter(|&half| self.half.is_none_or(|old| old == half)) {
            let words = map.get(half)?;
            if words.iter().any(|&word| word != 0) {
                sink(&words);
                if self.remove {
                    map.zero(half)?;
                }
            }
        }
        Ok(())
    }

    fn pieces(self, maps: &[RawMap]) -> io::Result<Pieces> {
        let mut pieces = Pieces::default();
        for map in maps {
            let half_of = |key: &[u8]| word_at(key, Some(0)).map(|before| before & 1);
            self.hash(map, half_of, |key, number| {
                pieces.add(key, number[0] as u32)
            })?;
        }
        Ok(pieces)
    }

    fn hash(
        self,
        map: &RawMap,
        half_of: impl Fn(&[u8]) -> Option<u32>,
        mut sink: impl FnMut(&[u8], &[u64]),
    ) -> io::Result<()> {
        let is_taken = |key: &[u8]| self.half.zip(half_of(key)).is_none_or(|(a, b)| a == b);
        let (mut batch, mut taken) = (map.batch(), Vec::new());
        while let Some(elements) = map.next_batch(&mut batch)? {
            for (key, words) in elements.filter(|(key, _)| is_taken(key)) {
                sink(key, words);
                if self.remove {
                    taken.extend_from_slice(key);
                }
            }
            if !taken.is_empty() {
                map.delete(&taken)?;
                taken.clear();
            }
        }
        Ok(())
    }
}
