//! `tracer diff` on real runs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracer_tests::{Output, Test, shell, tracer};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("more_calls_are_found_and_fail", more_calls),
        Test::new("percentiles_are_compared", percentiles),
        Test::new("a_longer_run_is_compared_by_rate", longer_run),
        Test::new("a_tool_of_0_1_0_matches_todays", released_tool),
    ]
}

fn diff(folder: impl AsRef<Path>, words: &str) -> Result<Output> {
    let job = tracer(["diff", "--format", "json"]).args(words.split(' '));
    job.current_dir(folder).run()
}

/// Its figure before and after, and its verdict.
fn change(output: &Output, name: &str, keys: Value, figure: &str) -> Result<Value> {
    let is_wanted = |it: &Value| it["name"] == name && it["keys"] == keys && it["figure"] == figure;
    let found = output.objects("change")?.into_iter().find(is_wanted);
    let found = found.with_context(|| format!("no {figure} of @{name}{keys}\n{output}"))?;
    Ok(json!([found["before"], found["after"], found["verdict"]]))
}

/// Each run has another pid.
fn more_calls() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let make = r#"
        run() { tracer --format json -qn 'syscall::getpgid:entry /pid == $target/ {
            @calls[pid, comm: execname] = count(); }' -- calls 1 $1; }
        for n in 1 2 3; do run 1000 >>before; run 1000 >>same; run 1300 >after$n; done"#;
    shell(make).current_dir(&folder).succeed()?;
    for (files, status, expected) in [
        ("before same", 0, json!([1000, 1000, "within_spread"])),
        (
            "--before before --after after1 after2 after3",
            4,
            json!([1000, 1300, "changed"]),
        ),
        ("after1 after2", 0, json!([1300, 1300, "unmeasured"])),
    ] {
        let output = diff(&folder, &format!("--fail-above calls=10% {files}"))?;
        ensure!(output.status == status, "{output}");
        assert_eq!(
            change(&output, "calls", json!(["calls"]), "count")?,
            expected
        );
    }
    for (words, status, cause) in [
        ("--fail-above p99=10% before same", 2, "no result has `p99`"),
        ("before", 2, "BEFORE"),
        ("before missing", 1, "cannot compare missing"),
    ] {
        let output = diff(&folder, words)?;
        ensure!(
            output.status == status && output.stderr.contains(cause),
            "{output}"
        );
    }
    Ok(())
}

/// The values are 0 to 99, and then 0 to 199.
fn percentiles() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let make = r#"for n in 100 200; do tracer --format json -o $n -qn '
        syscall::getpgid:entry /pid == $target/ { @values = hdr(arg0); }' -- calls 1 $n; done"#;
    shell(make).current_dir(&folder).succeed()?;
    let output = diff(&folder, "--fail-above p99=10% 100 200")?;
    assert_eq!(
        change(&output, "values", json!([]), "p99")?,
        json!([98, 197, "unmeasured"])
    );
    assert_eq!(output.status, 4);
    Ok(())
}

fn longer_run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let make = r#"for time in 100ms 2s; do
        tracer --format json -o $time --duration $time -qn 'BEGIN { @runs = count(); }'; done"#;
    shell(make).current_dir(&folder).succeed()?;
    let output = diff(&folder, "100ms 2s")?.success()?;
    assert_eq!(output.objects("change")?[0]["per_second"], true);
    Ok(())
}

/// The stored file is of `syscount -- calls 1 100`.
fn released_tool() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let make = r#"cp "$STORED" old
        tracer syscount --format json -o new -- calls 1 130
        tracer syscount --format json -o other --by process -- calls 1 1"#;
    let stored = concat!(env!("CARGO_MANIFEST_DIR"), "/released/0.1.0/syscount.json");
    shell(make)
        .env("STORED", stored)
        .current_dir(&folder)
        .succeed()?;
    let found = change(
        &diff(&folder, "old new")?,
        "calls",
        json!(["getpgid"]),
        "count",
    )?;
    assert_eq!(found, json!([100, 130, "unmeasured"]));

    let merge = |files| {
        tracer(["merge", "--format", "json"])
            .args(files)
            .current_dir(&folder)
            .run()
    };
    let rows = merge(["old", "new"])?.success()?.rows("calls")?;
    assert_eq!(rows[0], json!({"keys": ["getpgid"], "value": 230}));
    for files in [["old", "other"], ["new", "other"]] {
        let output = merge(files)?;
        ensure!(
            output.status == 1 && output.stderr.contains("other options"),
            "{output}"
        );
    }
    Ok(())
}
