//! Bucket arithmetic: which bucket of a histogram a value falls in, and what a bucket covers.
//! Buckets are numbered from 0 in ascending order of value, and together cover every `i64`.

use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buckets {
    /// `quantize`: powers of two, mirrored around zero.
    Powers,
    /// `lquantize`: `levels` buckets of width `step` from `low`, and one more at each end.
    Linear { low: i64, step: u32, levels: u32 },
    /// `llquantize`, mirrored around zero.
    LogLinear(LogLinear),
    /// `hdr`: exact below 256, then 128 buckets for each power of two. Bucket 0 holds all
    /// negative values.
    Hdr,
}

/// The bucket of `quantize` that holds zero.
pub const POWERS_ZERO: u32 = 63;
/// The base-2 logarithm of `hdr`'s buckets for each power of two.
pub const HDR_BITS: u32 = 7;

/// Parameters that the compiler has checked: `factor` to the power `high + 1` fits in 64 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogLinear {
    pub factor: u32,
    pub low: u32,
    pub high: u32,
    pub steps: u32,
}

impl LogLinear {
    /// The first value of a magnitude.
    pub fn power(self, magnitude: u32) -> u64 {
        u64::from(self.factor).saturating_pow(magnitude)
    }

    pub fn per_magnitude(self) -> u32 {
        self.steps - self.steps / self.factor
    }

    /// The bucket of values too small for the lowest magnitude.
    pub fn middle(self) -> u32 {
        (self.high - self.low + 1) * self.per_magnitude() + 1
    }

    /// How many buckets from the middle a value of this size is.
    fn distance(self, size: u64) -> u32 {
        if size < self.power(self.low) {
            return 0;
        }
        match (self.low..=self.high).find(|&magnitude| size < self.power(magnitude + 1)) {
            None => self.middle(),
            Some(magnitude) => {
                let step = u128::from(size) * u128::from(self.steps)
                    / u128::from(self.power(magnitude + 1));
                1 + (magnitude - self.low) * self.per_magnitude() + step as u32
                    - self.steps / self.factor
            }
        }
    }

    /// The least size that is at least `distance` (1 or more) buckets from the middle.
    fn start(self, distance: u32) -> i128 {
        let magnitude = self.low + (distance - 1) / self.per_magnitude();
        if magnitude > self.high {
            return self.power(magnitude).into();
        }
        let step = (distance - 1) % self.per_magnitude() + self.steps / self.factor;
        let start =
            (u128::from(self.power(magnitude + 1)) * u128::from(step)).div_ceil(self.steps.into());
        start.max(self.power(magnitude).into()) as i128
    }
}

impl Buckets {
    pub fn count(self) -> u32 {
        match self {
            Self::Powers => 2 * POWERS_ZERO + 1,
            Self::Linear { levels, .. } => levels + 2,
            Self::LogLinear(scale) => 2 * scale.middle() + 1,
            Self::Hdr => self.index(i64::MAX) + 1,
        }
    }

    pub fn index(self, value: i64) -> u32 {
        let mirrored = |middle: u32, distance: u32| {
            if value < 0 {
                middle - distance
            } else {
                middle + distance
            }
        };
        match self {
            Self::Powers => mirrored(
                POWERS_ZERO,
                (64 - value.unsigned_abs().leading_zeros()).min(POWERS_ZERO),
            ),
            Self::Linear { low, .. } if value < low => 0,
            Self::Linear { low, step, levels } => {
                (value.abs_diff(low) / u64::from(step)).min(levels.into()) as u32 + 1
            }
            Self::LogLinear(scale) => {
                mirrored(scale.middle(), scale.distance(value.unsigned_abs()))
            }
            Self::Hdr if value < 0 => 0,
            Self::Hdr => {
                let shift = (value | 1 << HDR_BITS).ilog2() - HDR_BITS;
                1 + (shift << HDR_BITS) + (value >> shift) as u32
            }
        }
    }

    /// The values in a bucket. The range is empty where an `llquantize` step is less than one.
    pub fn range(self, index: u32) -> RangeInclusive<i64> {
        let clamp = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        let first = if index == 0 {
            i64::MIN
        } else {
            clamp(self.first(index))
        };
        let last = if index + 1 == self.count() {
            i64::MAX
        } else {
            clamp(self.first(index + 1) - 1)
        };
        first..=last
    }

    /// The least value in bucket `index` (1 or more) or above.
    fn first(self, index: u32) -> i128 {
        let mirrored = |middle: u32, start: &dyn Fn(u32) -> i128| {
            if index > middle {
                start(index - middle)
            } else {
                1 - start(middle - index + 1)
            }
        };
        match self {
            Self::Powers => mirrored(POWERS_ZERO, &|distance| 1 << (distance - 1)),
            Self::Linear { low, step, .. } => {
                i128::from(low) + i128::from(step) * i128::from(index - 1)
            }
            Self::LogLinear(scale) => mirrored(scale.middle(), &|distance| scale.start(distance)),
            Self::Hdr => {
                let shift = ((index - 1) >> HDR_BITS).saturating_sub(1);
                i128::from(index - 1 - (shift << HDR_BITS)) << shift
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const KINDS: [Buckets; 6] = [
        Buckets::LogLinear(LogLinear {
            factor: 10,
            low: 1,
            high: 4,
            steps: 5,
        }),
        Buckets::Powers,
        Buckets::Linear {
            low: -20,
            step: 7,
            levels: 9,
        },
        Buckets::LogLinear(LogLinear {
            factor: 10,
            low: 0,
            high: 6,
            steps: 20,
        }),
        Buckets::LogLinear(LogLinear {
            factor: 2,
            low: 3,
            high: 40,
            steps: 4,
        }),
        Buckets::Hdr,
    ];

    #[test]
    fn quantize_rounds_towards_zero() {
        let range = |value| Buckets::Powers.range(Buckets::Powers.index(value));
        assert_eq!([range(-3), range(0), range(5)], [-3..=-2, 0..=0, 4..=7]);
        assert_eq!(Buckets::Powers.index(i64::MIN), 0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_value_lies_in_its_bucket(bits: i64, shift in 0..64) {
            let value = bits >> shift;
            for buckets in KINDS {
                let index = buckets.index(value);
                prop_assert!(index < buckets.count() && buckets.range(index).contains(&value), "{buckets:?}");
            }
        }

        #[test]
        fn hdr_buckets_are_narrower_than_one_percent(bits in 0..i64::MAX, shift in 0..63) {
            let range = Buckets::Hdr.range(Buckets::Hdr.index(bits >> shift));
            prop_assert!(range.end() - range.start() <= range.start() / 100);
        }
    }
}
