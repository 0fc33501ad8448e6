//! `tracer stat`: counts events for a command, a process or CPUs.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use tracer_counters::event::Catalog;
use tracer_counters::linux::Linux;
use tracer_counters::measure::{Detail, Measurement, Subject};
use tracer_counters::metric::{collector, group, library};
use tracer_counters::plan::Plan;
use tracer_counters::report::Report;
use tracer_counters::source::Source;
use tracer_counters::topology::{Scope, parse_cpus};

use super::explain;
use super::output::{Format, warn};
use super::run::{self, SharedArgs, Timer};
use crate::engine::target::Target;

const USUAL_EVENTS: &str =
    "task-clock,context-switches,cpu-migrations,page-faults,major-faults,cycles,instructions";

/// Count hardware and software events, and work out metrics from them.
///
/// With neither a command nor -p, it counts on all CPUs until Ctrl-C or --duration.
#[derive(Debug, Parser)]
#[command(name = "stat", bin_name = "tracer stat")]
pub struct StatArgs {
    /// Events as perf writes them, or PAPI presets: cycles:u,PAPI_L1_DCM,cpu/event=0x3c/
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,

    /// MEM, FLOPS, CLOCK, ENERGY or CACHE; a LIKWID group's name; or a group file
    #[arg(short, long = "group", value_name = "GROUP", value_delimiter = ',')]
    groups: Vec<String>,

    /// cc-metric-collector's configuration; implies -a unless -p or -C is given
    #[arg(long, value_name = "FILE")]
    config: Vec<PathBuf>,

    /// More names for events, one a line: CPUS NAME EVENT
    #[arg(long, value_name = "FILE")]
    event_file: Vec<PathBuf>,

    /// Count all that runs on every CPU
    #[arg(short, long, conflicts_with = "pid")]
    all_cpus: bool,

    /// Count all that runs on these CPUs, such as 0-3,8
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = parse_cpus, conflicts_with = "pid")]
    cpus: Option<std::vec::Vec<u32>>,

    /// Give figures for each thread, core, numa domain, socket or node; implies -a
    #[arg(long, value_name = "SCOPE", value_parser = Scope::parse, conflicts_with = "pid")]
    per: Option<Scope>,

    /// Run the command this many times, and give each figure's mean and standard deviation
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000), requires = "launch", conflicts_with_all = ["interval", "listen"])]
    repeat: Option<u32>,

    /// Also show the counters and unpublished metrics behind a group's metrics
    #[arg(short, long)]
    verbose: bool,

    /// Show each event's PMU and encoding and each formula, and count nothing
    #[arg(long)]
    explain: bool,

    /// List the events and groups
    #[arg(short, long, conflicts_with = "explain")]
    list: bool,

    #[command(flatten)]
    shared: SharedArgs,
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let (args, format) = run::parse::<StatArgs>(words)?;
    if (args.list || args.explain) && format != Format::Text {
        let message = "--list and --explain print only text";
        return Err(StatArgs::command()
            .error(ErrorKind::ArgumentConflict, message)
            .into());
    }
    let plan = args.plan()?;
    plan.warnings.iter().for_each(|warning| warn(warning));
    if args.list || args.explain {
        let text = if args.list {
            explain::list(&plan.catalog)
        } else {
            explain::plan(&plan)
        };
        args.shared.writer(format, "stat")?.text(&text)?;
        return Ok(plan
            .metrics
            .iter()
            .any(|metric| metric.formula.is_err())
            .into());
    }
    args.count(&plan, format)
}

fn warn_if_dropped(measurement: &Measurement) {
    if measurement.was_dropped {
        warn(
            "the counters missed much of the command's time, as they do a set-uid program's; try -a",
        );
    }
}

impl StatArgs {
    fn has_no_choice(&self) -> bool {
        self.events.is_empty() && self.groups.is_empty() && self.config.is_empty()
    }

    fn plan(&self) -> Result<Plan<'static>> {
        let mut catalog = Catalog::new(&Linux)?;
        for path in &self.event_file {
            catalog.add_names(&Source::read(path)?)?;
        }
        let mut plan = Plan::new(catalog)?;
        if self.has_no_choice() {
            plan.add_events(USUAL_EVENTS)?;
        }
        for list in &self.events {
            plan.add_events(list)?;
        }
        for name in &self.groups {
            let source = library::find(name, plan.catalog.model)?;
            plan.add(&group::parse(&source)?).context(source.name)?;
        }
        for path in &self.config {
            let source = Source::read(path)?;
            plan.add(&collector::parse(&source)?).context(source.name)?;
        }
        Ok(plan)
    }

    /// What is counted, and that in words.
    fn subject(&self, plan: &Plan, target: Option<&Target>) -> (Subject, String) {
        let wants_cpus = self.all_cpus || self.per.is_some() || !self.config.is_empty();
        let pid = target.map(|target| (target.pid().as_raw_pid() as u32, target.is_ours()));
        match (&self.cpus, pid) {
            (Some(cpus), _) => {
                let list: Vec<_> = cpus.iter().map(u32::to_string).collect();
                (
                    Subject::Cpus(cpus.clone()),
                    format!("CPU {}", list.join(",")),
                )
            }
            (_, Some((pid, false))) => (Subject::Process(pid), format!("process {pid}")),
            (_, Some((pid, true))) if !wants_cpus => {
                (Subject::Command(pid), "the command".to_owned())
            }
            _ => (Subject::Cpus(plan.topology.cpus()), "all CPUs".to_owned()),
        }
    }

    fn count(&self, plan: &Plan, format: Format) -> Result<u8> {
        let acquire = || self.shared.spec()?.map(Target::acquire).transpose();
        let detail = Detail {
            per: self.per,
            inputs: self.verbose,
        };
        let mut target = acquire()?;
        let mut writer = self.shared.writer(format, "stat")?;
        self.cpus.iter().for_each(|cpus| writer.tag_cpus(cpus));
        let mut timer = Timer::new(&self.shared)?;
        let mut runs = Vec::new();
        loop {
            let (subject, title) = self.subject(plan, target.as_ref());
            writer.scope.clone_from(&title);
            let mut measurement = Measurement::start(plan, subject, detail)?;
            if runs.is_empty() && !self.has_no_choice() {
                explain::unsupported(&measurement);
            }
            let Some(repeat) = self.repeat else {
                let status = timer.run(target, |elapsed| {
                    Ok(writer.report(&measurement.report(elapsed)?)?)
                })?;
                warn_if_dropped(&measurement);
                writer.finish()?;
                return Ok(status);
            };
            let status = timer.run(target, |elapsed| {
                measurement.report(elapsed).map(|report| runs.push(report))
            })?;
            if timer.was_signalled() && runs.len() > 1 {
                // It was cut short, and would drag the mean down.
                runs.pop();
            }
            if status != 0 {
                warn(&format!(
                    "run {} of {repeat} ended with status {status}",
                    runs.len()
                ));
            }
            if status != 0 || timer.was_signalled() || runs.len() as u32 == repeat {
                warn_if_dropped(&measurement);
                Report::mean(&runs)
                    .map(|mean| writer.report(&mean))
                    .transpose()?;
                writer.finish()?;
                return Ok(status);
            }
            // The one other thread sleeps in `epoll` and holds no lock, so forking is still safe.
            target = acquire()?;
        }
    }
}
