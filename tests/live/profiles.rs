//! The profiler and its formats, on a program that computes for one second in one function.

use anyhow::{Context, Result, ensure};
use tracer_tests::{Output, Test, shell, tracer};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new(
            "samples_are_in_the_computing_function",
            in_the_computing_function,
        ),
        Test::new("by_function", || {
            shows(["--format", "flat"], "requests crunch", 90.0)
        }),
        Test::new("by_call", || {
            shows(["--format", "graph"], "calls crunch", 90.0)
        }),
        Test::new("by_library", || {
            shows(["--format", "libraries"], "requests", 90.0)
        }),
        Test::new("by_thread", || shows(["--by", "thread"], "requests", 100.0)),
        Test::new("by_line", || shows(["--by", "line"], "requests.c:21", 80.0)),
        Test::new("few_samples_earn_a_warning", few_samples_earn_a_warning),
        Test::new("go_reads_the_pprof_file", go_reads_the_pprof_file).needs("go"),
    ]
}

fn profile(arguments: &[&str]) -> Result<Output> {
    let job = tracer(["profile"]).args(arguments);
    job.args(["--", "requests", "cpu"]).succeed()
}

fn in_the_computing_function() -> Result<()> {
    let output = profile(&["--format", "folded"])?;
    let (mut named, mut all) = (0, 0);
    for line in output.stdout.lines() {
        let (stack, weight) = line.rsplit_once(' ').context("no weight")?;
        let samples: u32 = weight.parse()?;
        all += samples;
        if stack.starts_with("requests;") && stack.contains(";main;serve_request;crunch") {
            named += samples;
        }
    }
    ensure!((800..1500).contains(&all), "{all} samples in 1 s at 997 Hz");
    ensure!(named * 10 >= all * 9, "{named} of {all}\n{output}");
    let caption = format!("{all} samples, one for each 1.003ms on a CPU");
    ensure!(output.stderr.contains(&caption), "{output}");
    ensure!(
        output.stderr.contains("`requests` and its descendants"),
        "{output}"
    );
    Ok(())
}

/// The first line with `text` must begin with a share of at least so many percent.
fn shows(arguments: [&str; 2], text: &str, least: f64) -> Result<()> {
    let output = profile(&arguments)?;
    let mut lines = output
        .lines()
        .into_iter()
        .filter(|line| line.contains(text));
    let share = lines.find_map(|line| line.split_once('%')?.0.parse::<f64>().ok());
    ensure!(share >= Some(least), "{text} is not at {least}%\n{output}");
    Ok(())
}

fn few_samples_earn_a_warning() -> Result<()> {
    let output = profile(&["--frequency", "49"])?;
    ensure!(
        output.stdout.contains("Warning: too few samples"),
        "{output}"
    );
    Ok(())
}

fn go_reads_the_pprof_file() -> Result<()> {
    let script = r#"
        file=$(mktemp); trap 'rm "$file"' EXIT
        tracer profile --format pprof -o "$file" -- requests cpu
        go tool pprof -top "$file"
    "#;
    let output = shell(script).succeed()?;
    let ours = output.stderr.lines().find_map(|line| {
        let (samples, _) = line.strip_prefix("tracer: ")?.split_once(" samples,")?;
        Some(samples)
    });
    let total = format!("of {} total", ours.context("no caption")?);
    ensure!(output.stdout.contains(&total), "not {total}\n{output}");
    let lines = output.lines();
    let first = lines
        .iter()
        .skip_while(|line| !line.starts_with("flat "))
        .nth(1);
    ensure!(
        first.is_some_and(|line| line.ends_with(" crunch")),
        "{output}"
    );
    Ok(())
}
