//! Whether the samples of two sides differ by more than they do among themselves.
//!
//! The test is Student's, on logarithms where it can be, since noise multiplies times. Samples
//! that are taken one after another are more alike than the test supposes, so there are further
//! conditions, whose constants come from repeated runs of the same work.

use std::f64::consts::FRAC_2_PI;

use super::Pair;
use super::sampling::Basis;

/// More degrees of freedom hardly change the result, and would take longer.
const MOST_FREEDOM: u32 = 60;

/// The values of one figure in each run or interval.
#[derive(Clone, Debug, Default)]
pub struct Series {
    pub values: Vec<f64>,
    /// How many more are 0.
    pub zeros: u64,
}

#[derive(Clone, Copy)]
struct Moments {
    count: f64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
}

impl Series {
    pub fn count(&self) -> u64 {
        self.zeros.saturating_add(self.values.len() as u64)
    }

    fn moments(&self, scale: fn(f64) -> f64) -> Moments {
        let count = self.count() as f64;
        let values = || self.values.iter().copied().map(scale);
        let mean = values().sum::<f64>() / count;
        let squares = values().map(|it| (it - mean).powi(2)).sum::<f64>();
        Moments {
            count,
            mean,
            squares: squares + self.zeros as f64 * mean * mean,
        }
    }

    pub fn mean(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.moments(|it| it).mean)
    }

    /// The standard deviation.
    pub fn deviation(&self) -> Option<f64> {
        let Moments { count, squares, .. } = self.moments(|it| it);
        (count > 1.0).then(|| (squares / (count - 1.0)).sqrt())
    }
}

/// How far a basis is trusted.
struct Trust {
    /// The fewest samples that a side needs.
    fewest: u64,
    /// The most samples of a side that count as independent.
    independent: f64,
    /// A machine's speed drifts between one side and the other, by up to this share of a figure...
    drift: f64,
    /// ...unless the figure is so steady that this many deviations are less.
    drift_deviations: f64,
}

const RUNS: Trust = Trust {
    fewest: 1,
    independent: f64::INFINITY,
    drift: 0.1,
    drift_deviations: 10.0,
};

/// The intervals of a run share whatever made that run fast or slow, and so cannot show it.
const INTERVALS: Trust = Trust {
    fewest: 2,
    independent: 6.0,
    drift: 0.15,
    drift_deviations: 20.0,
};

/// What two sides' samples say of a change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evidence {
    /// The chance of so large a difference if the work were the same.
    pub chance: f64,
    pub is_rise: bool,
    /// Whether it is small enough to come from the machine, however many samples agree on it.
    pub may_be_drift: bool,
}

/// `step` is the least by which two samples can differ, such as one event. `None` if there are too
/// few samples to have a spread.
pub fn weigh(series: Pair<&Series>, step: f64, basis: Basis) -> Option<Evidence> {
    let trust = match basis {
        Basis::Runs => RUNS,
        Basis::Intervals => INTERVALS,
        Basis::Nothing => return None,
    };
    let counts = series.map(Series::count);
    let freedom = counts.before.saturating_add(counts.after).saturating_sub(2);
    if freedom == 0 || counts.each().any(|count| count < trust.fewest) {
        return None;
    }
    let is_positive = |it: &Series| it.zeros == 0 && it.values.iter().all(|&value| value > 0.0);
    let plain = series.map(|it| it.moments(|value| value));
    // A small share of a figure is that much of its logarithm.
    let (moments, whole) = match series.each().all(is_positive) {
        true => (series.map(|it| it.moments(f64::ln)), 1.0),
        false => (plain, plain.before.mean.abs()),
    };
    let Pair { before, after } = moments;
    let distance = (after.mean - before.mean).abs();
    let deviation = ((before.squares + after.squares) / freedom as f64).sqrt();
    let independent = moments.map(|it| it.count.min(trust.independent));
    let error = (independent.before.recip() + independent.after.recip()).sqrt();
    let drift = (trust.drift * whole).min(trust.drift_deviations * deviation);

    // Whole numbers often agree by luck, so they are taken to vary by half a step at least.
    let steps = (plain.after.mean - plain.before.mean).abs() / (step / 2.0 * error);
    let freedom = freedom.min(MOST_FREEDOM.into()) as u32;
    let chance = match distance > 0.0 {
        true => student(distance / (deviation * error), freedom).max(student(steps, MOST_FREEDOM)),
        false => 1.0,
    };
    Some(Evidence {
        chance,
        is_rise: after.mean > before.mean,
        may_be_drift: distance <= drift,
    })
}

/// The chance that Student's t is further than `t` from 0. With whole degrees of freedom that is a
/// finite series in the cosine of an angle.
fn student(t: f64, freedom: u32) -> f64 {
    let angle = (t / f64::from(freedom).sqrt()).atan();
    let (sine, cosine) = angle.sin_cos();
    let is_odd = freedom % 2 == 1;
    let (mut term, mut sum) = (if is_odd { cosine } else { 1.0 }, 0.0);
    for power in (freedom % 2..freedom - 1).step_by(2).map(f64::from) {
        sum += term;
        term *= cosine * cosine * (power + 1.0) / (power + 2.0);
    }
    let within = match is_odd {
        true => FRAC_2_PI * (angle + sine * sum),
        false => sine * sum,
    };
    (1.0 - within).max(0.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn between_runs(before: &[f64], after: &[f64]) -> Option<Evidence> {
        let series = Pair { before, after }.map(|it| Series {
            values: it.to_vec(),
            zeros: 0,
        });
        weigh(series.as_ref(), 1.0, Basis::Runs)
    }

    #[test]
    fn students_t_has_its_known_critical_values() {
        for (t, freedom, chance) in [
            (12.706, 1, 0.05),
            (4.303, 2, 0.05),
            (5.841, 3, 0.01),
            (5.041, 8, 0.001),
            (2.262, 9, 0.05),
            (2.660, 60, 0.01),
        ] {
            let found = student(t, freedom);
            assert!(
                (found / chance - 1.0).abs() < 0.002,
                "{t} {freedom} {found}"
            );
        }
    }

    #[test]
    fn one_run_on_each_side_is_no_evidence() {
        assert_eq!(between_runs(&[10.0], &[1000.0]), None);
    }

    #[test]
    fn counts_that_agree_by_luck_are_weak_evidence() {
        let chance = |before, after| between_runs(&[before; 3], &[after; 3]).unwrap().chance;
        assert!(chance(2.0, 3.0) > 0.01 && chance(100.0, 130.0) < 1e-12);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn swapping_the_sides_changes_only_the_direction(
            before in prop::collection::vec(-1e3..1e6, 2..9),
            after in prop::collection::vec(1e3..1e6, 1..9),
        ) {
            let (forth, back) = (between_runs(&before, &after).unwrap(), between_runs(&after, &before).unwrap());
            prop_assert!((0.0..=1.0).contains(&forth.chance) && (forth.chance - back.chance).abs() < 1e-9);
            prop_assert_ne!(forth.is_rise, back.is_rise);
        }

        #[test]
        fn zeros_count_as_if_they_were_listed(values in prop::collection::vec(0.0..1e6, 1..9), zeros in 1..20_usize) {
            let listed = Series { values: [&values[..], &vec![0.0; zeros]].concat(), zeros: 0 };
            let counted = Series { values, zeros: zeros as u64 };
            prop_assert!((listed.deviation().unwrap() - counted.deviation().unwrap()).abs() < 1e-6);
        }
    }
}
