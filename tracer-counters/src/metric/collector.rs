//! The `likwid` part of cc-metric-collector's configuration.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use tracer_report::model::counters::Scope;

use super::{Definitions, EventSet, Metric};
use crate::source::SourceFile;

#[derive(Deserialize)]
struct Collectors<'a> {
    #[serde(borrow)]
    likwid: Likwid<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Likwid<'a> {
    #[serde(borrow)]
    eventsets: Vec<Set<'a>>,
    globalmetrics: Vec<Calculation<'a>>,
    invalid_to_zero: bool,
    // These tell the collector how to reach LIKWID.
    force_overwrite: IgnoredAny,
    access_mode: IgnoredAny,
    accessdaemon_path: IgnoredAny,
    liblikwid_path: IgnoredAny,
    lockfile_path: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Set<'a> {
    events: BTreeMap<String, String>,
    #[serde(borrow, default)]
    metrics: Vec<Calculation<'a>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Calculation<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    calc: Cow<'a, str>,
    #[serde(rename = "type", alias = "scope")]
    scope: String,
    #[serde(default)]
    publish: bool,
    #[serde(default)]
    unit: String,
    #[serde(default)]
    send_core_total_values: bool,
    #[serde(default)]
    send_socket_total_values: bool,
    #[serde(default)]
    send_node_total_values: bool,
}

/// Takes a whole `collectors.json`, its `likwid` object, or one event set.
pub fn parse(source: &SourceFile) -> Result<Definitions> {
    let likwid = deserialize(&source.text)
        .with_context(|| format!("{} is not a collector's configuration", source.name))?;
    ensure!(
        !likwid.eventsets.is_empty(),
        "{} has no `eventsets`",
        source.name
    );

    // A string without escapes is a slice of the text, which tells its line.
    let line_ends: Vec<_> = source.text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |string: &str| {
        let at = string
            .as_ptr()
            .addr()
            .checked_sub(source.text.as_ptr().addr())?;
        (at < source.text.len()).then(|| 1 + line_ends.partition_point(|&end| end < at))
    };
    let metric = |each: Calculation| {
        let origin = source.origin(line(&each.calc).or(line(&each.name)));
        let totals = [
            each.send_core_total_values.then_some(Scope::Core),
            each.send_socket_total_values.then_some(Scope::Socket),
            each.send_node_total_values.then_some(Scope::Node),
        ];
        ensure!(!each.name.is_empty(), "{origin}: a metric's name is empty");
        Ok(Metric {
            scope: Some(Scope::parse(&each.scope).with_context(|| origin.to_string())?),
            name: each.name.into_owned(),
            unit: each.unit,
            formula: each.calc.into_owned(),
            hidden: !each.publish,
            totals: totals.into_iter().flatten().collect(),
            origin,
        })
    };
    let metrics = |list: Vec<Calculation>| list.into_iter().map(metric).collect::<Result<Vec<_>>>();
    let set = |set: Set| {
        Ok(EventSet {
            events: set.events.into_iter().collect(),
            metrics: metrics(set.metrics)?,
        })
    };
    Ok(Definitions {
        sets: likwid
            .eventsets
            .into_iter()
            .map(set)
            .collect::<Result<_>>()?,
        global: metrics(likwid.globalmetrics)?,
        invalid_to_zero: likwid.invalid_to_zero,
        ..Definitions::default()
    })
}

fn deserialize(text: &str) -> Result<Likwid<'_>> {
    let keys: BTreeMap<String, IgnoredAny> = serde_json::from_str(text)?;
    Ok(if keys.contains_key("likwid") {
        serde_json::from_str::<Collectors>(text)?.likwid
    } else if keys.contains_key("events") {
        Likwid {
            eventsets: vec![serde_json::from_str(text)?],
            ..Likwid::default()
        }
    } else {
        ensure!(
            keys.contains_key("eventsets"),
            "it has no key `likwid`, `eventsets` or `events`"
        );
        serde_json::from_str(text)?
    })
}
