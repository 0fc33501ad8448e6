//! `--debug`: tells which clauses fired, and how their predicates came out.

use std::sync::Arc;

use anyhow::Result;
use aya::Ebpf;
use aya_log::EbpfLogger;
use tracer_common::manifest::{Manifest, Span};
use tracer_common::probe::ProbeId;
use tracer_common::state::debug::{LOG, MAP};
use tracer_lang::Sources;
use tracer_report::notice::{Notice, Notices, Topic, counted};

use super::kernel::raw_map;
use tracer_sys::map::RawMap;

pub struct Debug {
    /// The kernel's messages and counters, unless no clause can run.
    kernel: Option<(EbpfLogger<Printer>, RawMap)>,
    clauses: Arc<[String]>,
}

struct Printer {
    clauses: Arc<[String]>,
    manifest: Arc<Manifest>,
    notices: Notices,
}

impl Debug {
    /// `clauses` has the span of each one's descriptions.
    pub fn new(
        ebpf: &mut Ebpf,
        manifest: Arc<Manifest>,
        sources: &Sources,
        clauses: &[Span],
        notices: &Notices,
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
                notices: notices.clone(),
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

    pub fn totals(mut self) -> Result<Vec<Notice>> {
        self.flush();
        let counts = self
            .kernel
            .map(|(_, counters)| counters.get(0))
            .transpose()?
            .unwrap_or_default();
        let total = |(index, clause): (usize, &String)| {
            let [rejected, ran] =
                [0, 1].map(|held| counts.get(2 * index + held).copied().unwrap_or(0));
            let fired = counted(rejected + ran, "time");
            let outcome = match (rejected, ran) {
                (0, 0) => "never fired".into(),
                (_, 0) => format!("fired {fired}, and its predicate was never true"),
                _ => format!("fired {fired}, and ran {}", counted(ran, "time")),
            };
            Notice::new(Topic::Debug, format!("debug: {clause} {outcome}"))
        };
        Ok(self.clauses.iter().enumerate().map(total).collect())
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
            && let Some(probe) = self.manifest.probe(ProbeId(probe))
        {
            let outcome = if held == 0 { "predicate false" } else { "runs" };
            let message = format!("debug: {clause} at {probe} in process {pid}: {outcome}");
            self.notices.send(Topic::Debug, message);
        }
    }

    fn flush(&self) {}
}
