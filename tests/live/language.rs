//! The examples in the language's reference, and programs that are large in each way.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tracer_tests::{On, Output, Test, tracer};

const REFERENCE: &str = include_str!("../../docs/language.md");
const CALL: &str = "syscall::getpgid:entry";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("the_reference_is_right", the_reference_is_right),
        Test::new("thousands_of_begin_clauses", thousands_of_begin_clauses),
        Test::new("exit_ends_a_long_begin", exit_ends_a_long_begin).on(On::Both),
        Test::new("many_tests_of_the_same_values", many_tests).on(On::Both),
        Test::new("too_much_is_refused_in_plain_words", too_much_is_refused),
    ]
}

fn run(program: &str, command: &[&str]) -> Result<Output> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, program)?;
    let job = tracer(["-qs"]).arg(file.path()).args(command);
    job.timeout(Duration::from_secs(120)).run()
}

fn repeated(times: usize, text: impl Fn(usize) -> String) -> String {
    (0..times).map(|n| text(n) + "\n").collect()
}

fn the_reference_is_right() -> Result<()> {
    let examples: Vec<_> = REFERENCE.split("```d\n").skip(1).collect();
    ensure!(!examples.is_empty(), "the reference has no examples");
    for example in examples {
        let (program, rest) = example.split_once("```\n```text\n").context(example)?;
        let shown = rest.lines().take_while(|&line| line != "```");
        let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let output = run(program, &[])?.success()?;
        let expected: Vec<_> = shown.map(words).collect();
        ensure!(output.lines() == expected, "{program}\n{output}");
    }
    Ok(())
}

fn thousands_of_begin_clauses() -> Result<()> {
    let first = r#"BEGIN { this->at = timestamp; this->p = (int *)alloca(4); this->n = 0; }"#;
    let middle = repeated(2000, |n| {
        format!("BEGIN /this->n == {n}/ {{ this->n++; @ = sum({n}); }}")
    });
    let last = r#"BEGIN { *this->p = this->n; printf("%d %d\n", *this->p, this->at == timestamp);
        exit(0); }"#;
    let output = run(&[first, &middle, last].concat(), &[])?.success()?;
    assert_eq!(output.lines(), ["2000 1", "1999000"]);
    Ok(())
}

fn exit_ends_a_long_begin() -> Result<()> {
    let clauses = repeated(200, |_| "BEGIN { n++; }".into());
    let program = format!("{clauses} BEGIN {{ exit(0); }} {clauses} END {{ trace(n); }}");
    assert_eq!(run(&program, &[])?.success()?.lines(), ["200"]);
    Ok(())
}

/// Each test tells the verifier something new about a value that later clauses test again.
fn many_tests() -> Result<()> {
    for clauses in [8, 16, 40, 300] {
        let program = repeated(clauses, |n| {
            let test = match n % 7 {
                5 => format!("pid > -{n}"),
                6 => format!("execname != \"name{n}\""),
                argument => format!("arg{argument} > {n}"),
            };
            format!("{CALL} /{test}/ {{ this->held++; }}")
        });
        let program = format!("{program} {CALL} /pid == $target/ {{ trace(this->held); }}");
        let command = ["--", "arguments", "text", "999", "999", "0", "999", "999"];
        let output = run(&program, &command)?.success()?;
        let held = (0..clauses).filter(|n| n % 7 != 2).count();
        assert_eq!(output.lines(), [held.to_string()]);
    }
    Ok(())
}

fn too_much_is_refused() -> Result<()> {
    let counts = |n| format!("{CALL} /pid == {n}/ {{ @[arg1] = count(); trace(arg2); }}");
    let maps = |n| format!("BEGIN {{ a{n}[1] = 1; }}");
    for (program, words) in [
        (repeated(1000, counts), "use fewer or shorter clauses"),
        (repeated(70, maps), "more aggregations and associative"),
    ] {
        let output = run(&program, &["--", "true"])?;
        ensure!(output.status == 1, "{output}");
        ensure!(output.stderr.contains(words), "{output}");
    }
    Ok(())
}
