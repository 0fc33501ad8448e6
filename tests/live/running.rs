//! The command that tracer starts, exact intervals, and the ways to write a command line.

use std::fs;

use anyhow::{Context, Result, ensure};
use tracer_tests::{On, Test, shell, tracer};

const NOTHING: &str = "BEGIN { x = 0; }";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("the_command_starts_clean", the_command_starts_clean),
        Test::new("the_command_runs_as_a_user", the_command_runs_as_a_user),
        Test::new("the_command_ends_with_us", the_command_ends_with_us),
        Test::new("a_killed_command", a_killed_command),
        Test::new("json_has_stdout_to_itself", json_has_stdout_to_itself),
        Test::new("refused_before_the_command", refused_before_the_command),
        Test::new("intervals_sum_to_the_total", intervals_sum_to_the_total).on(On::Both),
        Test::new("a_burst_of_records", a_burst_of_records),
        Test::new("losses_can_fail_the_run", losses_can_fail_the_run),
        Test::new("repeated_faults_are_summed", repeated_faults_are_summed),
        Test::new("as_an_interpreter", as_an_interpreter),
        Test::new("under_the_name_dtrace", under_the_name_dtrace),
        Test::new("through_the_preprocessor", through_the_preprocessor),
        Test::new("output_named_by_rank", output_named_by_rank),
    ]
}

/// Runs a script in a folder of its own, and returns the lines that it prints.
fn in_folder(script: &str) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    Ok(shell(script).current_dir(&folder).succeed()?.lines())
}

fn the_command_starts_clean() -> Result<()> {
    let look =
        "sh -c 'ls /proc/self/fd; ulimit -n; exec grep -E \"^Sig[BI]|^Cpus\" /proc/self/status'";
    let traced = format!("ulimit -Sn 500; tracer -qn 'tick-1s {{ x = 0; }}' -- {look}");
    assert_eq!(
        in_folder(&traced)?,
        in_folder(&format!("ulimit -Sn 500; {look}"))?
    );
    Ok(())
}

fn the_command_runs_as_a_user() -> Result<()> {
    let job = tracer(["-qn", NOTHING, "--user", "nobody", "--", "id"]);
    assert_eq!(job.succeed()?.lines(), in_folder("id nobody")?);
    Ok(())
}

fn the_command_ends_with_us() -> Result<()> {
    let script = r#"
        pid=$(tracer -qn 'END { trace($target); }' --duration 50ms -- sleep 100)
        test -e "/proc/$pid" || echo gone
    "#;
    assert_eq!(in_folder(script)?, ["gone"]);
    Ok(())
}

fn a_killed_command() -> Result<()> {
    let job = tracer(["-qn", NOTHING, "--", "sh", "-c", "kill -KILL $$"]);
    assert_eq!(job.run()?.status, 137);
    Ok(())
}

fn json_has_stdout_to_itself() -> Result<()> {
    let output = tracer(["--format", "json", "-qn", NOTHING, "--", "echo", "noise"]).succeed()?;
    output.summary()?;
    assert_eq!(output.stderr, "noise\n");
    Ok(())
}

fn refused_before_the_command() -> Result<()> {
    let folder = tempfile::tempdir()?;
    fs::write(
        folder.path().join("latin.d"),
        b"BEGIN {\ntrace(\"\xe9\"); }",
    )?;
    for (args, status, message) in [
        (&["-s", "latin.d"][..], 1, "not UTF-8 text (see line 2)"),
        (&["-s", "/dev/zero"], 1, "1 MiB"),
        (&["-n", "BEGIN { oops }"], 1, "oops"),
        (&["-n", NOTHING, "--user", "no-one"], 2, "no user `no-one`"),
        (&["-n", NOTHING, "-o", "a%z"], 2, "%h (host)"),
        (&["-n", NOTHING, "-b", "much"], 2, "bufsize"),
    ] {
        let job = tracer(args).args(["--", "touch", "ran"]);
        let output = job.current_dir(&folder).run()?;
        ensure!(
            output.status == status && output.stderr.contains(message),
            "{output}"
        );
        ensure!(!folder.path().join("ran").exists(), "{output}");
    }
    Ok(())
}

