//! `hdr()` against the true percentiles, and against HdrHistogram's own reader.

use anyhow::{Context, Result, ensure};
use tracer_tests::{Job, Output, Test, tracer};

const REFERENCE: &str = "/usr/share/java/hdrhistogram.jar";
const PROGRAM: &str = "syscall::getpgid:entry /pid == $target/ { @ = hdr(arg0); }";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("within_one_percent", within_one_percent),
        Test::new("the_reference_reads_the_log", the_reference_reads_the_log)
            .needs("java")
            .needs(REFERENCE),
    ]
}

/// In order, spread evenly over the magnitudes from 1 to 10 to this power.
fn values(count: u32, power: u32) -> Vec<u64> {
    let value = |n| 10f64.powf(f64::from(power * n) / f64::from(count - 1));
    (0..count).map(|n| value(n).round() as u64).collect()
}

fn trace(job: Job, values: &[u64]) -> Result<Output> {
    let job = job.args(["-qn", PROGRAM, "--", "emit"]);
    job.args(values.iter().map(u64::to_string)).succeed()
}

fn check(what: &str, given: Option<f64>, truth: u64) -> Result<()> {
    let error = given.context("no figure")? / truth as f64 - 1.0;
    ensure!(error.abs() <= 0.01, "{what} is {given:?}, not {truth}");
    Ok(())
}

/// Ranges of several widths put the percentiles at many magnitudes.
fn within_one_percent() -> Result<()> {
    for power in [1, 3, 6, 9, 12] {
        let values = values(2000, power);
        let output = trace(tracer(["--format", "json"]), &values)?.lossless()?;
        let figures = &output.rows("_")?[0]["value"];
        assert_eq!(figures["count"], values.len());
        assert_eq!(figures["min"], 1);
        assert_eq!(figures["max"], 10u64.pow(power));
        for (name, rank) in [("p50", 1000), ("p90", 1800), ("p99", 1980), ("p999", 1998)] {
            check(name, figures[name].as_f64(), values[rank - 1])?;
        }
    }
    Ok(())
}

fn the_reference_reads_the_log() -> Result<()> {
    let (folder, values) = (tempfile::tempdir()?, values(50_000, 12));
    let job = tracer(["--format", "hdr", "--interval", "2ms", "-o", "log"]);
    trace(job.current_dir(&folder), &values)?;
    let reader = Job::new("java").current_dir(&folder);
    let reader = reader.args(["-cp", REFERENCE, "org.HdrHistogram.HistogramLogProcessor"]);
    let report = reader
        .args(["-i", "log", "-outputValueUnitRatio", "1"])
        .succeed()?;

    // A row gives a value, its percentile, and how many values are no greater.
    let mut ranks = Vec::new();
    for line in report.lines() {
        let cells: Vec<_> = line.split(' ').collect();
        if let [value, _, rank, ..] = cells[..]
            && let (Ok(value), Ok(rank)) = (value.parse(), rank.parse::<usize>())
        {
            let truth = values.get(rank - 1).context("too many values")?;
            check(&line, Some(value), *truth)?;
            ranks.push(rank);
        }
    }
    ensure!(
        ranks.len() > 30 && ranks.last() == Some(&values.len()),
        "{report}"
    );
    Ok(())
}
