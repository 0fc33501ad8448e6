//! A consumer for each of a run's outputs. Formats differ in when an aggregation is emptied and in
//! what an analysis works out, so each has its own, and gets what it would have got alone.

use anyhow::{Error, Result};
use tracer_common::aggregation::AggId;
use tracer_common::group::Per;
use tracer_report::Typing;
use tracer_report::model::Value;

use super::{Consumer, Drained, Kernel, Reference};

type Cells = Vec<(AggId, Vec<u8>, Vec<u64>)>;

pub struct Consumers {
    /// Each with the cells that were drained for the first, and that it has yet to take.
    all: Vec<(Consumer, Cells)>,
    /// Why an output was given up. The run then ends, and the others are finished.
    pub failure: Option<Error>,
}

/// The kernel as one consumer sees it. Only the first drains it, and keeps a copy for the others.
struct View<'a> {
    kernel: &'a mut dyn Kernel,
    waiting: &'a mut Cells,
    others: Option<&'a mut [(Consumer, Cells)]>,
}

impl Kernel for View<'_> {
    fn drain(&mut self, time_ns: u64, take: Drained) -> Result<()> {
        (self.waiting.drain(..)).for_each(|(id, key, words)| take(id, &key, &words));
        let Some(others) = &mut self.others else {
            return Ok(());
        };
        self.kernel.drain(time_ns, &mut |id, key, words| {
            (others.iter_mut()).for_each(|it| it.1.push((id, key.into(), words.into())));
            take(id, key, words)
        })
    }

    fn group(&self, per: Per, word: u64, task: &[u8]) -> Vec<u8> {
        self.kernel.group(per, word, task)
    }

    fn resolve(&mut self, reference: Reference, bits: u64) -> Value<'static> {
        self.kernel.resolve(reference, bits)
    }
}

impl Consumers {
    pub fn open(all: impl Iterator<Item = Result<Consumer>>) -> Result<Self> {
        let all = all.map(|it| Ok((it?, Vec::new()))).collect::<Result<_>>()?;
        Ok(Self { all, failure: None })
    }

    /// Takes one step with each. It fails only when there is none left to go on with.
    pub fn each(
        &mut self,
        kernel: &mut dyn Kernel,
        mut step: impl FnMut(&mut Consumer, &mut dyn Kernel) -> Result<()>,
    ) -> Result<()> {
        let mut at = 0;
        while let [(consumer, waiting), others @ ..] = &mut self.all[at..] {
            let others = (at == 0).then_some(others);
            let Err(error) = step(
                consumer,
                &mut View {
                    kernel,
                    waiting,
                    others,
                },
            ) else {
                at += 1;
                continue;
            };
            let first = self.failure.take().unwrap_or(error);
            self.all.remove(at);
            if self.all.is_empty() {
                return Err(first);
            }
            self.failure = Some(first);
        }
        Ok(())
    }

    /// For steps that need no kernel and cannot fail.
    pub fn iter(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.all.iter_mut().map(|it| &mut it.0)
    }

    /// Whether records are kept until the end.
    pub fn hold_back(&self) -> bool {
        self.all.iter().any(|it| it.0.latest.is_some())
    }

    /// Whether a stack or a symbol may be waiting to be named, other than in the ring buffer or
    /// in the kernel's aggregations.
    pub fn hold_handles(&self) -> bool {
        let holds = |(it, cells): &(Consumer, Cells)| {
            it.plan.manifest.stores_handles
                || it.performer.analysis.is_some()
                || !it.performer.speculations.is_empty()
                || !cells.is_empty()
        };
        self.hold_back() || self.all.iter().any(holds)
    }

    pub fn has_screen(&mut self) -> bool {
        self.iter().any(|it| it.performer.output.is_screen())
    }

    /// Returns whether the user wants to quit.
    pub fn attend(&mut self, typing: Typing) -> bool {
        self.iter().any(|it| it.performer.output.attend(typing))
    }

    /// Takes the last step with each, and tells whether it was true of any.
    pub fn finish(
        mut self,
        kernel: &mut dyn Kernel,
        mut step: impl FnMut(Consumer, &mut dyn Kernel) -> Result<bool>,
    ) -> Result<bool> {
        self.each(kernel, Consumer::drain)?;
        let results = Vec::from_iter(self.all.into_iter().map(|it| step(it.0, kernel)));
        let mut results = self.failure.map(Err).into_iter().chain(results);
        results.try_fold(false, |any, it| Ok(any | it?))
    }
}
