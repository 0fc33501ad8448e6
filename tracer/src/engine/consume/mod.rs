//! The consumer: decodes the kernel's records, carries out their actions, keeps the
//! aggregations, and hands all of it to the output.

mod actions;
mod aggregator;
mod all;
mod batch;
mod decode;
mod latest;
mod plan;
mod shell;
mod speculation;
#[cfg(test)]
mod tests;
mod unfinished;

use std::sync::Arc;

use anyhow::Result;
use tracer_common::aggregation::AggId;
use tracer_common::clock::monotonic_ns;
use tracer_common::frame::Frame;
use tracer_common::group::Per;
use tracer_common::loss::LossKind;
use tracer_common::manifest::Manifest;
use tracer_common::options::Options;
use tracer_common::value::Handle;
use tracer_report::analysis::{self, Analysis, Ending};
use tracer_report::model::cost::Cost;
use tracer_report::model::{Identity, Layout, Outline, Value};
use tracer_report::notice::{Notice, Notices, Topic};
use tracer_report::{Coverage, Destination, Output, Summary};

use self::actions::Performer;
use self::aggregator::Aggregator;
pub use self::all::Consumers;
use self::decode::Header;
pub use self::decode::Malformed;
use self::latest::Latest;
use self::plan::Plan;
use self::speculation::Speculations;

/// What [`Kernel::drain`] hands over: an aggregation, a key (empty for an array), and every
/// CPU's words back to back.
pub type Drained<'a> = &'a mut dyn FnMut(AggId, &[u8], &[u64]);

/// What the consumer needs from the running trace.
pub trait Kernel {
    /// Hands over and removes all that was aggregated up to `time_ns` (`CLOCK_MONOTONIC`) at
    /// least. Does nothing if an earlier drain began after that time.
    fn drain(&mut self, time_ns: u64, take: Drained) -> Result<()>;

    /// The name of a [group](tracer_common::group), from its first word and its task's name.
    fn group(&self, per: Per, word: u64, task: &[u8]) -> Vec<u8>;

    /// Gives a stack or a symbol its names.
    fn resolve(&mut self, reference: Reference, bits: u64) -> Value<'static> {
        let frame = Frame::unnamed(bits);
        match reference {
            Reference::Handle(Handle::KernelStack | Handle::UserStack) => {
                Value::Stack([frame.into()].into())
            }
            _ => Value::Symbol(frame.into()),
        }
    }
}

/// What 64 traced bits refer to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reference {
    Handle(Handle),
    /// A plain address given to `%a`.
    KernelAddress,
    /// A plain address given to `%A`, in the target process.
    UserAddress,
}

pub struct Consumer {
    plan: Plan,
    performer: Performer,
    /// Whether `--interval` has printed.
    periodic: bool,
    latest: Option<Latest>,
}

impl Consumer {
    /// Refuses a format that does not suit the script.
    pub fn open(
        manifest: Arc<Manifest>,
        options: Options,
        identity: Identity,
        destination: &Destination,
        notices: &Notices,
    ) -> Result<Self> {
        let mut plan = Plan::new(manifest)?;
        let mut outline = plan.outline(identity.script, destination.scope.clone());
        outline.source = Some(identity.source);
        outline.whole_command = Some(destination.whole_command);
        outline.tool.clone_from(&destination.tool);
        let own = outline.clone();
        let analysis = analysis::open(
            &options,
            &plan.manifest.blocks,
            destination.format,
            &mut outline,
        );
        analysis
            .iter()
            .for_each(|it| plan.divert(|layout| it.takes(layout)));
        let output = Output::open(destination, &outline, &options, notices)?;
        Ok(Self::new(plan, &own, options, output, analysis))
    }

    fn new(
        plan: Plan,
        outline: &Outline,
        options: Options,
        output: Output,
        analysis: Option<Box<dyn Analysis>>,
    ) -> Self {
        let latest = Latest::new(&options);
        let performer = Performer {
            analysis,
            aggregator: Aggregator::new(outline, output.coverage() == Coverage::Disjoint),
            speculations: Speculations::new(options.specsize),
            unfinished: Default::default(),
            has_ticked: false,
            output,
            options,
            spare: Vec::new(),
        };
        Self {
            plan,
            performer,
            periodic: false,
            latest,
        }
    }

    /// Takes one record from the ring buffer, other than a fault's.
    pub fn record(&mut self, bytes: &[u8], kernel: &mut dyn Kernel) -> Result<()> {
        if let Some(latest) = &mut self.latest {
            let header = Header::new(bytes)?;
            if self.plan.can_wait(header.layout) {
                latest.keep(bytes, header.time_ns, self.plan.exits(header.layout));
                return Ok(());
            }
        }
        self.performer.record(&self.plan, bytes, kernel)?;
        self.performer.output.spill()
    }

    /// Takes the records that `bufpolicy=ring` has kept. From now on none is held back.
    pub fn replay(&mut self, stopped_ns: u64, kernel: &mut dyn Kernel) -> Result<()> {
        let latest = self.latest.take();
        latest.map_or(Ok(()), |it| {
            it.replay(stopped_ns, |bytes| self.record(bytes, kernel))
        })
    }

