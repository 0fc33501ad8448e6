//! Writes counters, metrics and ports in each format.

mod csv;
mod influx;
mod json;
mod served;
mod text;

use std::io::{self, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use clap::ValueEnum;
use rustix::time::{ClockId, clock_gettime};
use tracer_counters::pcie::Port;
use tracer_counters::pcie::traffic::Traffic;
use tracer_counters::report::Report;

pub use self::influx::Tag;
pub use self::served::Served;
pub use self::text::table;
use crate::output::OutputFile;
use tracer_report as render;
use tracer_report::notice;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// Aligned tables
    Text,
    /// One JSON object a line
    Json,
    /// One table with a heading line
    Csv,
    /// InfluxDB's line protocol, with ClusterCockpit's tags
    Influx,
}

impl Format {
    /// The format of traces whose rules for files and for a command's output it follows.
    pub fn treated_as(self) -> render::Format {
        match self {
            Self::Text => render::Format::Text,
            Self::Json | Self::Csv | Self::Influx => render::Format::Json,
        }
    }
}

/// One instant, on `CLOCK_MONOTONIC` and on the wall clock.
#[derive(Clone, Copy)]
struct Moment {
    ns: u64,
    unix_ns: u64,
}

impl Moment {
    fn now() -> Self {
        let uptime = Duration::try_from(clock_gettime(ClockId::Monotonic));
        let date = SystemTime::now().duration_since(UNIX_EPOCH);
        Self {
            ns: uptime.unwrap_or_default().as_nanos() as u64,
            unix_ns: date.unwrap_or_default().as_nanos() as u64,
        }
    }
}

pub struct Writer {
    file: OutputFile,
    format: Format,
    subcommand: &'static str,
    host: String,
    tags: Vec<Tag>,
    start: Moment,
    is_first: bool,
    /// What is counted, in words.
    pub scope: String,
    /// Takes the intervals in place of the file.
    pub served: Option<Served>,
}

impl Writer {
    pub fn new(file: OutputFile, format: Format, subcommand: &'static str, tags: Vec<Tag>) -> Self {
        let host = rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned();
        Self {
            file,
            format,
            subcommand,
            tags: influx::with_host(tags, &host),
            host,
            start: Moment::now(),
            is_first: true,
            scope: "the machine".into(),
            served: None,
        }
    }

    /// Keeps a total over some CPUs from being taken for the node's.
    pub fn tag_cpus(&mut self, cpus: &[u32]) {
        let list: Vec<_> = cpus.iter().map(u32::to_string).collect();
        self.tags
            .extend(Tag::parse(&format!("cpus={}", list.join(","))));
    }

    /// One interval of `tracer stat`.
    pub fn report(&mut self, report: &Report) -> io::Result<()> {
        if let Some(served) = &self.served {
            served.report(report);
            return Ok(());
        }
        let now = Moment::now();
        self.text(&match self.format {
            Format::Text => text::report(&self.scope, report),
            Format::Json => json::report(report, now),
            Format::Csv => csv::report(report, now, self.is_first),
            Format::Influx => influx::report(report, now, &self.tags),
        })
    }

    /// One interval of `tracer pcie`.
    pub fn traffic(&mut self, elapsed: Duration, ports: &[Traffic]) -> io::Result<()> {
        if let Some(served) = &self.served {
            served.traffic(ports);
            return Ok(());
        }
        let now = Moment::now();
        self.text(&match self.format {
            Format::Text => text::traffic(elapsed, ports),
            Format::Json => json::traffic(elapsed, ports, now),
            Format::Csv => csv::traffic(elapsed, ports, now, self.is_first),
            Format::Influx => influx::traffic(elapsed, ports, now, &self.tags),
        })
    }

    pub fn ports(&mut self, ports: &[Port]) -> io::Result<()> {
        self.text(&match self.format {
            Format::Text | Format::Influx => text::ports(ports),
            Format::Json => json::ports(ports),
            Format::Csv => csv::ports(ports),
        })
    }

    pub fn text(&mut self, text: &str) -> io::Result<()> {
        let before = match (self.format, std::mem::take(&mut self.is_first)) {
            (Format::Json, true) => {
                json::header(self.subcommand, &self.scope, &self.host, self.start)
            }
            (Format::Text, false) => "\n".to_owned(),
            _ => String::new(),
        };
        self.file.write_all((before + text).as_bytes())
    }

    pub fn finish(mut self) -> io::Result<()> {
        if self.format == Format::Json {
            self.text(&json::summary(Moment::now().ns - self.start.ns))?;
        }
        self.file.flush()
    }
}

/// A message that may quote a user's file.
pub fn warn(message: &str) {
    notice!("{}", printable(message));
}

/// Names come from files and from sysfs, and must not act on a terminal.
fn printable(text: &str) -> String {
    let spell = |character: char| match character {
        '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// Bytes a second, and that as a share of the port's link.
fn rate(port: &Traffic, bytes: u64, elapsed: Duration) -> (f64, Option<f64>) {
    let rate = bytes as f64 / elapsed.as_secs_f64();
    (rate, port.link.map(|link| rate / link.peak()))
}
