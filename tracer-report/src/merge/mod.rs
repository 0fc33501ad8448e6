//! Merging: the JSON results of one script from many hosts or ranks, as one result.

mod read;
mod records;

use std::io::BufRead;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use indexmap::{IndexMap, IndexSet};

use self::records::Records;
use crate::json::Header;
use crate::losses;
use crate::model::{
    Aggregation, Backlog, Layout, Order, Outline, Report, Summary, Unfinished, Value,
};
use crate::notice::{Notice, Notices, Topic};
use crate::output::Output;

/// The sum of the files that have been added. Its clock starts at 0, when the first run did.
#[derive(Default)]
pub struct Merged {
    files: Vec<(Header, Summary)>,
    /// What tells each run from any other.
    runs: IndexSet<String>,
    records: Records,
    unfinished: Vec<Unfinished>,
    pub totals: IndexMap<String, Aggregation>,
    pub notices: Notices,
}

impl Merged {
    /// Adds one file. After an error, part of it may have been added.
    pub fn add(&mut self, input: impl BufRead) -> Result<()> {
        let mut reader = read::Reader::new(input);
        let header = reader.header()?;
        let summary = reader.body(&header, self);
        let mut earlier = self.files.iter().take(1);
        // The output of `stat` is from another script too, but has a better message of its own.
        ensure!(
            !reader.is_trace || earlier.all(|(first, _)| first.script == header.script),
            "it is from another script, or other options, or another release of a tool, than the first file"
        );
        let summary = summary?;
        let own = format!(
            "{}/{}/{}",
            header.host, header.start_unix_ns, header.start_ns
        );
        let mut runs = (header.runs.iter().cloned()).chain(header.runs.is_empty().then_some(own));
        ensure!(
            runs.all(|run| self.runs.insert(run)),
            "it holds a run that is already among the files"
        );
        self.files.push((header, summary));
        Ok(())
    }

    /// Adds an aggregation's rows to the total of its name.
    fn add_up(&mut self, part: Aggregation) -> Result<()> {
        let name = part.schema.name.escape_debug();
        let total = self.totals.entry(part.schema.name.clone());
        let total = total.or_insert_with(|| Aggregation::new(part.schema.clone(), 0));
        ensure!(
            total.schema.function == part.schema.function && total.schema.keys == part.schema.keys,
            "its `@{name}` has other keys or buckets than an earlier one"
        );
        if total.rows.is_empty() {
            total.divisor = part.divisor;
        } else if total.divisor != part.divisor && total.divisor != 1 {
            // Runs of different lengths are often normalised by different numbers.
            self.notices.warn(format!(
                "`@{name}` was normalised by different numbers, so its total is not normalised"
            ));
            total.divisor = 1;
        }
        total.truncated |= part.truncated;
        for (key, cell) in part.rows {
            total.rows.entry(key).or_default().absorb(&cell);
        }
        Ok(())
    }

    /// A group that has been merged before already names its host.
    fn add_unfinished(&mut self, header: &Header, mut group: Unfinished) {
        if header.runs.is_empty() {
            let host = Value::Text(header.host.clone().into_bytes().into());
            group.fields.retain(|(label, _)| label != "host");
            group.fields.insert(0, ("host".into(), host));
        }
        self.unfinished.push(group);
    }

    fn headers(&self) -> impl Iterator<Item = &Header> {
        self.files.iter().map(|(header, _)| header)
    }

    fn start_unix_ns(&self) -> u64 {
        self.headers().map(|it| it.start_unix_ns).min().unwrap_or(0)
    }

    /// `None` until a file has been added.
    pub fn outline(&self) -> Option<Outline> {
        let first = self.headers().next()?;
        let mut hosts: Vec<_> = self.headers().map(|it| it.host.as_str()).collect();
        hosts.sort_unstable();
        hosts.dedup();
        let scope = format!("{} runs of {}", self.files.len(), first.scope);
        Some(Outline {
            tool: self.headers().find_map(|header| header.tool.clone()),
            host: hosts.join(","),
            runs: self.runs.iter().cloned().collect(),
            sample_period_ns: first.sample_period_ns,
            only_samples: first.only_samples == Some(true),
            start_ns: 0,
            start: UNIX_EPOCH + Duration::from_nanos(self.start_unix_ns()),
            has_records: !self.records.layouts.is_empty(),
            has_tables: true,
            layouts: self.records.layouts.clone(),
            aggregations: self.totals.values().map(|it| it.schema.clone()).collect(),
            ..Outline::new(first.script.clone(), scope)
        })
    }

    fn summary(&self) -> Summary {
        let (start, mut total) = (self.start_unix_ns(), Summary::default());
        for (header, summary) in &self.files {
            let end_ns = (header.start_unix_ns - start).saturating_add(summary.elapsed_ns);
            total.elapsed_ns = total.elapsed_ns.max(end_ns);
            total.faults = total.faults.saturating_add(summary.faults);
            for (total, lost) in total.lost.iter_mut().zip(summary.lost) {
                *total = total.saturating_add(lost);
            }
        }
        total
    }

    /// `output` must have been opened with [`Self::outline`].
    pub fn write(mut self, mut output: Output) -> Result<()> {
        let summary = self.summary();
        self.records.write(self.start_unix_ns(), &mut output)?;
        output.each(|sink, page| sink.end_of_records(page));
        let all: Vec<_> = self.totals.values().collect();
        let is_column = |aggregation: &Aggregation| aggregation.schema.buckets().is_none();
        for table in
            all.chunk_by(|a, b| is_column(a) && is_column(b) && a.schema.keys == b.schema.keys)
        {
            let (order, end_ns) = (Order::default(), summary.elapsed_ns);
            output.report(&Report::new(table.to_vec(), Layout::Table, order, end_ns))?;
        }
        output.unfinished(&Backlog::new(self.unfinished, summary.elapsed_ns, true))?;
        let mut closing = Vec::new();
        for total in all.iter().filter(|total| total.truncated) {
            let name = total.schema.name.escape_debug();
            let message = format!(
                "trunc() dropped rows of `@{name}` before the merge, so its totals may be too low"
            );
            closing.push(Notice::new(Topic::Warning, message));
        }
        closing.extend(losses::of_merged(summary.lost));
        output.finish(summary, closing).map(drop)
    }
}
