//! What a job printed, as text or as tracer's JSON.

use std::fmt;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Output {
    pub command: String,
    /// The exit status; 128 plus the number of a fatal signal; -1 while the job runs.
    pub status: i32,
    /// With U+FFFD in place of invalid UTF-8.
    pub stdout: String,
    pub stdout_bytes: Vec<u8>,
    pub stderr: String,
    pub started: Instant,
    pub ended: Instant,
    /// The most that the process, or a child that it waited for, had resident.
    pub peak_resident_bytes: u64,
}

impl Output {
    /// An error unless the exit status is 0.
    pub fn success(self) -> Result<Self> {
        ensure!(self.status == 0, "the job failed\n{self}");
        Ok(self)
    }

    /// The lines of stdout that are not blank, with one space between words.
    pub fn lines(&self) -> Vec<String> {
        let lines = self.stdout.lines().map(squeeze);
        lines.filter(|line| !line.is_empty()).collect()
    }

    /// Each line of stdout, parsed.
    pub fn json(&self) -> Result<Vec<Value>> {
        let parse =
            |line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}\n{self}"));
        self.stdout.lines().map(parse).collect()
    }

    /// The JSON objects with this `type`.
    pub fn objects(&self, kind: &str) -> Result<Vec<Value>> {
        let mut objects = self.json()?;
        objects.retain(|object| object["type"] == kind);
        Ok(objects)
    }

    /// The `fields` of each JSON record.
    pub fn fields(&self) -> Result<Vec<Value>> {
        let records = self.objects("record")?.into_iter();
        Ok(records.map(|mut record| record["fields"].take()).collect())
    }

    /// The rows of the JSON aggregation with this name, from every time it was printed.
    pub fn rows(&self, name: &str) -> Result<Vec<Value>> {
        let mut printed = self.objects("aggregation")?;
        printed.retain(|aggregation| aggregation["name"] == name);
        ensure!(!printed.is_empty(), "no aggregation {name}\n{self}");
        let rows = printed.iter().filter_map(|each| each["rows"].as_array());
        Ok(rows.flatten().cloned().collect())
    }

    /// The JSON summary, which must be the last line.
    pub fn summary(&self) -> Result<Value> {
        let last = self.json()?.pop().filter(|last| last["type"] == "summary");
        last.with_context(|| format!("the last line is not the summary\n{self}"))
    }

    /// The probe firings that the JSON summary counts as lost; an error at any other loss or fault.
    pub fn lost_firings(&self) -> Result<u64> {
        let summary = self.summary()?;
        let lost = summary["lost"].as_object().context("no loss counters")?;
        let others = lost.iter().filter(|(kind, _)| *kind != "probes");
        let mut counters = others.map(|(_, count)| count).chain([&summary["faults"]]);
        ensure!(counters.all(|count| count == 0), "{summary}\n{self}");
        let firings = summary["lost"]["probes"].as_u64();
        firings.context("no count of lost firings")
    }

    /// An error unless the JSON summary counts no loss and no fault.
    pub fn lossless(self) -> Result<Self> {
        ensure!(self.lost_firings()? == 0, "{}\n{self}", self.summary()?);
        Ok(self)
    }
}

pub(crate) fn squeeze(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The command, its status and the start of what it printed, for a failure's message.
impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const SHOWN: usize = 30;
        write!(f, "command: {}\nstatus: {}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            for line in text.lines().take(SHOWN) {
                write!(f, "\n{name}| {line:.300}")?;
            }
            if let more @ 1.. = text.lines().skip(SHOWN).count() {
                write!(f, "\n{name}: {more} more lines")?;
            }
        }
        Ok(())
    }
}
