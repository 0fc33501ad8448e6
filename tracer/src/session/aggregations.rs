//! Moves aggregations out of the kernel, losing and repeating nothing while probes write to them.

use std::io;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_common::aggregation::{AggId, Storage};
use tracer_common::state::Command;

use super::kernel::Probes;
use super::machine;
use super::stacks::Stacks;
use crate::consume::{Kernel, Reference, Sink};
use crate::render::model::Value;
use crate::sys::map::RawMap;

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
    maps: Vec<(AggId, RawMap, Storage)>,
    halved: bool,
    pub writers: Writers,
    pub stacks: Stacks,
    /// Everything aggregated before this time has been handed over.
    cut_ns: Option<u64>,
}

/// Which cells a cut takes, and whether it must empty them.
#[derive(Clone, Copy)]
struct Cut {
    half: Option<u32>,
    remove: bool,
}

impl Aggregations {
    pub fn new(
        probes: Arc<Probes>,
        maps: Vec<(AggId, RawMap, Storage)>,
        halved: bool,
        stacks: Stacks,
    ) -> Self {
        Self {
            probes,
            maps,
            halved,
            writers: Writers::Probes,
            stacks,
            cut_ns: None,
        }
    }

    /// Turns the probes to the other half, and returns the one that they have left.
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

    fn drain(&mut self, time_ns: u64, sink: Sink) -> Result<()> {
        if self.maps.is_empty() || self.cut_ns.is_some_and(|cut_ns| cut_ns >= time_ns) {
            return Ok(());
        }
        // The last cut leaves the maps to be freed after we exit, which costs us no time.
        let last = self.writers == Writers::Nothing;
        self.cut_ns = Some(if last {
            u64::MAX
        } else {
            machine::monotonic_ns()
        });
        let live = self.writers == Writers::Probes && self.halved;
        let cut = Cut {
            half: live.then(|| self.flip()).transpose()?,
            remove: !last,
        };
        for (id, map, storage) in &self.maps {
            let sink =
                |key: &[u8], words: &[u64]| sink(owner(*storage, key).unwrap_or(*id), key, words);
            match *storage {
                Storage::Array { halves, .. } => cut.array(map, halves, sink),
                Storage::Hash { half, .. } => cut.hash(map, half, sink),
            }
            .context("cannot read an aggregation")?;
        }
        Ok(())
    }
}

/// Whose key this is, in a shared hash.
fn owner(storage: Storage, key: &[u8]) -> Option<AggId> {
    let Storage::Hash { owner, .. } = storage else {
        return None;
    };
    let bytes = key[owner? as usize..].first_chunk()?;
    Some(AggId(u32::from_ne_bytes(*bytes)))
}

impl Cut {
    fn array(
        self,
        map: &RawMap,
        halves: u32,
        mut sink: impl FnMut(&[u8], &[u64]),
    ) -> io::Result<()> {
        for half in
            (0..halves).filter(|&half| halves == 1 || self.half.is_none_or(|old| old == half))
        {
            let words = map.get(half)?;
            if words.iter().any(|&word| word != 0) {
                sink(&[], &words);
                if self.remove {
                    map.zero(half)?;
                }
            }
        }
        Ok(())
    }

    fn hash(
        self,
        map: &RawMap,
        half_offset: Option<u32>,
        mut sink: impl FnMut(&[u8], &[u64]),
    ) -> io::Result<()> {
        let is_taken = |key: &[u8]| {
            self.half.zip(half_offset).is_none_or(|(half, offset)| {
                key[offset as usize..].starts_with(&half.to_ne_bytes())
            })
        };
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
