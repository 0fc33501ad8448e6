//! `tracer merge`: the JSON results of one script from many hosts or ranks, as one result.

mod read;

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
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::value::Repr;

use self::read::{Record, Run};
use crate::render::model::{
    Aggregation, Column, Contents, Firing, Item, ItemKind, Layout, Order, Outline, Report, Value,
    unit_of,
};
use crate::render::{Format, Page, Renderer, Style, Summary};
use crate::session::losses;
use crate::session::output::Destination;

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
    output: Option<PathBuf>,
    /// Results of `tracer --format json`
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

type Aggregations = IndexMap<String, Aggregation>;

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
            let identity = (
                run.header.host.clone(),
                run.header.start_unix_ns,
                run.header.start_ns,
            );
            ensure!(
                seen.insert(identity),
                "it holds a run that is already among the files"
            );
            run.aggregations
                .drain(..)
                .try_for_each(|(_, aggregation)| add(&mut totals, aggregation))?;
            runs.push(run);
            anyhow::Ok(())
        };
        take().with_context(|| format!("cannot merge {}", path.display()))?;
    }

    let (outline, summary) = (outline(&runs, &totals), summary(&runs));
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
    write_records(&runs, &outline, &mut *renderer, &mut page)?;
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
    losses::report_totals(summary.lost);
    Ok(0)
}

/// Adds an aggregation's rows to the one of its name.
fn add(totals: &mut Aggregations, part: Aggregation) -> Result<()> {
    let total = totals
        .entry(part.schema.name.clone())
        .or_insert_with(|| Aggregation::new(part.schema.clone(), 0));
    let alike =
        total.schema.function == part.schema.function && total.schema.keys == part.schema.keys;
    ensure!(
        alike,
        "its `@{}` has other keys or buckets than an earlier one",
        part.schema.name.escape_debug()
    );
    // Runs of different lengths are often normalised by different numbers, and then none applies.
    total.divisor = if total.rows.is_empty() || total.divisor == part.divisor {
        part.divisor
    } else {
        1
    };
    for (key, cell) in part.rows {
        total.rows.entry(key).or_default().absorb(&cell);
    }
    Ok(())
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
        .flat_map(columns)
        .map(|column| (column.label.clone(), column))
        .collect();
    Outline {
        script: first.script.clone(),
        scope: format!("{} runs of {}", runs.len(), first.scope),
        host: hosts.join(","),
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

/// A record's fields, after its host unless an earlier merge has given it one.
fn columns(record: &Record) -> Vec<Column> {
    let column = |label: &str, repr| Column {
        label: label.into(),
        unit: unit_of(label, None),
        repr,
    };
    let host = (!record.fields.contains_key("host"))
        .then(|| column("host", Repr::String { capacity: 16 }));
    host.into_iter()
        .chain(
            record
                .fields
                .iter()
                .map(|(label, json)| column(label, read::repr_of(json))),
        )
        .collect()
}

fn write_records(
    runs: &[Run],
    outline: &Outline,
    renderer: &mut dyn Renderer,
    page: &mut Page,
) -> Result<()> {
    let start = first_start(runs);
    let mut records: Vec<_> = runs
        .iter()
        .flat_map(|run| run.records.iter().map(move |record| (run, record)))
        .collect();
    let time = |run: &Run, record: &Record| {
        record
            .time_ns
            .saturating_sub(run.header.start_ns)
            .saturating_add(run.header.start_unix_ns - start + outline.start_ns)
    };
    records.sort_by_key(|(run, record)| time(run, record));
    for (run, record) in records {
        let mut parts = record.probe.splitn(4, ':');
        let [provider, module, function, name] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        let firing = Firing {
            id: ProbeId(0),
            probe: &ProbeName::new(provider, module, function, name),
            clause: 0,
            cpu: record.cpu,
            time_ns: time(run, record),
            thread: None,
            contents: Contents {
                row: true,
                ..Contents::default()
            },
        };
        let columns = columns(record);
        let value = |column: &Column| match record.fields.get(&column.label) {
            Some(json) => read::value(json, column.repr),
            None => Value::Text(run.header.host.as_bytes().into()),
        };
        renderer.begin_record(page, &firing);
        renderer.item(
            page,
            &Item {
                kind: ItemKind::Row,
                columns: &columns,
                values: &columns.iter().map(value).collect::<Vec<_>>(),
            },
        );
        renderer.end_record(page, &firing);
        page.spill()?;
    }
    Ok(())
}
