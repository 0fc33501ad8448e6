//! Over many comparisons of noisy runs, few claim a change that is not there and none misses one.

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::Value;

use super::files::*;

const COMPARISONS: usize = 40;
const ROWS: i64 = 60;

struct Noise(TestRng);

impl Noise {
    fn new() -> Self {
        Self(TestRng::deterministic_rng(RngAlgorithm::ChaCha))
    }

    /// A factor near 1, whose logarithm is close to normal with this deviation.
    fn factor(&mut self, deviation: f64) -> f64 {
        let normal = (0..12).map(|_| self.0.random::<f64>()).sum::<f64>() - 6.0;
        (normal * deviation).exp()
    }

    /// A histogram, and a table whose smaller rows are noisier. `slowdown` is for the histogram
    /// and the first row.
    fn results(&mut self, slowdown: f64) -> Vec<Value> {
        let names: Vec<_> = (1..=ROWS).map(|rank| format!("call{rank}")).collect();
        let row = |rank: i64| {
            let factor =
                self.factor(0.03 + 0.01 * rank as f64) * if rank == 1 { slowdown } else { 1.0 };
            (
                &*names[rank as usize - 1],
                (100_000.0 / (rank * rank) as f64 * factor) as i64,
            )
        };
        let rows: Vec<_> = (1..=ROWS).map(row).collect();
        let values = [(1e3, 400), (1e4, 550), (1e5, 45), (1e6, 5)];
        let values =
            values.map(|(value, count)| ((value * slowdown * self.factor(0.04)) as i64, count));
        vec![calls(&rows), histogram("hdr", &values)]
    }

    fn runs(&mut self, slowdown: f64) -> String {
        (0..5)
            .map(|_| intervals([(SECOND, self.results(slowdown))]))
            .collect()
    }

    /// All of its intervals share a factor, which none of them can show.
    fn run_with_intervals(&mut self, slowdown: f64) -> String {
        let slowdown = slowdown * self.factor(0.02);
        intervals((0..10).map(|_| (SECOND, self.results(slowdown))))
    }
}

/// The changes that each comparison claims.
fn claims(side: fn(&mut Noise, f64) -> String, slowdown: f64) -> Vec<Vec<Value>> {
    let mut noise = Noise::new();
    let compare = |_| {
        let mut lines = json(&side(&mut noise, 1.0), &side(&mut noise, slowdown), "");
        lines.retain(|line| line["verdict"] == "changed");
        lines
    };
    (0..COMPARISONS).map(compare).collect()
}

#[test]
fn at_most_one_comparison_in_ten_of_the_same_work_claims_a_change() {
    for side in [Noise::runs, Noise::run_with_intervals] {
        let wrong = claims(side, 1.0).iter().filter(|it| !it.is_empty()).count();
        assert!(wrong <= COMPARISONS / 10, "{wrong}");
    }
}

#[test]
fn a_change_of_thirty_percent_is_always_found() {
    for side in [Noise::runs, Noise::run_with_intervals] {
        for claims in claims(side, 1.3) {
            assert!(
                claims.iter().any(|it| it["keys"][0] == "call1"),
                "{claims:?}"
            );
            assert!(claims.iter().any(|it| it["figure"] == "p99"), "{claims:?}");
        }
    }
}

#[test]
fn a_percentile_that_moves_by_one_fine_bucket_has_not_changed() {
    let side = |value| {
        runs(0..30, |_| {
            histogram("hdr", &[(1, 1), (value, 98), (9000, 1)])
        })
    };
    let lines = brief(&side(2039), &side(2040), "");
    assert!(lines.contains("p50 2039 2047 within_spread"), "{lines}");
}
