//! `tracer merge`: the JSON results of one script from many hosts or ranks, as one result.

mod read;
mod records;
mod totals;

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, IsTerminal};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indexmap::IndexMap;
use tracer_common::options::Options;

use self::read::Run;
use self::totals::Aggregations;
use crate::cli::output_name;
use crate::output::Destination;
use tracer_report::losses;
use tracer_report::model::{Aggregation, Layout, Order, Outline, Report};
use tracer_report::{Format, Page, Style, Summary};

/// Combine the JSON results of one script from many hosts or ranks
///
/// Counts, sums, histograms, percentiles and stacks combine exactly. Records are put in order of
/// wall-clock time, each with its host.
#[derive(Parser)]
#[command(name = "merge", bin_name = "tracer merge")]
pub struct Arguments {
    /// The format of the results
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    /// Append text to this file, or replace it in any other format
    #[arg(short = 'o', value_name = "FILE")]
    output: Option<OsString>,
    /// Results of `tracer --format json`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let Arguments {
        format,
        output,
        files,
    } = Arguments::try_parse_from(words)?;
    let (mut runs, mut totals, mut seen) = (Vec::<Run>::new(), Aggregations::new(), HashSet::new());
    for path in &files {
        let mut take = || {
            let mut run = read::run(BufReader::new(File::open(path)?))?;
            let same_script = runs
                .first()
                .is_none_or(|first| first.header.script == run.header.script);
            ensure!(
                same_script,
                "it is from another script, or other options, than {}",
                files[0].display()
            );
            ensure!(
                run.header.runs().into_iter().all(|run| seen.insert(run)),
                "it holds a run that is already among the files"
            );
            run.aggregations
                .drain(..)
                .try_for_each(|(_, aggregation)| totals::add(&mut totals, aggregation))?;
            runs.push(run);
            anyhow::Ok(())
        };
        take().with_context(|| format!("cannot merge {}", path.display()))?;
    }

    let (outline, summary) = (outline(&runs, &totals), summary(&runs));
    let output = output.as_deref().map(output_name::expand).transpose()?;
    let terminal = output.is_none() && std::io::stdout().is_terminal();
    let writer = Destination::new(output, format).open()?;
    let mut page = Page::new(
        Box::new(writer),
        Style::new(
            &Options {
                quiet: true,
                ..Options::default()
            },
            terminal,
        ),
    );
    let mut renderer = format.open(&outline, &mut page)?;
    records::write(&runs, &outline, &mut *renderer, &mut page)?;
    renderer.end_of_records(&mut page);
    let all: Vec<_> = totals.values().collect();
    let is_column = |aggregation: &Aggregation| aggregation.schema.buckets().is_none();
    for table in all.chunk_by(|a, b| is_column(a) && is_column(b) && a.schema.keys == b.schema.keys)
    {
        let order = Order {
            largest_first: true,
            ..Order::default()
        };
        let report = Report {
            aggregations: table.to_vec(),
            layout: Layout::Table,
            order,
            end_ns: summary.elapsed_ns,
        };
        renderer.report(&mut page, &report)?;
    }
    renderer.finish(&mut page, &summary)?;
    page.flush()?;
    totals::warn_of_truncation(&totals);
    losses::describe(summary.lost, "")
        .iter()
        .for_each(|notice| notice.print());
    Ok(0)
}

/// The merged trace's clock starts at 0, when the first run did.
fn first_start(runs: &[Run]) -> u64 {
    runs.iter()
        .map(|run| run.header.start_unix_ns)
        .min()
        .unwrap_or(0)
}

fn outline(runs: &[Run], totals: &Aggregations) -> Outline {
    let (first, records) = (&runs[0].header, || runs.iter().flat_map(|run| &run.records));
    let mut hosts: Vec<_> = runs.iter().map(|run| run.header.host.as_str()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let fields: IndexMap<_, _> = records()
        .flat_map(records::columns)
        .map(|column| (column.label.clone(), column))
        .collect();
    Outline {
        script: first.script.clone(),
        scope: format!("{} runs of {}", runs.len(), first.scope),
        host: hosts.join(","),
        runs: runs.iter().flat_map(|run| run.header.runs()).collect(),
        sample_period_ns: first.sample_period_ns,
        only_samples: first.only_samples,
        start_ns: 0,
        start: UNIX_EPOCH + Duration::from_nanos(first_start(runs)),
        has_records: records().next().is_some(),
        has_printf: false,
        has_tables: true,
        fields: fields.into_values().collect(),
        aggregations: totals
            .values()
            .map(|aggregation| aggregation.schema.clone())
            .collect(),
    }
}

fn summary(runs: &[Run]) -> Summary {
    let (start, mut total) = (first_start(runs), Summary::default());
    for Run {
        header, summary, ..
    } in runs
    {
        total.elapsed_ns = total
            .elapsed_ns
            .max((header.start_unix_ns - start).saturating_add(summary.elapsed_ns));
        total.faults = total.faults.saturating_add(summary.faults);
        total
            .lost
            .iter_mut()
            .zip(summary.lost)
            .for_each(|(total, lost)| *total = total.saturating_add(lost));
    }
    total
}

#[cfg(test)]
mod tests;
