//! Reads the lines of one file that `--format json` wrote.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;

use super::Merged;
use crate::json::{Header, Line, VERSION};
use crate::model::{Aggregation, Summary};

const LINE_LIMIT: u64 = 1 << 30;

pub struct Reader<R> {
    input: R,
    line_number: u64,
    /// False once it has met a line that no trace has.
    pub is_trace: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            line_number: 0,
            is_trace: true,
        }
    }

    /// The next line that is not blank.
    fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            let mut line = String::new();
            self.line_number += 1;
            let length = (&mut self.input).take(LINE_LIMIT).read_line(&mut line)? as u64;
            ensure!(length < LINE_LIMIT, "it is longer than the limit of 1 GiB");
            let line = line.trim_start_matches('\u{feff}').trim();
            match serde_json::from_str(line) {
                _ if length == 0 => return Ok(None),
                Err(_) if line.is_empty() => {}
                Err(error) if error.is_eof() => bail!("it is cut short"),
                Err(error) => bail!(error.to_string().replace(" line 1 column", " column")),
                Ok(object) => return Ok(Some(object)),
            }
        }
    }

    /// The version is checked first, since another version's header may have other members.
    pub fn header(&mut self) -> Result<Header> {
        let first = self.next::<Json>().transpose().context("it is empty")?;
        let first = first.ok().filter(|first| first["type"] == "header").context(
            "it is not the output of `tracer --format json`, which is UTF-8 with one object a line",
        )?;
        ensure!(
            first["format_version"] == VERSION,
            "it has format version {}, and this tracer reads version {VERSION}",
            first["format_version"]
        );
        Header::deserialize(first).context("its header")
    }

    /// Adds the rest of the file to `merged`.
    pub fn body(&mut self, header: &Header, merged: &mut Merged) -> Result<Summary> {
        // A report repeats the one before it, and more, unless the aggregation was emptied between.
        let mut latest = IndexMap::<String, Aggregation>::new();
        let mut read = || loop {
            match self.next()? {
                Some(Line::Record(record)) => merged.records.add(header, record)?,
                Some(Line::Aggregation(line)) => {
                    let report = line.into_aggregation()?;
                    let (name, start_ns) = (report.schema.name.clone(), report.start_ns);
                    // Totals are printed in the order in which their names first appear.
                    let empty = || Aggregation::new(report.schema.clone(), 0);
                    merged.totals.entry(name.clone()).or_insert_with(empty);
                    let earlier = latest.insert(name, report);
                    if let Some(earlier) = earlier.filter(|it| it.start_ns != start_ns) {
                        merged.add_up(earlier)?;
                    }
                }
                Some(Line::Unfinished(line)) if line.at_end => {
                    merged.add_unfinished(header, line.into_group())
                }
                Some(Line::Notice(_) | Line::Unfinished(_) | Line::Other) => {}
                Some(Line::Summary(line)) => return Ok(line.summary()),
                Some(Line::Counter {}) => {
                    self.is_trace = false;
                    bail!("it is not part of a trace, and only traces can be merged")
                }
                Some(Line::Header(_)) | None => bail!("it is cut short: it has no summary line"),
            }
        };
        let summary = read().with_context(|| format!("line {}", self.line_number))?;
        ensure!(
            matches!(self.next::<Json>(), Ok(None)),
            "it goes on after its summary; give each run a file of its own"
        );
        latest.into_values().try_for_each(|it| merged.add_up(it))?;
        Ok(summary)
    }
}
