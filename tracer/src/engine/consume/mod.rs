//! The consumer: decodes the kernel's records, carries out their actions, keeps the
//! aggregations, and hands all of it to a renderer.

mod actions;
mod aggregator;
mod decode;
mod harvest;
mod plan;
mod redirect;
mod shell;
mod speculation;
#[cfg(test)]
mod tests;

use std::io::{IsTerminal, Write};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use tracer_common::aggregation::AggId;
use tracer_common::frame::Frame;
use tracer_common::manifest::Manifest;
use tracer_common::options::Options;
use tracer_common::state::Loss;
use tracer_common::value::Handle;

use self::actions::Performer;
use self::aggregator::Aggregator;
use self::plan::Plan;
use self::redirect::Redirect;
use self::speculation::Speculations;
use crate::output::Destination;
use crate::output::export::{Exporter, Listener};
use tracer_report::model::{Layout, Value};
use tracer_report::notice;
use tracer_report::notice::{Notice, Notices};
use tracer_report::{Coverage, Format, Page, Style, Summary};

const WRITE_FAILED: &str = "cannot write the results";

/// What [`Kernel::drain`] hands over: an aggregation, a key (empty for an array), and every
/// CPU's words back to back.
pub type Sink<'a> = &'a mut dyn FnMut(AggId, &[u8], &[u64]);

/// What the consumer needs from the running trace.
pub trait Kernel {
    /// Hands over and removes all that was aggregated up to `time_ns` (`CLOCK_MONOTONIC`) at
    /// least. Does nothing if an earlier cut began after that time.
    fn drain(&mut self, time_ns: u64, sink: Sink) -> Result<()>;

    /// Spells out a stack or a symbol.
    fn resolve(&mut self, reference: Reference, bits: u64) -> Value<'static> {
        let frame = Frame::unnamed(bits);
        match reference {
            Reference::Handle(Handle::KernelStack | Handle::UserStack) => {
                Value::Stack([frame].into())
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

/// Where results go, and in what form.
pub struct Output {
    pub format: Format,
    pub writer: Box<dyn Write + Send>,
    pub terminal: bool,
    /// Identifies the script in JSON.
    pub script: String,
    /// Where to serve the aggregations, in place of printing them as they come.
    pub listener: Option<Listener>,
    /// What is traced, in words, for a profile to state.
    pub scope: String,
}

pub struct Consumer {
    plan: Plan,
    performer: Performer,
    coverage: Coverage,
    /// Whether `--interval` has printed.
    periodic: bool,
    exporter: Option<Exporter>,
}

fn monotonic_ns() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

impl Consumer {
    /// A consumer that writes to `destination`. `script` identifies the script in the results.
    pub fn open(
        manifest: Arc<Manifest>,
        options: Options,
        script: String,
        destination: &Destination,
        _notices: &Notices,
    ) -> Result<Self> {
        let writer = destination.open()?;
        let file = writer.file.try_clone()?;
        let output = Output {
            format: destination.format,
            terminal: file.is_terminal(),
            writer: Box::new(writer),
            script,
            listener: destination.listen.map(Listener::bind).transpose()?,
            scope: destination.scope.clone(),
        };
        let mut consumer = Self::new(manifest, options, output)?;
        consumer.set_output_file(file);
        Ok(consumer)
    }

    /// Refuses a format that does not suit the script.
    pub fn new(manifest: Arc<Manifest>, options: Options, output: Output) -> Result<Self> {
        let plan = Plan::new(manifest)?;
        let outline = plan.outline(
            output.script,
            output.scope,
            monotonic_ns(),
            SystemTime::now(),
        );
        let exporter = output
            .listener
            .map(|listener| Exporter::start(listener, &outline))
            .transpose()?;
        let coverage = if exporter.is_some() {
            Coverage::Disjoint
        } else {
            output.format.coverage()
        };
        let mut page = Page::new(output.writer, Style::new(&options, output.terminal));
        let mut renderer = output.format.open(&outline, &mut page)?;
        if let Some(exporter) = exporter.clone() {
            renderer = exporter.around(renderer, outline.has_tables);
        }
        let performer = Performer {
            renderer,
            page,
            aggregator: Aggregator::new(&outline, coverage == Coverage::Disjoint),
            speculations: Speculations::new(options.specsize),
            redirect: Redirect::default(),
            prose: output.format == Format::Text,
            options,
            spare: Vec::new(),
        };
        Ok(Self {
            plan,
            performer,
            coverage,
            periodic: false,
            exporter,
        })
    }

    /// Names the file behind the output, so that `ftruncate()` can empty it.
    pub fn set_output_file(&mut self, file: std::fs::File) {
        self.performer.redirect.original_file = Some(file);
    }

    /// Takes one record from the ring buffer, other than a fault's.
    pub fn record(&mut self, bytes: &[u8], kernel: &mut dyn Kernel) -> Result<()> {
        self.performer.record(&self.plan, bytes, kernel)?;
        self.performer.page.spill().context(WRITE_FAILED)
    }

    /// Prints the aggregations and empties them.
    pub fn interval(&mut self, kernel: &mut dyn Kernel) -> Result<()> {
        self.periodic = true;
        self.performer.renderer.interval();
        let now = self.report_rest(kernel, true)?;
        self.performer.aggregator.reset_all(now);
        self.flush()
    }

    /// Tells whoever is served the results how the trace is going.
    pub fn note(&self, so_far: Summary) {
        self.exporter
            .iter()
            .for_each(|exporter| exporter.note(so_far));
    }

    pub fn flush(&mut self) -> Result<()> {
        self.performer.page.flush().context(WRITE_FAILED)
    }

    /// Moves past the `^C` that the terminal has echoed.
    pub fn interrupted(&mut self) {
        self.performer
            .renderer
            .interrupted(&mut self.performer.page);
    }

    /// Prints what the script has left unprinted, and ends the output. Tells whether anything was
    /// lost after the kernel had handed it over. The `closing` notices follow the results.
    pub fn finish(
        mut self,
        kernel: &mut dyn Kernel,
        summary: &Summary,
        closing: Vec<Notice>,
    ) -> Result<bool> {
        self.performer
            .renderer
            .end_of_records(&mut self.performer.page);
        let reported = self.report_rest(kernel, false);

        let mut summary = *summary;
        let overflowed = self.performer.speculations.overflowed();
        if overflowed > 0 {
            summary.lost[Loss::Records as usize] += overflowed;
            notice!("{overflowed} speculative records were lost; raise -x specsize");
        }
        let Performer { renderer, page, .. } = &mut self.performer;
        let finished = reported.and_then(|_| renderer.finish(page, &summary).context(WRITE_FAILED));
        finished.and(self.flush())?;
        closing.iter().for_each(Notice::print);
        // The process is about to exit, which frees a million rows far sooner than we could.
        std::mem::forget(self.performer.aggregator);
        Ok(overflowed > 0 || self.exporter.is_some_and(|exporter| exporter.lost_any()))
    }

    /// Reports the aggregations that are owed, each in the script's own table if it has one.
    /// Returns the time of the cut.
    fn report_rest(&mut self, kernel: &mut dyn Kernel, mut separated: bool) -> Result<u64> {
        let Self {
            plan, performer, ..
        } = self;
        let now = monotonic_ns();
        performer.aggregator.drain(plan, u64::MAX, kernel)?;
        let complete = self.periodic || self.coverage != Coverage::AsScripted;
        for id in (0..plan.manifest.aggregations.len() as u32).map(AggId) {
            let table = plan.table_of(id);
            if !performer
                .aggregator
                .is_owed(id, complete || table.is_some())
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
