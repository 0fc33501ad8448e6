//! What users have stored with a release must open whole in every later one. The files in
//! `tests/released/` were written by the releases themselves, and must never be edited.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tracer_tests::{Output, Test, tracer};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("figures_of_0_1_0_add_up", figures_add_up),
        Test::new("histograms_of_0_1_0_add_up", histograms_add_up),
        Test::new("records_of_0_1_0_are_all_there", records_are_all_there),
    ]
}

/// Two runs, which together saw 1500, 2500, 40000, 1500, 7, 900000 and 3000.
fn merge(format: &str) -> Result<Output> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/released/0.1.0");
    let job = tracer(["merge", "--format", format, "b.json", "a.json"]);
    job.current_dir(folder).succeed()
}

fn figures_add_up() -> Result<()> {
    let merged = merge("json")?.lossless()?;
    let stack = ["libc.so.6`syscall+0x19", "work`leaf+0x16"];
    let expected = json!({
        "calls": [{"keys": ["work"], "value": 7}],
        "bytes": [{"keys": ["work"], "value": 948_507}],
        "least": [{"keys": [], "value": 7}],
        "most": [{"keys": [], "value": 900_000}],
        "mean_ns": [{"keys": [], "value": 135_501, "count": 7, "sum": 948_507}],
        "spread": [{"keys": [], "value": 312_386, "count": 7, "sum": 948_507, "sum_of_squares": "811619750049"}],
        "kilo": [{"keys": [], "value": 948, "raw": 948_507}],
        "parts": [{"keys": [], "value": 9}],
        "stacks": [{"keys": ["work", stack], "value": 7}],
        "where": [{"keys": ["work`leaf"], "value": 7}],
        "odd": [{"keys": ["a\u{fffd}ff\"b", -1], "value": 7}],
        "top": ([900_000, 40_000, 3000, 2500].map(|kept| json!({"keys": [kept], "value": kept}))),
    });
    for (name, rows) in expected.as_object().context("no object")? {
        assert_eq!(json!(merged.rows(name)?), *rows, "@{name}");
    }
    assert!(merged.stderr.contains("trunc() dropped rows of `@top`"));
    assert_eq!(merge("folded")?.lines(), ["work;leaf;syscall 7"]);
    let tables = merge("text")?.lines();
    for line in ["work 7 926.3KiB", "7 900000 135.5us 312386"] {
        assert!(tables.contains(&line.into()), "{line}: {tables:#?}");
    }
    Ok(())
}

fn histograms_add_up() -> Result<()> {
    let merged = merge("json")?;
    // The lowest value of each bucket, and its count.
    let expected = json!({
        "powers": [[4, 1], [1024, 2], [2048, 2], [32_768, 1], [524_288, 1]],
        "linear": [[0, 1], [1000, 2], [2000, 1], [3000, 1], [4000, 2]],
        "loglinear": [[-9, 1], [1000, 2], [2000, 1], [3000, 1], [40_000, 1], [100_000, 1]],
        "fine_ns": [[7, 1], [1496, 2], [2496, 1], [2992, 1], [39_936, 1], [897_024, 1]],
    });
    for (name, expected) in expected.as_object().context("no object")? {
        let histogram = &merged.rows(name)?[0]["value"];
        let buckets = histogram["buckets"].as_array().context("no buckets")?;
        let pair = |bucket: &Value| json!([bucket["lo"], bucket["count"]]);
        let buckets: Value = buckets.iter().map(pair).collect();
        assert_eq!((&histogram["count"], &buckets), (&json!(7), expected));
    }
    let fine = &merged.rows("fine_ns")?[0]["value"];
    let figures = ["sum", "min", "mean", "p50", "p99", "max"].map(|name| &fine[name]);
    assert_eq!(figures, [948_507, 7, 135_501, 2511, 900_000, 900_000]);
    Ok(())
}

fn records_are_all_there() -> Result<()> {
    let fields = merge("json")?.fields()?;
    let brief = |each: &Value| match each.get("wait_ns") {
        Some(wait) => json!([each["host"], each["comm"], wait, each["bytes"]]),
        None => json!([each["host"], each["arg0"], each["text"]]),
    };
    let expected = json!([
        ["alpha", "work", 1500, 3000],
        ["alpha", 1500, "saw 1500"],
        ["alpha", "work", 2500, 5000],
        ["alpha", "work", 40_000, 80_000],
        ["beta", "work", 1500, 3000],
        ["beta", 1500, "saw 1500"],
        ["beta", "work", 7, 14],
        ["beta", "work", 900_000, 1_800_000],
        ["beta", "work", 3000, 6000],
    ]);
    assert_eq!(fields.iter().map(brief).collect::<Value>(), expected);
    let lines = merge("text")?.lines();
    let expected = [
        "HOST COMM WAIT BYTES",
        "alpha work 1.500us 3000",
        "HOST ARG0 TEXT",
    ];
    assert_eq!(lines[..3], expected);
    Ok(())
}