/// One aggregation of each kind of storage.
fn intervals_sum_to_the_total() -> Result<()> {
    let program =
        "syscall::getpgid:entry /pid == $target/ { @all = count(); @keyed[arg0 % 500] = count(); }";
    let job = tracer(["--format", "json", "--interval", "5ms", "-qn", program]);
    let output = job
        .args(["--", "calls", "4", "100000"])
        .succeed()?
        .lossless()?;
    ensure!(output.rows("all")?.len() > 1, "there was one interval");
    for name in ["all", "keyed"] {
        let counts = output
            .rows(name)?
            .into_iter()
            .map(|row| row["value"].as_u64());
        assert_eq!(
            counts
                .sum::<Option<u64>>()
                .context("a count is no number")?,
            400_000
        );
    }
    Ok(())
}

/// The default ring holds them all, however slow the reader.
fn a_burst_of_records() -> Result<()> {
    let script = r#"
        tracer -qn 'syscall::getpgid:entry /pid == $target/ { printf("%d\n", arg0); }' -o out -- calls 1 200000
        grep . out | cmp - <(seq 0 199999) && echo whole
    "#;
    assert_eq!(in_folder(script)?, ["whole"]);
    Ok(())
}

fn losses_can_fail_the_run() -> Result<()> {
    let program = "syscall::getpgid:entry /pid == $target/ { @[arg0] = count(); }";
    for (keys, status) in [("aggkeys=10", 3), ("aggkeys=1000", 0)] {
        let job = tracer(["--fail-on-loss", "-x", keys, "-qn", program]);
        let output = job.args(["--", "calls", "1", "100"]).run()?;
        let advised = output.stderr.contains("-x aggkeys");
        ensure!(
            output.status == status && advised == (status == 3),
            "{output}"
        );
    }
    Ok(())
}

fn repeated_faults_are_summed() -> Result<()> {
    let program = "syscall::getpgid:entry /pid == $target/ { x = *(int *)arg0; }";
    let output = tracer(["-qn", program, "--", "calls", "1", "100000"]).succeed()?;
    let summed = output.stderr.contains("100000 errors in dt_clause_0");
    let shown = output.stderr.contains("x = *(int *)arg0");
    ensure!(
        summed && shown && output.stderr.lines().count() < 20,
        "{output}"
    );
    Ok(())
}

fn as_an_interpreter() -> Result<()> {
    let script = r#"
        printf '#!%s -q -s\nBEGIN { trace($1 * 2); exit(0); }\n' "$(command -v tracer)" >double.d
        chmod +x double.d
        ./double.d -21
    "#;
    assert_eq!(in_folder(script)?, ["-42"]);
    Ok(())
}

fn under_the_name_dtrace() -> Result<()> {
    let script = "(exec -a /usr/sbin/dtrace tracer -64 -n 'BEGIN { exit(0); }') 2>&1 >/dev/null";
    assert_eq!(
        in_folder(script)?,
        ["dtrace: description 'BEGIN ' matched 1 probe"]
    );
    Ok(())
}

fn through_the_preprocessor() -> Result<()> {
    let script = r#"
        mkdir scripts far lib
        echo '#define NEAR 1' >scripts/near.h
        echo '#define FAR 20' >far/far.h
        echo 'inline int library = 4000;' >lib/library.d
        printf '%s\n' '#!/usr/sbin/dtrace -Cs' '#include "near.h"' '#include <far.h>' '#pragma D option quiet' \
            'BEGIN { trace(NEAR + FAR + GIVEN + library); exit(0); }' >scripts/sum.d
        tracer -Cs scripts/sum.d -I far -DGIVEN=300 -L lib
    "#;
    assert_eq!(in_folder(script)?, ["4321"]);
    Ok(())
}

/// The second run replaces the first's file, as the format is not text.
fn output_named_by_rank() -> Result<()> {
    let script = r#"
        for run in 1 2; do
            SLURM_PROCID=7 tracer --format json -o '%h-%r%%' -qn 'BEGIN { exit(0); }'
        done
        grep -c '"summary"' "$(uname -n)-7%"
    "#;
    assert_eq!(in_folder(script)?, ["1"]);
    Ok(())
}
