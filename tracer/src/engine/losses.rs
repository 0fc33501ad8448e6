//! Tells of losses while tracing is under way, so that the user can stop and raise a limit.

use std::time::{Duration, Instant};

use anyhow::Result;
use tracer_report::losses::{self, Counts};
use tracer_report::notice::Notices;

pub struct LossWatch {
    reported: Counts,
    checked: Instant,
    /// Doubles after each report, so that a long run is not buried in them.
    quiet_time: Duration,
}

impl LossWatch {
    pub fn new() -> Self {
        Self {
            reported: Counts::default(),
            checked: Instant::now(),
            quiet_time: Duration::from_secs(1),
        }
    }

    /// Reports each count that has grown since it was last reported.
    pub fn check(
        &mut self,
        read: impl FnOnce() -> Result<Counts>,
        notices: &Notices,
    ) -> Result<()> {
        if self.checked.elapsed() < self.quiet_time {
            return Ok(());
        }
        let counts = read()?;
        let grown =
            std::array::from_fn(|at| counts[at] * u64::from(counts[at] > self.reported[at]));
        for notice in losses::describe(grown, " so far") {
            notices.send(notice.topic, notice.message);
        }
        if counts != self.reported {
            self.quiet_time *= 2;
        }
        (self.reported, self.checked) = (counts, Instant::now());
        Ok(())
    }
}
