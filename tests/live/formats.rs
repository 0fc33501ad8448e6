//! Formats that report in intervals hold every event once.

use anyhow::{Context, Result, ensure};
use tracer_tests::{Output, Test, tracer};

const CALLS: i64 = 1_000_000;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("csv_intervals_add_up", csv_intervals_add_up),
        Test::new("heat_map_cells_add_up", heat_map_cells_add_up),
    ]
}

fn run(format: &str, aggregate: &str) -> Result<Output> {
    let program = format!("syscall::getpgid:entry /pid == $target/ {{ @ = {aggregate}; }}");
    let options = ["--fail-on-loss", "--interval", "20ms", "--format", format];
    let command = ["--", "calls", "2", &(CALLS / 2).to_string()];
    tracer(options)
        .args(["-qn", &program])
        .args(command)
        .succeed()
}

fn add_up<'a>(counts: impl Iterator<Item = Option<&'a str>>) -> Result<()> {
    let counts = counts.map(|count| Ok(count.context("no count")?.parse()?));
    let counts: Vec<i64> = counts.collect::<Result<_>>()?;
    ensure!(
        counts.len() > 1 && counts.iter().sum::<i64>() == CALLS,
        "{counts:?}"
    );
    Ok(())
}

fn csv_intervals_add_up() -> Result<()> {
    let output = run("csv", "count()")?;
    add_up(
        output
            .stdout
            .lines()
            .skip(1)
            .map(|line| line.split(',').nth(1)),
    )
}

fn heat_map_cells_add_up() -> Result<()> {
    let output = run("svg", "hdr(timestamp % 100000)")?;
    add_up(
        output
            .stdout
            .split("<title>")
            .skip(1)
            .map(|cell| cell.split(' ').next()),
    )
}
