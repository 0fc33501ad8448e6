//! A row of the benchmark: its sides, sampled in turn, and its targets.

use std::fmt;

use anyhow::Result;

/// How often in a row a side may give [`Unreported`] before that fails it.
const RETAKES: u32 = 4;

/// Why a sample is taken again: the kernel left some of the work unreported.
#[derive(Debug)]
pub struct Unreported(pub u64);

impl fmt::Display for Unreported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} operations went unreported", self.0)
    }
}

impl std::error::Error for Unreported {}

pub struct Row {
    pub name: &'static str,
    title: &'static str,
    unit: &'static str,
    sides: Vec<Side>,
    targets: Vec<Target>,
    /// How many times the usual number of rounds it takes.
    effort: usize,
    /// What a sample of 1 is in `unit`, which may be known only once all are taken.
    worth: Box<dyn Fn() -> f64>,
}

struct Side {
    name: &'static str,
    pace: Pace,
    sample: Box<dyn Fn() -> Result<f64>>,
}

/// In which rounds a side is sampled.
#[derive(Clone, Copy)]
pub enum Pace {
    Every,
    /// The usual number, even in a row that takes more: it is slow, and its cost is far from faint.
    Usual,
    /// Too slow to repeat, or not subject to noise.
    Once,
}

/// A bound on the first side's median: a multiple of another side's, or else a plain figure.
struct Target {
    bound: Bound,
    of: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Bound {
    AtMost(f64),
    AtLeast(f64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Met,
    Missed,
    /// A side did not run, or gave a wrong answer.
    Failed,
}

impl Row {
    pub fn new(name: &'static str, title: &'static str, unit: &'static str) -> Self {
        Self {
            name,
            title,
            unit,
            sides: Vec::new(),
            targets: Vec::new(),
            effort: 1,
            worth: Box::new(|| 1.0),
        }
    }

    /// Adds a side. The first is the one that the targets bound.
    pub fn side(mut self, name: &'static str, sample: impl Fn() -> Result<f64> + 'static) -> Self {
        self.sides.push(Side {
            name,
            pace: Pace::Every,
            sample: Box::new(sample),
        });
        self
    }

    /// Sets the pace of the side just added.
    pub fn pace(mut self, pace: Pace) -> Self {
        if let Some(side) = self.sides.last_mut() {
            side.pace = pace;
        }
        self
    }

    /// For figures that only many rounds tell from noise.
    pub fn effort(self, effort: usize) -> Self {
        Self { effort, ..self }
    }

    pub fn worth(self, worth: impl Fn() -> f64 + 'static) -> Self {
        let worth = Box::new(worth);
        Self { worth, ..self }
    }

    pub fn ratio(mut self, bound: Bound, of: &'static str) -> Self {
        let of = Some(of);
        self.targets.push(Target { bound, of });
        self
    }

    pub fn figure(mut self, bound: Bound) -> Self {
        self.targets.push(Target { bound, of: None });
        self
    }

    /// Measures and prints the row.
    pub fn run(&self, rounds: usize) -> Verdict {
        println!("\n{}: {} [{}]", self.name, self.title, self.unit);
        let mut verdict = Verdict::Met;
        let mut medians = Vec::new();
        for (side, samples) in self.sides.iter().zip(self.sample(rounds * self.effort)) {
            match samples {
                Ok(mut samples) => {
                    samples.iter_mut().for_each(|it| *it *= (self.worth)());
                    samples.sort_by(f64::total_cmp);
                    let (median, runs) = (median(&samples), samples.len());
                    let spread = match runs {
                        1 => "one run".to_owned(),
                        _ => format!(
                            "{:.1} to {:.1}",
                            samples[runs / 4],
                            samples[runs - 1 - runs / 4]
                        ),
                    };
                    println!("  {:<16}{median:>12.1}  ({spread})", side.name);
                    medians.push((side.name, median));
                }
                Err(error) => {
                    let error = format!("{error:#}").replace('\n', "\n      ");
                    println!("  {:<16}FAILED: {error}", side.name);
                    verdict = Verdict::Failed;
                }
            }
        }
        let median_of = |name| Some(medians.iter().find(|side| side.0 == name)?.1);
        for target in &self.targets {
            let theirs = target.of.map_or(Some(1.0), median_of);
            if let (Some(ours), Some(theirs)) = (median_of(self.sides[0].name), theirs) {
                verdict = verdict.max(target.report(ours, theirs, self.unit));
            }
        }
        verdict
    }

    /// Each round starts with a different side, so that none always follows the same one.
    fn sample(&self, rounds: usize) -> Vec<Result<Vec<f64>>> {
        let mut all: Vec<_> = self.sides.iter().map(|_| Ok(Vec::new())).collect();
        for round in 0..rounds {
            for turn in 0..self.sides.len() {
                let index = (round + turn) % self.sides.len();
                let side = &self.sides[index];
                let is_due = match side.pace {
                    Pace::Every => true,
                    Pace::Usual => round % self.effort == 0,
                    Pace::Once => round == 0,
                };
                if is_due && let Ok(samples) = &mut all[index] {
                    match side.take() {
                        Ok(sample) => samples.push(sample),
                        Err(error) => all[index] = Err(error),
                    }
                }
            }
        }
        all
    }
}

impl Side {
    fn take(&self) -> Result<f64> {
        for _ in 0..RETAKES {
            match (self.sample)() {
                Err(error) if error.is::<Unreported>() => {
                    println!("  {:<16}sample discarded: {error}", self.name);
                }
                taken => return taken,
            }
        }
        (self.sample)()
    }
}

impl Target {
    fn report(&self, ours: f64, theirs: f64, unit: &str) -> Verdict {
        if ours <= 0.0 || theirs <= 0.0 {
            println!("  FAILED  the cost is lost in the noise; use a quiet machine");
            return Verdict::Failed;
        }
        let ratio = ours / theirs;
        let (met, wanted) = match self.bound {
            Bound::AtMost(most) => (ratio <= most, format!("at most {most:.3}")),
            Bound::AtLeast(least) => (ratio >= least, format!("at least {least:.3}")),
        };
        let unit = self.of.map_or(unit.to_owned(), |of| format!("x {of}"));
        let word = if met { "met   " } else { "MISSED" };
        println!("  {word}  {ratio:.3} {unit}; the target is {wanted}");
        if met { Verdict::Met } else { Verdict::Missed }
    }
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(ours: impl Fn() -> Result<f64> + 'static, bound: Bound) -> Verdict {
        let row = Row::new("row", "", "ns").side("ours", ours);
        row.side("peer", || Ok(10.0)).ratio(bound, "peer").run(3)
    }

    #[test]
    fn a_target_bounds_the_ratio_of_medians() {
        assert_eq!(verdict(|| Ok(5.0), Bound::AtMost(0.6)), Verdict::Met);
        assert_eq!(verdict(|| Ok(7.0), Bound::AtMost(0.6)), Verdict::Missed);
        assert_eq!(verdict(|| Ok(7.0), Bound::AtLeast(4.0)), Verdict::Missed);
    }

    #[test]
    fn a_wrong_answer_or_a_negative_cost_meets_nothing() {
        let wrong = || anyhow::bail!("wrong");
        assert_eq!(verdict(wrong, Bound::AtMost(1.0)), Verdict::Failed);
        assert_eq!(verdict(|| Ok(-1.0), Bound::AtMost(1.0)), Verdict::Failed);
    }

    #[test]
    fn a_sample_with_unreported_work_is_taken_again_but_not_forever() {
        let short_at_first = |times: u32| {
            let left = std::cell::Cell::new(times);
            move || match left.replace(left.get().saturating_sub(1)) {
                0 => Ok(5.0),
                _ => Err(Unreported(1).into()),
            }
        };
        let verdicts =
            [RETAKES, RETAKES + 1].map(|times| verdict(short_at_first(times), Bound::AtMost(1.0)));
        assert_eq!(verdicts, [Verdict::Met, Verdict::Failed]);
    }
}