    /// Prints the aggregations and empties them.
    pub fn interval(&mut self, kernel: &mut dyn Kernel) -> Result<()> {
        self.periodic = true;
        self.performer.output.each(|sink, _| sink.interval());
        self.performer.report_analysis(false, kernel)?;
        let now = self.report_rest(kernel, true)?;
        self.performer.aggregator.reset_all(now);
        self.flush()
    }

    /// Whether the script has printed an interval's results itself since the last call.
    pub fn take_tick(&mut self) -> bool {
        std::mem::take(&mut self.performer.has_ticked)
    }

    /// Adds operations that began before tracing did, and that no probe knows of.
    pub fn add_earlier(&mut self, fields: Vec<(String, Value<'static>)>, count: u64) {
        self.performer
            .unfinished
            .add_many(fields, count, 0, u64::MAX);
    }

    /// Reports what `unfinished()` has recorded. `traced` is when tracing began, and now.
    pub fn report_unfinished(&mut self, traced: [u64; 2]) -> Result<()> {
        let backlog = self.performer.unfinished.take(traced, false);
        self.performer.output.unfinished(&backlog)
    }

    /// Gives the analysis, if there is one, all that its last report needs.
    pub fn end_analysis(&mut self, ending: Ending, kernel: &mut dyn Kernel) -> Result<()> {
        if let Some(analysis) = &mut self.performer.analysis {
            analysis.end(ending);
            self.drain(kernel)?;
        }
        Ok(())
    }

    /// Takes in what has been aggregated by cgroup, so that its groups have their names.
    pub fn name_groups(&mut self, kernel: &mut dyn Kernel) -> Result<()> {
        match self.plan.manifest.per.is_some_and(Per::goes_by_cgroup) {
            true => (self.performer.aggregator).drain(&self.plan, u64::MAX, kernel),
            false => Ok(()),
        }
    }

    /// Takes in all that has been aggregated, and hands the analysis its part.
    pub fn drain(&mut self, kernel: &mut dyn Kernel) -> Result<()> {
        let aggregator = &mut self.performer.aggregator;
        aggregator.drain(&self.plan, u64::MAX, kernel)?;
        if let Some(analysis) = &mut self.performer.analysis {
            aggregator.hand_over(|it| analysis.take_aggregation(it));
        }
        Ok(())
    }

    /// Tells the sinks how the trace is going.
    pub fn note(&mut self, so_far: Summary) {
        self.performer.output.each(|sink, _| sink.progress(&so_far));
    }

    pub fn flush(&mut self) -> Result<()> {
        self.performer.output.flush()
    }

    /// Moves past the `^C` that the terminal has echoed.
    pub fn interrupted(&mut self) {
        self.performer
            .output
            .each(|sink, page| sink.interrupted(page));
    }

    /// Prints what the script has left unprinted, and ends the output. Tells whether anything was
    /// lost after the kernel had handed it over. The `closing` notices follow the results.
    pub fn finish(
        mut self,
        kernel: &mut dyn Kernel,
        began_ns: u64,
        summary: &Summary,
        mut closing: Vec<Notice>,
        cost: impl FnOnce() -> Result<Option<Cost>>,
    ) -> Result<bool> {
        self.performer.report_analysis(true, kernel)?;
        self.performer
            .output
            .each(|sink, page| sink.end_of_records(page));
        if let Err(error) = self.report_rest(kernel, false) {
            // What came before the failure is still worth having.
            let _ = self.flush();
            return Err(error);
        }
        let traced = [began_ns, began_ns + summary.elapsed_ns];
        let backlog = self.performer.unfinished.take(traced, true);
        self.performer.output.unfinished(&backlog)?;
        if let Some(cost) = cost()? {
            self.performer.output.cost(&cost)?;
        }
        let mut total = *summary;
        let overflowed = self.performer.speculations.overflowed();
        if overflowed > 0 {
            total.lost[LossKind::Records as usize] += overflowed;
            let message = format!("{overflowed} speculative records were lost; raise -x specsize");
            closing.push(Notice::new(Topic::Loss, message));
        }
        // The process is about to exit, which frees a million rows far sooner than we could.
        std::mem::forget(self.performer.aggregator);
        Ok(self.performer.output.finish(total, closing)?.lost != summary.lost)
    }

    /// Reports the aggregations that are due, each in the script's own table if it has one.
    /// Returns the time at which they were read.
    fn report_rest(&mut self, kernel: &mut dyn Kernel, mut separated: bool) -> Result<u64> {
        let now = monotonic_ns();
        self.drain(kernel)?;
        let Self {
            plan, performer, ..
        } = self;
        let complete = self.periodic || performer.output.coverage() != Coverage::AsScripted;
        for id in (0..plan.manifest.aggregations.len() as u32).map(AggId) {
            let table = plan.table_of(id);
            if !performer
                .aggregator
                .needs_report(id, complete || table.is_some())
            {
                continue;
            }
            match table {
                Some(ids) => performer.report(ids, Layout::Table, now)?,
                None => {
                    let separated = std::mem::take(&mut separated);
                    performer.report(&[id], Layout::Plain { separated }, now)?;
                }
            }
        }
        Ok(now)
    }
}
