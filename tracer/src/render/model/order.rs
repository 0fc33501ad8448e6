//! Joins aggregations on their keys, and sorts the rows.

use std::hint::black_box;
use std::ops::Range;

use tracer_common::options::Options;

use super::{Aggregation, Cell, Value};

/// How many rows are fetched into the cache at a time.
const WARMED: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub by_key: bool,
    pub reversed: bool,
    /// Values descend, while keys still ascend.
    pub largest_first: bool,
    /// The key, and the aggregation, to compare first.
    pub key_position: usize,
    pub value_position: usize,
}

impl From<&Options> for Order {
    fn from(options: &Options) -> Self {
        Self {
            by_key: options.aggsortkey,
            reversed: options.aggsortrev,
            largest_first: false,
            key_position: options.aggsortkeypos as usize,
            value_position: options.aggsortpos as usize,
        }
    }
}

/// Sorted rows, each a key and a cell of every aggregation.
pub struct Joined<'a> {
    keys: Vec<&'a [Value<'static>]>,
    /// `stride` for each key.
    cells: Vec<&'a Cell>,
    stride: usize,
}

/// All of `0..count`, starting from `first` if there is such a position.
fn rotated(first: usize, count: usize) -> impl Iterator<Item = usize> {
    let first = if first < count { first } else { 0 };
    (first..count).chain(0..first)
}

impl<'a> Joined<'a> {
    pub fn new(aggregations: &[&'a Aggregation], order: Order) -> Self {
        let unsorted = Self::unsorted(aggregations);
        let mut sorter = Sorter::default();
        for (key, cells) in unsorted.rows() {
            sorter.push(|out| {
                if !order.by_key {
                    let start = out.len();
                    for at in rotated(order.value_position, cells.len()) {
                        cells[at].sort_key(aggregations[at].schema.function, out);
                    }
                    if order.largest_first {
                        out[start..].iter_mut().for_each(|byte| *byte = !*byte);
                    }
                }
                rotated(order.key_position, key.len()).for_each(|at| key[at].sort_key(out));
            });
        }
        let mut sorted = sorter.finish();
        if order.reversed {
            sorted.reverse();
        }
        let stride = unsorted.stride;
        let cells = sorted
            .iter()
            .flat_map(|row| &unsorted.cells[row * stride..][..stride]);
        Self {
            keys: sorted.iter().map(|&row| unsorted.keys[row]).collect(),
            cells: cells.copied().collect(),
            stride,
        }
    }

    fn unsorted(aggregations: &[&'a Aggregation]) -> Self {
        let (mut keys, mut cells) = (Vec::new(), Vec::new());
        for (index, aggregation) in aggregations.iter().enumerate() {
            let (earlier, later) = (&aggregations[..index], &aggregations[index + 1..]);
            for (key, cell) in &aggregation.rows {
                if earlier.iter().any(|other| other.rows.contains_key(key)) {
                    continue;
                }
                keys.push(&key[..]);
                cells.extend(earlier.iter().map(|_| Cell::empty()));
                cells.push(cell);
                cells.extend(
                    later
                        .iter()
                        .map(|other| other.rows.get(key).unwrap_or(Cell::empty())),
                );
            }
        }
        Self {
            keys,
            cells,
            stride: aggregations.len().max(1),
        }
    }

    pub fn rows(
        &self,
    ) -> impl ExactSizeIterator<Item = (&'a [Value<'static>], &[&'a Cell])> + Clone {
        let rows = self.keys.iter().zip(self.cells.chunks_exact(self.stride));
        rows.enumerate().map(|(index, (&key, cells))| {
            if index % WARMED == 0 {
                self.warm(index);
            }
            (key, cells)
        })
    }

    /// Sorted rows lie all over memory. Touching several at once overlaps the cache misses, which
    /// would otherwise take longer than the printing.
    fn warm(&self, start: usize) {
        let keys = self.keys[start..].iter().take(WARMED);
        let cells = self.cells[start * self.stride..]
            .iter()
            .take(WARMED * self.stride);
        black_box(
            keys.filter(|key| matches!(key, [Value::Int(..), ..]))
                .count(),
        );
        black_box(cells.fold(0, |all, cell| all ^ cell.count ^ cell.sum));
    }
}

/// Sorts byte strings sixteen bytes at a time. Comparing whole rows would miss the cache at
/// every step once there are a million of them.
#[derive(Default)]
struct Sorter {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    /// The bytes being compared, padded with zeros.
    head: (u64, u64),
    rest: Range<usize>,
    position: usize,
}

impl Entry {
    fn advance(&mut self, bytes: &[u8]) {
        let mut head = [0; 16];
        let length = self.rest.len().min(head.len());
        head[..length].copy_from_slice(&bytes[self.rest.start..][..length]);
        self.rest.start += length;
        let head = u128::from_be_bytes(head);
        self.head = ((head >> 64) as u64, head as u64);
    }
}

impl Sorter {
    fn push(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.entries.push(Entry {
            head: (0, 0),
            rest: start..self.bytes.len(),
            position: self.entries.len(),
        });
    }

    /// The strings' positions, in ascending order of string.
    fn finish(mut self) -> Vec<usize> {
        let mut ties = Vec::new();
        ties.push(0..self.entries.len());
        while let Some(range) = ties.pop() {
            let mut start = range.start;
            let entries = &mut self.entries[range];
            entries
                .iter_mut()
                .for_each(|entry| entry.advance(&self.bytes));
            entries.sort_unstable_by_key(|entry| entry.head);
            for tie in entries.chunk_by(|a, b| a.head == b.head) {
                if tie.len() > 1 && tie.iter().any(|entry| !entry.rest.is_empty()) {
                    ties.push(start..start + tie.len());
                }
                start += tie.len();
            }
        }
        self.entries.iter().map(|entry| entry.position).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn the_sorter_agrees_with_comparison(mut strings in prop::collection::vec("a{0,40}[ab]{0,3}", 0..100)) {
            let mut sorter = Sorter::default();
            for string in &strings {
                sorter.push(|out| out.extend_from_slice(string.as_bytes()));
            }
            let sorted: Vec<_> = sorter.finish().iter().map(|&at| strings[at].clone()).collect();
            strings.sort();
            prop_assert_eq!(sorted, strings);
        }
    }
}
