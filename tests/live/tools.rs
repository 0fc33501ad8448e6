//! The process tools' figures in JSON, and names that must stay text in every format.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tracer_tests::{Output, Test, tracer};

/// Short enough to be a process's whole name.
const HOSTILE: &[u8] = b"=\"<b>,\n\x1b[2J\xff";
const AS_TEXT: &str = r#"="<b>,\n\x1b[2J\xff"#;
const AS_JSON: &str = "=\"<b>,\n\x1b[2J\u{fffd}ff";
const AS_CSV: &str = "\"'=\"\"<b>,\n\\x1b[2J\\xff\"";

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("rwtop_intervals_add_up", rwtop_intervals_add_up),
        Test::new("syscount_times_a_sleep", syscount_times_a_sleep),
        Test::new("syscount_views_agree", syscount_views_agree),
    ];
    let views: [&[&str]; 6] = [
        &["opensnoop"],
        &["execsnoop"],
        &["rwsnoop"],
        &["rwtop"],
        &["rwtop", "--by", "file"],
        &["syscount", "--by", "process"],
    ];
    for view in views {
        let name = format!("names_stay_text::{}", view.join("_").replace('-', ""));
        tests.push(Test::new(name, move || names_stay_text(view)));
    }
    tests
}

fn json(tool: &[&str], command: &str) -> Result<Output> {
    let job = tracer(tool).args(["--format", "json", "--"]);
    job.args(command.split(' ')).succeed()?.lossless()
}

/// The sum of an aggregation's values, in the rows that have this key.
fn total(output: &Output, name: &str, key: Option<&str>) -> Result<u64> {
    let has_key = |row: &Value| key.is_none_or(|key| row["keys"][0] == key);
    let rows = output.rows(name)?.into_iter().filter(has_key);
    let sum: Option<u64> = rows.map(|row| row["value"].as_u64()).sum();
    sum.context("a value is no number")
}

fn rwtop_intervals_add_up() -> Result<()> {
    let output = json(
        &["rwtop", "--interval", "10ms"],
        "dd if=/dev/zero of=/dev/null bs=100 count=500000 status=none",
    )?;
    ensure!(output.rows("written")?.len() > 1, "there was one interval");
    assert_eq!(total(&output, "written", None)?, 50_000_000);
    Ok(())
}

fn syscount_times_a_sleep() -> Result<()> {
    let output = json(&["syscount"], "sleep 0.2")?;
    let slept = total(&output, "time", Some("clock_nanosleep"))?;
    let elapsed = output.summary()?["elapsed_ns"].as_u64().unwrap_or(0);
    ensure!((200_000_000..elapsed).contains(&slept), "{output}");
    Ok(())
}

fn syscount_views_agree() -> Result<()> {
    let by = |view| json(&["syscount", "--by", view], "emit 0 0 nowhere");
    let (calls, processes) = (by("call")?, by("process")?);
    let errors = total(&calls, "errors", None)?;
    assert_eq!(total(&calls, "calls", Some("getpgid"))?, 2);
    assert_eq!(
        total(&processes, "process_calls", None)?,
        total(&calls, "calls", None)?
    );
    assert_eq!(total(&processes, "process_errors", None)?, errors);
    assert_eq!(total(&by("error")?, "failures", None)?, errors);
    Ok(())
}

/// A program with a hostile name reads a file of the same name.
fn names_stay_text(view: &[&str]) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join(OsStr::from_bytes(HOSTILE));
    std::os::unix::fs::symlink("/usr/bin/cksum", &program)?;
    let inside = folder.path().join("in");
    fs::create_dir(&inside)?;
    fs::write(inside.join(OsStr::from_bytes(HOSTILE)), "data")?;
    let run = |format| -> Result<String> {
        let results = folder.path().join(format);
        let job = tracer(view).args(["--format", format, "-o"]).arg(&results);
        let job = job.arg("--").arg(&program).arg(OsStr::from_bytes(HOSTILE));
        job.current_dir(&inside).succeed()?;
        let text = String::from_utf8(fs::read(results)?)?;
        ensure!(!text.contains('\x1b'), "an escape in {format}: {text:?}");
        Ok(text)
    };

    let text = run("text")?;
    ensure!(text.contains(AS_TEXT) && !text.contains(",\n"), "{text}");

    let lines = run("json")?;
    let lines: Result<Vec<Value>, _> = lines.lines().map(serde_json::from_str).collect();
    let quoted = Value::from(AS_JSON).to_string();
    let lines = Value::from(lines?).to_string();
    ensure!(lines.contains(&quoted[1..]), "{lines}");

    // As a whole cell the name gains a `'`. At the end of a path it needs only its quoting.
    let csv = run("csv")?;
    let expected = if view.contains(&"file") {
        &AS_CSV[2..]
    } else {
        AS_CSV
    };
    ensure!(csv.contains(expected) && !csv.contains(",\"="), "{csv}");
    Ok(())
}
