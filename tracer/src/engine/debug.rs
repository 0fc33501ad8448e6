//! `--debug`: tells which clauses fired, and how their predicates came out.

use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use tracer_common::manifest::{Manifest, Span};
use tracer_common::probe::ProbeId;
use tracer_common::state::debug::{LOG, MAP};
use tracer_lang::Sources;

use super::kernel::raw_map;
use crate::sys::map::RawMap;
use tracer_report::notice;
use tracer_report::notice::counted;

pub struct Debug {
    /// The kernel's messages and counters, unless no clause can run.
    kernel: Option<(EbpfLogger<Printer>, RawMap)>,
    clauses: Arc<[String]>,
}

struct Printer {
    clauses: Arc<[String]>,
    manifest: Arc<Manifest>,
}

impl Debug {
    /// `clauses` has the span of each one's descriptions.
    pub fn new(
        ebpf: &mut Ebpf,
        manifest: Arc<Manifest>,
        sources: &Sources,
        clauses: &[Span],
    ) -> Result<Self> {
        let describe = |(&span, number): (&Span, u32)| {
            let words: Vec<_> = sources.text(span).split_whitespace().collect();
            format!("clause {number} ({})", words.join(" "))
        };
        let clauses: Arc<[_]> = clauses.iter().zip(0..).map(describe).collect();
        let mut kernel = None;
        if ebpf.map(LOG).is_some() {
            let printer = Printer {
                clauses: clauses.clone(),
                manifest,
            };
            kernel = Some((
                EbpfLogger::init_with_logger(ebpf, printer)?,
                raw_map(ebpf, MAP)?,
            ));
        }
        Ok(Self { kernel, clauses })
    }

    pub fn flush(&mut self) {
        self.kernel
            .iter_mut()
            .for_each(|(logger, _)| logger.flush());
    }

    pub fn report_totals(mut self) -> Result<()> {
        self.flush();
        let counts = self
            .kernel
            .map(|(_, counters)| counters.get(0))
            .transpose()?
            .unwrap_or_default();
        for (index, clause) in self.clauses.iter().enumerate() {
            let [rejected, ran] =
                [0, 1].map(|held| counts.get(2 * index + held).copied().unwrap_or(0));
            let fired = counted(rejected + ran, "time");
            match (rejected, ran) {
                (0, 0) => notice!("debug: {clause} never fired"),
                (_, 0) => {
                    notice!("debug: {clause} fired {fired}, and its predicate was never true")
                }
                _ => notice!(
                    "debug: {clause} fired {fired}, and ran {}",
                    counted(ran, "time")
                ),
            }
        }
        Ok(())
    }
}

impl log::Log for Printer {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let message = record.args().to_string();
        let numbers: Vec<u32> = message
            .split(' ')
            .filter_map(|word| word.parse().ok())
            .collect();
        if let [held, probe, pid] = numbers[..]
            && let Some(clause) = record
                .line()
                .and_then(|clause| self.clauses.get(clause as usize))
            && let Some(probe) = self.manifest.probes.get(&ProbeId(probe))
        {
            let outcome = if held == 0 { "predicate false" } else { "runs" };
            notice!("debug: {clause} at {probe} in process {pid}: {outcome}");
        }
    }

    fn flush(&self) {}
}
