//! What both subcommands do around their counters: read the shared options, let the target run,
//! and keep time.

use std::ffi::OsString;
use std::future::pending;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{EnumValueParser, TypedValueParser};
use clap::{Args, Parser, ValueEnum};
use tokio::runtime::Runtime;
use tokio::time::Instant;

use super::output::{Format, Served, Tag, Writer};
use crate::cli::output_args::OutputArgs;
use crate::cli::run_args::TargetArgs;
use crate::engine::SERVED_INTERVAL;
use crate::engine::target::{Target, TargetSpec};
use crate::engine::watch::{Watch, runtime, until};
use crate::sys::readiness;

#[derive(Args, Debug)]
pub struct SharedArgs {
    #[command(flatten)]
    pub target: TargetArgs,

    #[command(flatten)]
    pub output: OutputArgs,

    /// Add a tag to influx lines, such as cluster=alpha
    #[arg(long = "tag", value_name = "KEY=VALUE", value_parser = Tag::parse, help_heading = "Output")]
    tags: Vec<Tag>,
}

/// Parses a command line whose `--format` offers the formats of counters, not those of traces.
pub fn parse<T: Parser>(words: Vec<OsString>) -> Result<(T, Format)> {
    let formats = EnumValueParser::<Format>::new().map(Format::treated_as);
    let command = T::command().mut_arg("format", |format| format.value_parser(formats));
    let matches = command.try_get_matches_from(words)?;
    let name = matches.get_raw("format").into_iter().flatten().next();
    let format = name.and_then(|name| Format::from_str(name.to_str()?, false).ok());
    Ok((
        T::from_arg_matches(&matches)?,
        format.unwrap_or(Format::Text),
    ))
}

impl SharedArgs {
    pub fn spec(&self) -> Result<Option<TargetSpec>> {
        self.target.spec(&self.output.destination()?)
    }

    pub fn writer(&self, format: Format, subcommand: &'static str) -> Result<Writer> {
        let destination = self.output.destination()?;
        let mut writer = Writer::new(destination.open()?, format, subcommand, self.tags.clone());
        writer.served = destination.listen.map(Served::start).transpose()?;
        Ok(writer)
    }
}

pub struct Timer {
    runtime: Runtime,
    /// For signals alone, since it outlasts the targets of repeated runs.
    watch: Watch,
    duration: Option<Duration>,
    interval: Option<Duration>,
}

impl Timer {
    pub fn new(args: &SharedArgs) -> Result<Self> {
        Ok(Self {
            runtime: runtime()?,
            watch: Watch::start(None, None, || ())?,
            duration: args.target.duration,
            interval: (args.output.interval).or(args.output.listen.map(|_| SERVED_INTERVAL)),
        })
    }

    pub fn was_signalled(&self) -> bool {
        self.watch.was_signalled()
    }

    /// Calls `sample` with the length of each interval as it ends, the last while an ended command
    /// is still there to be asked. Returns the exit status.
    pub fn run(
        &mut self,
        mut target: Option<Target>,
        mut sample: impl FnMut(Duration) -> Result<()>,
    ) -> Result<u8> {
        let Self {
            runtime,
            watch,
            duration,
            interval,
        } = self;
        runtime.block_on(async {
            let exit = target.as_ref().map(|target| readiness::watch(target.descriptor()));
            let exit = exit.transpose().context("cannot watch the target")?;
            let exited = async || match &exit {
                Some(exit) => drop(exit.readable().await),
                None => pending().await,
            };
            let start = Instant::now();
            target.as_mut().map(Target::release).transpose()?;
            let deadline = duration.and_then(|duration| start.checked_add(duration));
            let mut last = start;
            loop {
                // Ticks keep to their grid, and those that a stalled output made us miss are skipped.
                let tick = interval.and_then(|interval| {
                    let late = (last - start).as_nanos() % interval.as_nanos();
                    last.checked_add(interval - Duration::from_nanos(late as u64))
                });
                let is_over = tokio::select! {
                    biased;
                    () = watch.ended() => true,
                    () = exited() => true,
                    () = until(deadline) => true,
                    () = until(tick.filter(|&tick| deadline.is_none_or(|deadline| tick < deadline))) => false,
                };
                let now = Instant::now();
                sample(now - std::mem::replace(&mut last, now))?;
                if is_over {
                    return anyhow::Ok(());
                }
            }
        })?;
        let status = target.map(Target::finish).transpose()?.flatten();
        Ok(status.filter(|_| !self.was_signalled()).unwrap_or(0))
    }
}
