//! Gathers what the kernel side has lost.

use anyhow::{Context, Result};
use tracer_common::loss::{Counters, Loss, LossKind, Lost, RING_FULL};
use tracer_report::notice::{Notices, Topic};

use tracer_sys::map::RawMap;

pub struct Losses {
    /// `None` if the program can lose nothing.
    section: Option<RawMap>,
    counters: Counters,
    /// How many records have come through the ring buffer.
    pub records: u64,
    /// Those that the user has been warned of while tracing.
    announced: Vec<Loss>,
}

impl Losses {
    pub fn new(section: Option<RawMap>, counters: Counters) -> Self {
        Self {
            section,
            counters,
            records: 0,
            announced: Vec::new(),
        }
    }

    /// `unseen` are those that no program saw, and so are in no tally.
    pub fn read(&self, unseen: Vec<Lost>) -> Result<Vec<Lost>> {
        let words = self.section.as_ref().map(|it| it.get(0)).transpose();
        let words = words
            .context("cannot read the counts of losses")?
            .unwrap_or_default();
        let mut all = self.counters.read(&words);
        for lost in all.iter_mut().filter(|lost| lost.loss == RING_FULL) {
            lost.out_of = Some(self.records + lost.count);
        }
        for lost in unseen.into_iter().filter(|lost| lost.count > 0) {
            let seen = || self.counters.total(&words, &lost.loss.things);
            match all.iter_mut().find(|known| known.loss == lost.loss) {
                Some(known) => {
                    known.count += lost.count;
                    known.out_of = known.out_of.map(|total| total + lost.count);
                }
                None => all.push(Lost {
                    out_of: lost.out_of.or_else(|| Some(seen()? + lost.count)),
                    ..lost
                }),
            }
        }
        Ok(all)
    }

    /// Tells once of each loss that an option can cure, so that the user need not wait for the end
    /// of a long run to start it again.
    pub fn announce(&mut self, so_far: Vec<Lost>, notices: &Notices) {
        for lost in so_far {
            if lost.loss.kind != LossKind::Probes && !self.announced.contains(&lost.loss) {
                notices.send(Topic::Warning, format!("so far, {lost}"));
                self.announced.push(lost.loss);
            }
        }
    }
}
