//! Aggregations as the kernel holds them: per-CPU cells of 64-bit words.
//!
//! A cell starts as all zeros, so every word is encoded to make zero its identity.

use crate::buckets::Buckets;
use crate::value::{Field, Repr, Unit};

/// An index into a program's aggregations, which are in order of first appearance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AggId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AggFunction {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    Stddev,
    /// The sum of the parts, as a share of the sum of the wholes, which is its count.
    Percent,
    /// `quantize`, `lquantize`, `llquantize` or `hdr`. Each bucket is a cell.
    Histogram(Buckets),
}

/// What one word of a cell accumulates. Values are signed, and sums wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Word {
    /// The number of values, or the sum of a histogram's increments.
    Count,
    Sum,
    /// The low half of the 128-bit sum of squares. The high half is the next word.
    SquaresLow,
    SquaresHigh,
    /// The unsigned maximum of `value ^ MIN_MASK`.
    Min,
    /// The unsigned maximum of `value ^ MAX_MASK`.
    Max,
}

pub const MIN_MASK: u64 = i64::MAX as u64;
pub const MAX_MASK: u64 = i64::MIN as u64;

impl AggFunction {
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::Avg => "avg",
            Self::Stddev => "stddev",
            Self::Percent => "percent",
            Self::Histogram(Buckets::Powers) => "quantize",
            Self::Histogram(Buckets::Linear { .. }) => "lquantize",
            Self::Histogram(Buckets::LogLinear { .. }) => "llquantize",
            Self::Histogram(Buckets::Hdr) => "hdr",
        }
    }

    /// The words of one cell.
    pub fn words(self) -> &'static [Word] {
        use Word::*;
        match self {
            Self::Histogram(Buckets::Hdr) => &[Count, Sum, Min, Max],
            Self::Count | Self::Histogram(_) => &[Count],
            Self::Sum => &[Sum],
            Self::Min => &[Min],
            Self::Max => &[Max],
            Self::Avg | Self::Percent => &[Count, Sum],
            Self::Stddev => &[Count, Sum, SquaresLow, SquaresHigh],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AggLayout {
    /// Without the `@`. The nameless aggregation is `_`.
    pub name: String,
    pub function: AggFunction,
    /// Of the values aggregated.
    pub unit: Option<Unit>,
    pub keys: Vec<Field>,
    /// The map's name in the object file.
    pub map: String,
    pub storage: Storage,
}

impl AggLayout {
    /// The offsets in its key of the strings that are stored in [pieces](crate::pieces).
    pub fn long_strings(&self) -> impl Iterator<Item = u32> {
        let long = self.keys.iter().filter(|it| it.repr == Repr::TailString);
        long.map(|it| it.offset)
    }

    /// The name of a hash that may exist beside a [`Storage::Hash`], for the cells that the kernel
    /// could not allocate there in time. Its keys end with a `u32` CPU, and its values are one cell.
    pub fn spill_map(&self) -> String {
        format!("{}_spill", self.map)
    }

    /// The name of a hash that may exist beside a [`Storage::Hash`], for loops in `BEGIN` and `END`. The
    /// kernel cannot get more per-CPU memory while one runs. Its values are one cell.
    pub fn bulk_map(&self) -> String {
        format!("{}_bulk", self.map)
    }

    /// The name of the per-CPU array that may exist for a [`KeyCache`], with a table for each half.
    pub fn cache_map(&self) -> String {
        format!("{}_cache", self.map)
    }
}

/// A direct-mapped cache for a hash, which is quicker to search. A key that recurs takes the one
/// slot that it can have, if that is free; from then on its values go there and not to the hash.
///
/// A slot holds the key without its half, a `u32` that is [`Self::TAKEN`] once the key is whole,
/// and a cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyCache {
    pub key_size: u32,
    pub cell_offset: u32,
    pub slot_size: u32,
    /// A power of two.
    pub slots: u32,
}

impl KeyCache {
    pub const TAKEN: u32 = 1;
    /// As `TAKEN`, for a slot that only one program uses. A key can have one of each.
    pub const OWNED: u32 = 3;
    /// The most that the kernel allows a per-CPU value.
    const TABLE_LIMIT: u32 = 32 << 10;
    const MOST_SLOTS: u32 = 512;
    /// A longer key takes too much code to compare.
    const KEY_LIMIT: u32 = 64;

    /// One whose table takes at most `bytes`, which must be enough for a few slots.
    pub fn new(key_size: u32, function: AggFunction, bytes: u32) -> Option<Self> {
        (key_size <= Self::KEY_LIMIT).then(|| {
            let cell_offset = (key_size + 4).next_multiple_of(8);
            let slot_size = cell_offset + 8 * function.words().len() as u32;
            Self {
                key_size,
                cell_offset,
                slot_size,
                slots: Self::MOST_SLOTS
                    .min(1 << (bytes.min(Self::TABLE_LIMIT) / slot_size).ilog2()),
            }
        })
    }
}

/// When the consumer reads aggregations while probes fire, each has two halves. Probes write to
/// the one that [`crate::state::HALF`] names, and the consumer empties the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// For an aggregation with no keys and few cells: a per-CPU array with an element for each
    /// half. An element is a word that is nonzero once updated, and then every cell.
    Array { cells: u32, halves: u32 },
    /// A per-CPU hash from a key to one cell.
    Hash {
        key_size: u32,
        /// The offset in the key of a histogram's `u32` bucket number.
        bucket: Option<u32>,
        /// The offset in the key of the `u32` half.
        half: Option<u32>,
        /// The offset in the key of the `u32` [`AggId`], if the hash is shared with others of its
        /// size: a program may use only 64 maps.
        owner: Option<u32>,
        cache: Option<KeyCache>,
    },
}
