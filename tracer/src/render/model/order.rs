//! Joins aggregations on their keys, and sorts the rows.

use std::cmp::Ordering;

use tracer_common::options::Options;

use super::{Aggregation, Cell, Value};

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
    rows: Vec<Entry<'a>>,
    cells: Vec<&'a Cell>,
    stride: usize,
}

/// Holds enough that most comparisons follow no pointer, which would miss the cache.
struct Entry<'a> {
    weight: (i128, i64),
    rank: u64,
    key: &'a [Value<'static>],
    first_cell: usize,
}

/// All of `0..count`, starting from `first` if there is such a position.
fn rotated(first: usize, count: usize) -> impl Iterator<Item = usize> {
    let first = if first < count { first } else { 0 };
    (first..count).chain(0..first)
}

fn first_difference(mut orderings: impl Iterator<Item = Ordering>) -> Ordering {
    orderings
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

impl<'a> Joined<'a> {
    pub fn new(aggregations: &[&'a Aggregation], order: Order) -> Self {
        let stride = aggregations.len();
        let weight = |cells: &[&Cell], first_cell: usize, position: usize| {
            cells[first_cell + position].weight(aggregations[position].schema.function)
        };
        let (mut rows, mut cells) = (Vec::new(), Vec::new());
        for (index, aggregation) in aggregations.iter().enumerate() {
            let (earlier, later) = (&aggregations[..index], &aggregations[index + 1..]);
            for (key, cell) in &aggregation.rows {
                if earlier.iter().any(|other| other.rows.contains_key(key)) {
                    continue;
                }
                let first_cell = cells.len();
                cells.resize(first_cell + index, Cell::empty());
                cells.push(cell);
                cells.extend(
                    later
                        .iter()
                        .map(|other| other.rows.get(key).unwrap_or(Cell::empty())),
                );
                let leading = rotated(order.value_position, stride).next().unwrap_or(0);
                rows.push(Entry {
                    weight: weight(&cells, first_cell, leading),
                    rank: rotated(order.key_position, key.len())
                        .next()
                        .map_or(0, |at| key[at].rank()),
                    key,
                    first_cell,
                });
            }
        }

        let by_key = |a: &Entry, b: &Entry| {
            a.rank.cmp(&b.rank).then_with(|| {
                let positions = rotated(order.key_position, a.key.len().min(b.key.len()));
                first_difference(positions.map(|at| a.key[at].compare(&b.key[at])))
            })
        };
        let by_value = |a: &Entry, b: &Entry| {
            a.weight.cmp(&b.weight).then_with(|| {
                first_difference(rotated(order.value_position, stride).skip(1).map(|at| {
                    weight(&cells, a.first_cell, at).cmp(&weight(&cells, b.first_cell, at))
                }))
            })
        };
        if order.by_key {
            rows.sort_unstable_by(by_key);
        } else if order.largest_first {
            rows.sort_unstable_by(|a, b| by_value(b, a).then_with(|| by_key(a, b)));
        } else {
            rows.sort_unstable_by(|a, b| by_value(a, b).then_with(|| by_key(a, b)));
        }
        if order.reversed {
            rows.reverse();
        }
        Self {
            rows,
            cells,
            stride,
        }
    }

    pub fn rows(
        &self,
    ) -> impl ExactSizeIterator<Item = (&'a [Value<'static>], &[&'a Cell])> + Clone {
        self.rows
            .iter()
            .map(|row| (row.key, &self.cells[row.first_cell..][..self.stride]))
    }
}
