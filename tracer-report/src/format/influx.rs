//! InfluxDB's line protocol, as cc-metric-collector writes it: one measurement for each name, with
//! the one field `value`. A missing figure has no line.

use std::collections::BTreeMap;

use crate::escape::Escape;
use crate::model::{Measured, Outline, Producer, Readout};
use crate::page::{Page, put};
use crate::sink::{Coverage, Descriptor, Sink, require};

pub const FORMAT: Descriptor = Descriptor {
    suits: |outline| {
        let suits = matches!(outline.producer, Producer::Stat | Producer::Pcie);
        require(suits, "the figures of `tracer stat` or `tracer pcie`")
    },
    open: |outline, _| Ok(Box::new(Influx::new(outline))),
    coverage: Coverage::Complete,
    times: false,
};

/// The tags that tell one figure from another.
const OURS: [&str; 7] = [
    "type", "type-id", "stype", "stype-id", "source", "unit", "time",
];

/// The argument of `--tag`.
pub fn parse_tag(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, _)) if OURS.contains(&key) => Err(format!("`{key}` is set for each figure")),
        Some((key, value)) if !key.is_empty() && !value.is_empty() => {
            Ok((key.into(), value.into()))
        }
        _ => Err("expected KEY=VALUE".to_owned()),
    }
}

struct Influx {
    /// The tags of every line.
    tags: Vec<(String, String)>,
}

/// InfluxDB's versions disagree on what a backslash means, so it becomes a slash.
fn escaped(text: &str, special: &[char]) -> String {
    let text = Escape::one_line(text).replace('\\', "/");
    let escape = |text: String, &it| text.replace(it, &format!("\\{it}"));
    special.iter().fold(text, escape)
}

impl Influx {
    /// The short name of the host goes first, so that the user's own replaces it.
    fn new(outline: &Outline) -> Self {
        let short = outline.host.split('.').next().unwrap_or_default();
        let tags = [&[("hostname".into(), short.into())], &outline.tags[..]].concat();
        Self { tags }
    }

    /// The measurement's name and its tags.
    fn series(&self, name: &str, own: &[(&str, &str)]) -> String {
        // A line that starts with `#` is a comment.
        let guard = if name.starts_with('#') { "_" } else { "" };
        let mut series = guard.to_owned() + &escaped(name, &[',', ' ']);
        let common = self.tags.iter().map(|(key, value)| (&**key, &**value));
        let tags: BTreeMap<_, _> = common.chain(own.iter().copied()).collect();
        for (key, value) in tags.into_iter().filter(|(_, value)| !value.is_empty()) {
            let [key, value] = [key, value].map(|text| escaped(text, &[',', ' ', '=']));
            series += &format!(",{key}={value}");
        }
        series
    }
}

impl Sink for Influx {
    fn readout(&mut self, page: &mut Page, readout: &Readout) {
        let mut line = |name: &str, own: &[(&str, &str)], value: Option<f64>| {
            if let Some(value) = value {
                let (series, time) = (self.series(name, own), readout.unix_ns);
                put!(&mut page.bytes, "{series} value={value} {time}\n");
            }
        };
        for row in readout.figures() {
            let (scope, id) = (row.scope.name(), row.id_text());
            let own = [("type", scope), ("type-id", &id), ("unit", &row.unit)];
            line(&row.name, &own, row.value.ok().map(|figure| figure.value));
        }
        let Measured::Traffic(ports) = readout.measured else {
            return;
        };
        for port in ports {
            let own = |unit| {
                [
                    ("type", "node"),
                    ("stype", "port"),
                    ("stype-id", &*port.port),
                    ("source", port.source.name()),
                    ("unit", unit),
                ]
            };
            for flow in port.flows(readout.elapsed) {
                let name = format!("pcie_{}", flow.name);
                line(&name, &own("bytes"), flow.bytes.map(|bytes| bytes as f64));
                line(&format!("{name}_bw"), &own("bytes/s"), flow.rate);
            }
        }
    }
}
