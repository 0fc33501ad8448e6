//! What histograms say: bucket labels, and the percentiles and coarse rows of `hdr()`.

use hdrhistogram::Histogram;
use tracer_common::buckets::{Buckets, HDR_BITS};

use super::Cell;

/// With two significant digits, HdrHistogram's buckets are exactly those of [`Buckets::Hdr`].
const SIGNIFICANT_DIGITS: u8 = 2;

/// The value that DTrace names a bucket by.
pub fn bucket_label(buckets: Buckets, bucket: u32) -> i64 {
    let (low, high) = buckets.range(bucket).into_inner();
    match buckets {
        Buckets::Linear { .. } | Buckets::Hdr if bucket == 0 => high,
        Buckets::Linear { .. } | Buckets::Hdr => low,
        Buckets::Powers | Buckets::LogLinear(_) => 0.max(low).min(high),
    }
}

/// The values of an `hdr()` cell. HdrHistogram has no negative values, so they count as 0.
pub fn hdr_histogram(cell: &Cell) -> Histogram<u64> {
    let lowest = |bucket| 0.max(*Buckets::Hdr.range(bucket).start()) as u64;
    let highest = cell
        .filled()
        .next_back()
        .map_or(0, |(bucket, _)| lowest(bucket));
    let mut histogram = Histogram::new_with_max(highest.max(2), SIGNIFICANT_DIGITS)
        .expect("any maximum from 2 up is valid");
    for (bucket, count) in cell.filled() {
        histogram.saturating_record_n(lowest(bucket), count.max(0) as u64);
    }
    histogram
}

/// The figures of an `hdr()` cell. Percentiles are less than 1% too high; the rest is exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distribution {
    /// In the order of [`Self::NAMES`].
    pub figures: [i64; 7],
    pub negatives: i64,
}

impl Distribution {
    pub const NAMES: [&str; 7] = ["min", "mean", "p50", "p90", "p99", "p999", "max"];

    /// `None` if there are no values.
    pub fn of(cell: &Cell) -> Option<Self> {
        if cell.count <= 0 {
            return None;
        }
        let histogram = hdr_histogram(cell);
        let [p50, p90, p99, p999] = [500, 900, 990, 999].map(|per_mille| {
            // Half a rank lower, so that rounding in floating point cannot pick the next value.
            let rank = (cell.count as u128 * per_mille).div_ceil(1000) as f64 - 0.5;
            (histogram.value_at_quantile(rank / cell.count as f64) as i64)
                .max(cell.spread().min)
                .min(cell.spread().max)
        });
        Some(Self {
            figures: [
                cell.spread().min,
                cell.mean(),
                p50,
                p90,
                p99,
                p999,
                cell.spread().max,
            ],
            negatives: cell.bucket(0),
        })
    }
}

/// The edges of at most `limit` rows that cover `low..=high`: each row's first value, and the
/// value after the last row. They are edges of [`Buckets::Hdr`] too, so rows count exactly.
pub fn coarse_edges(low: u64, high: u64, limit: usize) -> Vec<u128> {
    (-5..=HDR_BITS as i32)
        .rev()
        .find_map(|fineness| {
            let mut edges = vec![
                edges_near(low.into(), fineness)
                    .filter(|&edge| edge <= low.into())
                    .last()?,
            ];
            while let Some(&last) = edges.last().filter(|&&last| last <= high.into()) {
                if edges.len() > limit {
                    return None;
                }
                edges.push(edges_near(last, fineness).find(|&edge| edge > last)?);
            }
            Some(edges)
        })
        .unwrap_or_else(|| vec![0, 1 << 64])
}

/// The edges from the power of two at or below `value` to the next, when each power is split in
/// 2^`fineness` rows. A negative `fineness` puts several powers in a row.
fn edges_near(value: u128, fineness: i32) -> impl Iterator<Item = u128> {
    let (parts, powers) = (1u32 << fineness.max(0), 1u32 << (-fineness).max(0));
    let buckets = f64::from(1 << HDR_BITS);
    (0..=parts).map(move |part| {
        let Some(log) = value.checked_ilog2() else {
            return part.min(1).into();
        };
        let share = f64::from(part) / f64::from(parts);
        // Equal ratios keep a smooth distribution smooth, unless rows are so few buckets wide
        // that rounding to a bucket's edge would show.
        let factor = if parts <= 16 {
            (share * f64::from(powers)).exp2()
        } else {
            1.0 + share
        };
        (((factor * buckets).round() as u128) << (log / powers * powers)) >> HDR_BITS
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn percentiles_are_within_one_percent(powers in prop::collection::vec(0.0..12f64, 1..2000)) {
            let mut values: Vec<i64> = powers.iter().map(|&power| 10f64.powf(power) as i64).collect();
            values.sort_unstable();
            let count = values.len();
            let mut cell = Cell::new(count as i64, values.iter().sum());
            let spread = cell.spread_mut();
            (spread.min, spread.max) = (values[0], values[count - 1]);
            for &value in &values {
                cell.add_to_bucket(Buckets::Hdr.index(value), 1);
            }
            let figures = Distribution::of(&cell).unwrap().figures;
            for (per_mille, found) in [500, 900, 990, 999].into_iter().zip(&figures[2..]) {
                let exact = values[(count * per_mille).div_ceil(1000) - 1];
                prop_assert!((exact..=exact + exact / 100).contains(found), "{exact} {found}");
            }
        }

        #[test]
        fn coarse_rows_cover_the_range_on_bucket_edges(a in 0..i64::MAX, b in 0..i64::MAX, shifts in (0..63, 0..63)) {
            let (a, b) = ((a >> shifts.0) as u64, (b >> shifts.1) as u64);
            let edges = coarse_edges(a.min(b), a.max(b), 24);
            let (last, starts) = edges.split_last().unwrap();
            prop_assert!(starts.len() <= 24 && starts[0] <= a.min(b).into() && *last > a.max(b).into());
            for &start in starts {
                prop_assert_eq!(*Buckets::Hdr.range(Buckets::Hdr.index(start as i64)).start(), start as i64);
            }
        }
    }
}
