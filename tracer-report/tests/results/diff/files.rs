//! Makes up the files of runs, and compares them.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use clap::Parser;
use serde_json::{Value, json};
use tracer_report::diff::{Comparison, Settings, Side, View};

pub const SECOND: u64 = 1_000_000_000;

/// An aggregation's line. Its keys' types go by their names.
pub fn aggregation(name: &str, function: &str, keys: &[&str], rows: Vec<(Value, Value)>) -> Value {
    let key_type = |&key: &&str| match key {
        "pid" => "int",
        "user" => "ustack",
        _ => "string",
    };
    let row = |(keys, value)| json!({"keys": keys, "value": value});
    json!({
        "type": "aggregation", "name": name, "function": function, "start_ns": 0,
        "parameters": (function == "hdr").then(|| json!({"bits": 7})),
        "key_names": keys, "key_types": Vec::from_iter(keys.iter().map(key_type)),
        "key_units": vec![Value::Null; keys.len()], "rows": Vec::from_iter(rows.into_iter().map(row)),
    })
}

pub fn calls(rows: &[(&str, i64)]) -> Value {
    let rows = rows
        .iter()
        .map(|(call, count)| (json!([call]), json!(count)));
    aggregation("calls", "count", &["call"], rows.collect())
}

/// Each stack is from its outermost function, with `;` between.
pub fn samples(stacks: &[(&str, i64)]) -> Value {
    let row =
        |&(stack, count): &(&str, i64)| (json!([Vec::from_iter(stack.rsplit(';'))]), json!(count));
    aggregation(
        "samples",
        "count",
        &["user"],
        stacks.iter().map(row).collect(),
    )
}

/// `values` are in ascending order, each with its count.
pub fn histogram(function: &str, values: &[(i64, i64)]) -> Value {
    let bucket = |(value, count): &(i64, i64)| json!({"lo": value, "hi": value, "count": count});
    let value = json!({
        "count": values.iter().map(|it| it.1).sum::<i64>(),
        "sum": values.iter().map(|it| it.0 * it.1).sum::<i64>(),
        "min": values[0].0, "max": values[values.len() - 1].0,
        "buckets": Vec::from_iter(values.iter().map(bucket)),
    });
    aggregation("wait_ns", function, &[], vec![(json!([]), value)])
}

/// A run that watched the machine, and emptied its aggregations after each of these times.
pub fn intervals(intervals: impl IntoIterator<Item = (u64, Vec<Value>)>) -> String {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    let mut lines = vec![json!({
        "type": "header", "format_version": 1, "script": "s", "scope": "all threads", "host": "a",
        "start_ns": 0, "start_unix_ns": RUNS.fetch_add(1, Ordering::Relaxed),
    })];
    let mut now = 0;
    for (length, aggregations) in intervals {
        for mut line in aggregations {
            (line["start_ns"], line["time_ns"]) = (json!(now), json!(now + length));
            lines.push(line);
        }
        now += length;
    }
    lines.push(json!({"type": "summary", "elapsed_ns": now, "faults": 0, "lost": {}}));
    lines.iter().map(|line| format!("{line}\n")).collect()
}

pub fn run(aggregation: Value) -> String {
    intervals([(SECOND, vec![aggregation])])
}

pub fn runs<T>(each: impl IntoIterator<Item = T>, make: impl FnMut(T) -> Value) -> String {
    each.into_iter().map(make).map(run).collect()
}

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    view: View,
}

/// What `tracer diff OPTIONS` prints for these files.
pub fn diff(before: &str, after: &str, options: &str) -> Result<String> {
    let args = Arguments::try_parse_from(["diff"].into_iter().chain(options.split_whitespace()))?;
    let side = |text: &str| {
        let mut side = Side::default();
        side.add(text.as_bytes()).map(|()| side)
    };
    let comparison = Comparison::new(side(before)?, side(after)?, &args.settings)?;
    Ok(String::from_utf8(args.view.render(&comparison)?)?)
}

pub fn error(before: &str, after: &str, options: &str) -> String {
    format!("{:#}", diff(before, after, options).unwrap_err())
}

pub fn json(before: &str, after: &str, options: &str) -> Vec<Value> {
    let text = diff(before, after, &format!("--format json {options}")).unwrap();
    text.lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect()
}

/// The changes and notices of the JSON, in a few words each.
pub fn brief(before: &str, after: &str, options: &str) -> String {
    let line = |it: &Value| match it["type"].as_str()? {
        "change" => {
            let members =
                ["keys", "figure", "before", "after", "verdict"].map(|name| it[name].to_string());
            let fails = if it["fails"] == true { " fails" } else { "" };
            Some(format!("{}{fails}\n", members.join(" ").replace('"', "")))
        }
        "notice" => Some(format!("{}\n", it["message"].as_str()?)),
        _ => None,
    };
    json(before, after, options)
        .iter()
        .filter_map(line)
        .collect()
}
