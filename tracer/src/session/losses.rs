//! Tells the user what is missing from the result, and how to keep it next time.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_common::state::Loss;

use super::notice::{counted, notice};

/// In the order of [`Loss::ALL`].
pub type Counts = [u64; Loss::ALL.len()];

/// What has been reported while tracing.
pub struct Losses {
    reported: Counts,
    checked: Instant,
    quiet_time: Duration,
}

impl Losses {
    pub fn new() -> Self {
        Self {
            reported: Counts::default(),
            checked: Instant::now(),
            quiet_time: Duration::from_secs(1),
        }
    }

    /// Reports each count that has grown, ever less often.
    pub fn report_growth(&mut self, read: impl FnOnce() -> Result<Counts>) -> Result<()> {
        if self.checked.elapsed() < self.quiet_time {
            return Ok(());
        }
        let counts = read()?;
        for ((loss, count), reported) in Loss::ALL.into_iter().zip(counts).zip(self.reported) {
            if count > reported {
                report(loss, count, " so far");
            }
        }
        if counts != self.reported {
            self.quiet_time *= 2;
        }
        (self.reported, self.checked) = (counts, Instant::now());
        Ok(())
    }
}

pub fn report_totals(counts: Counts) {
    for (loss, count) in Loss::ALL
        .into_iter()
        .zip(counts)
        .filter(|&(_, count)| count > 0)
    {
        report(loss, count, "");
    }
}

fn report(loss: Loss, count: u64, when: &str) {
    let (what, why) = match loss {
        Loss::Records => (
            "record",
            "the buffer was full; raise -b, or aggregate in place of printing",
        ),
        Loss::Aggregations => (
            "aggregation update",
            "there was no room for a new key; raise -x aggkeys",
        ),
        Loss::Variables => (
            "variable assignment",
            "there was no room; raise -x dynvarkeys, or free variables by assigning 0",
        ),
        Loss::Stacks => (
            "stack",
            "it could not be taken, or new stacks came too fast or too many; take fewer frames",
        ),
        Loss::Probes => (
            "probe firing",
            "the kernel did not report an event, or the probe would have interrupted itself",
        ),
        Loss::Speculations => ("speculation", "every buffer was in use; raise -x nspec"),
    };
    notice!("{} dropped{when}: {why}", counted(count, what));
}
