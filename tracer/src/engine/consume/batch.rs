//! The cells that one drain takes from one aggregation, with the CPUs' copies of each added up.

use tracer_common::aggregation::{AggFunction, AggLayout, Storage, Word};

use super::decode;

#[derive(Default)]
pub struct Batch {
    keys: Vec<u8>,
    /// For each cell, the size of its key and its bucket.
    heads: Vec<(u32, u32)>,
    words: Vec<u64>,
}

impl Batch {
    /// Takes what a [`super::Drained`] is given.
    pub fn add(&mut self, layout: &AggLayout, key: &[u8], copies: &[u64]) {
        let kinds = layout.function.words();
        match layout.storage {
            Storage::Array { cells, .. } => {
                let elements = copies.chunks_exact(1 + cells as usize * kinds.len());
                let updated = elements.filter(|element| element[0] != 0);
                for bucket in (0..cells).filter(|_| updated.clone().next().is_some()) {
                    let start = 1 + bucket as usize * kinds.len();
                    self.push(key, bucket, kinds, updated.clone().map(|it| &it[start..]));
                }
            }
            Storage::Hash { bucket, .. } => {
                // A key too short to have a bucket gets one that no histogram has.
                let bucket =
                    bucket.map_or(0, |at| decode::unsigned(key, at, 4).unwrap_or(u64::MAX));
                self.push(key, bucket as u32, kinds, copies.chunks_exact(kinds.len()));
            }
        }
    }

    fn push<'c>(
        &mut self,
        key: &[u8],
        bucket: u32,
        kinds: &[Word],
        copies: impl Iterator<Item = &'c [u64]>,
    ) {
        self.keys.extend_from_slice(key);
        self.heads.push((key.len() as u32, bucket));
        let start = self.words.len();
        self.words.resize(start + kinds.len(), 0);
        for copy in copies {
            let mut carry = false;
            for ((total, &word), kind) in self.words[start..].iter_mut().zip(copy).zip(kinds) {
                match kind {
                    Word::Count | Word::Sum => *total = total.wrapping_add(word),
                    Word::SquaresLow => (*total, carry) = total.overflowing_add(word),
                    Word::SquaresHigh => {
                        *total = total.wrapping_add(word).wrapping_add(carry.into())
                    }
                    Word::Min | Word::Max => *total = word.max(*total),
                }
            }
        }
    }

    pub fn len(&self) -> usize {
        self.heads.len()
    }

    /// The key, bucket and words of each.
    pub fn cells(&self, function: AggFunction) -> impl Iterator<Item = (&[u8], u32, &[u64])> {
        let mut rest = self.keys.as_slice();
        let words = self.words.chunks_exact(function.words().len());
        self.heads
            .iter()
            .zip(words)
            .map(move |(&(size, bucket), words)| {
                let key;
                (key, rest) = rest.split_at(size as usize);
                (key, bucket, words)
            })
    }
}
