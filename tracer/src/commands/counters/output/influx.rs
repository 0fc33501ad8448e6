//! InfluxDB's line protocol, as cc-metric-collector writes it: one measurement for each name, with
//! the one field `value`. A missing figure has no line.

use std::collections::BTreeMap;
use std::time::Duration;

use tracer_counters::pcie::traffic::{FLOWS, Traffic};
use tracer_counters::report::{Report, Row};

use super::{Moment, printable, rate};

/// The tags that tell one figure from another.
const OURS: [&str; 7] = [
    "type", "type-id", "stype", "stype-id", "source", "unit", "time",
];

#[derive(Clone, Debug)]
pub struct Tag(String, String);

impl Tag {
    pub fn parse(text: &str) -> Result<Self, String> {
        match text.split_once('=') {
            Some((key, _)) if OURS.contains(&key) => Err(format!("`{key}` is set for each figure")),
            Some((key, value)) if !key.is_empty() && !value.is_empty() => {
                Ok(Self(key.to_owned(), value.to_owned()))
            }
            _ => Err("expected KEY=VALUE".to_owned()),
        }
    }
}

/// The short name of the host goes first, so that the user's own replaces it.
pub fn with_host(mut tags: Vec<Tag>, host: &str) -> Vec<Tag> {
    let short = host.split('.').next().unwrap_or(host);
    tags.insert(0, Tag("hostname".to_owned(), short.to_owned()));
    tags
}

/// InfluxDB's versions disagree on what a backslash means, so it becomes a slash.
fn escaped(text: &str, special: &[char]) -> String {
    let text = printable(text).replace('\\', "/");
    special.iter().fold(text, |text, &character| {
        text.replace(character, &format!("\\{character}"))
    })
}

fn line(name: &str, own: &[(&str, &str)], given: &[Tag], value: f64, now: Moment) -> String {
    // A line that starts with `#` is a comment.
    let mut line =
        if name.starts_with('#') { "_" } else { "" }.to_owned() + &escaped(name, &[',', ' ']);
    let given = given
        .iter()
        .map(|Tag(key, value)| (key.as_str(), value.as_str()));
    let tags: BTreeMap<_, _> = given.chain(own.iter().copied()).collect();
    for (key, value) in tags.into_iter().filter(|(_, value)| !value.is_empty()) {
        let [key, value] = [key, value].map(|text| escaped(text, &[',', ' ', '=']));
        line += &format!(",{key}={value}");
    }
    format!("{line} value={value} {}\n", now.unix_ns)
}

pub fn report(report: &Report, now: Moment, tags: &[Tag]) -> String {
    let point = |row: &Row| {
        let id = row.id.map(|id| id.to_string()).unwrap_or_default();
        let own = [
            ("type", row.scope.name()),
            ("type-id", &id),
            ("unit", &row.unit),
        ];
        Some(line(&row.name, &own, tags, row.value.ok()?.value, now))
    };
    report.rows.iter().filter_map(point).collect()
}

pub fn traffic(elapsed: Duration, ports: &[Traffic], now: Moment, tags: &[Tag]) -> String {
    let mut lines = String::new();
    for port in ports {
        for (flow, bytes) in FLOWS.iter().zip(port.bytes) {
            let Some(bytes) = bytes else { continue };
            for (suffix, unit, value) in [
                ("", "bytes", bytes as f64),
                ("_bw", "bytes/s", rate(port, bytes, elapsed).0),
            ] {
                let own = [
                    ("type", "node"),
                    ("stype", "port"),
                    ("stype-id", &port.port),
                    ("source", port.source.name()),
                    ("unit", unit),
                ];
                lines += &line(&format!("pcie_{flow}{suffix}"), &own, tags, value, now);
            }
        }
    }
    lines
}
