//! The right answer of a case, and how a run differs from it.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::Spelling;
use super::template::{contains, matches};
use crate::output::{Output, squeeze};

const GREETINGS: [&str; 3] = [
    "tracer: tracing ",
    "tracer: script '",
    "tracer: description '",
];

#[derive(Deserialize, Default)]
#[serde(default)]
pub struct Expected {
    status: i32,
    stdout: Option<Text>,
    lines: Option<Vec<String>>,
    unordered: Option<Vec<String>>,
    counts: Option<BTreeMap<String, usize>>,
    stdout_has: Vec<String>,
    stdout_lacks: Vec<String>,
    stderr: Option<String>,
    stderr_has: Vec<String>,
    stderr_lacks: Vec<String>,
}

/// A string, or a list of lines, which keeps the spaces at their ends in sight.
#[derive(Deserialize)]
#[serde(from = "Spelling")]
struct Text(String);

impl From<Spelling> for Text {
    fn from(spelling: Spelling) -> Self {
        Self(match spelling {
            Spelling::One(text) => text,
            Spelling::List(lines) => lines.into_iter().map(|line| line + "\n").collect(),
        })
    }
}

impl Expected {
    /// The keys of a case that belong to its answer.
    pub const KEYS: &[&str] = &[
        "status",
        "stdout",
        "lines",
        "unordered",
        "counts",
        "stdout_has",
        "stdout_lacks",
        "stderr",
        "stderr_has",
        "stderr_lacks",
    ];

    /// Losses go to stderr. Unless the case says what is there, a `quiet` run must print nothing
    /// on it, and in any other tracer may say only that it has begun.
    pub fn check(&self, output: &Output, quiet: bool) -> Result<()> {
        let mut faults = Vec::new();
        if output.status != self.status {
            faults.push(format!("the status should be {}", self.status));
        }
        faults.extend(self.stdout_faults(output));
        let unspecified = self.stderr_has.is_empty() && self.stderr_lacks.is_empty();
        if let Some(text) = (self.stderr.as_deref()).or((quiet && unspecified).then_some("")) {
            faults.extend(exact("stderr", text, &output.stderr));
        } else if unspecified {
            let is_greeting = |line: &str| GREETINGS.iter().any(|it| contains(it, line));
            let ours = output
                .stderr
                .lines()
                .filter(|it| it.starts_with("tracer: "));
            let unexpected = ours.filter(|line| !is_greeting(line));
            faults.extend(unexpected.map(|line| format!("stderr should not have {line:?}")));
        }
        for (name, text, has, lacks) in [
            (
                "stdout",
                &output.stdout,
                &self.stdout_has,
                &self.stdout_lacks,
            ),
            (
                "stderr",
                &output.stderr,
                &self.stderr_has,
                &self.stderr_lacks,
            ),
        ] {
            let absent = has.iter().filter(|part| !contains(part, text));
            faults.extend(absent.map(|part| format!("{name} should have {part:?}")));
            let present = lacks.iter().filter(|part| contains(part, text));
            faults.extend(present.map(|part| format!("{name} should not have {part:?}")));
        }
        ensure!(faults.is_empty(), "{}\n{output}", faults.join("\n"));
        Ok(())
    }

    fn stdout_faults(&self, output: &Output) -> Vec<String> {
        let mut faults = Vec::new();
        if let Some(text) = &self.stdout {
            faults.extend(exact("stdout", &text.0, &output.stdout));
        }
        if let Some(lines) = &self.lines {
            let wanted: Vec<_> = lines.iter().map(|line| squeeze(line)).collect();
            faults.extend(exact(
                "stdout",
                &wanted.join("\n"),
                &output.lines().join("\n"),
            ));
        }
        if self.unordered.is_some() || self.counts.is_some() {
            let once = self.unordered.iter().flatten().map(|line| (line, &1));
            let mut wanted = BTreeMap::new();
            for (line, count) in once.chain(self.counts.iter().flatten()) {
                *wanted.entry(squeeze(line)).or_default() += count;
            }
            faults.extend(tally(&wanted, output.lines()));
        }
        faults
    }
}

/// The first line that differs.
fn exact(name: &str, wanted: &str, found: &str) -> Option<String> {
    let show = |line: Option<&str>| line.map_or("the end".to_owned(), |line| format!("{line:?}"));
    let (mut wanted, mut found) = (wanted.split_inclusive('\n'), found.split_inclusive('\n'));
    let mut number = 0;
    loop {
        number += 1;
        match (wanted.next(), found.next()) {
            (None, None) => return None,
            (Some(wanted), Some(found)) if matches(wanted, found) => {}
            (wanted, found) => {
                let (wanted, found) = (show(wanted), show(found));
                return Some(format!(
                    "{name}, line {number}:\n  wanted {wanted}\n  found  {found}"
                ));
            }
        }
    }
}

/// The lines that occur too often or too seldom.
fn tally(wanted: &BTreeMap<String, usize>, lines: Vec<String>) -> Vec<String> {
    let mut found: BTreeMap<_, _> = wanted.keys().map(|line| (line.clone(), 0)).collect();
    for line in lines {
        let pattern = wanted.get_key_value(&line).map(|(same, _)| same);
        let pattern = pattern.or_else(|| wanted.keys().find(|pattern| matches(pattern, &line)));
        *found.entry(pattern.cloned().unwrap_or(line)).or_default() += 1;
    }
    let fault = |(line, count): (String, usize)| {
        let wanted = wanted.get(&line).copied().unwrap_or(0);
        (count != wanted).then(|| format!("wanted {wanted}, found {count}: {line:?}"))
    };
    found.into_iter().filter_map(fault).take(20).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn accepts(answer: &str, stdout: &str, stderr: &str) -> bool {
        let printer = crate::shell(r#"printf %s "$1"; printf %s "$2" >&2"#);
        let output = printer.args(["printer", stdout, stderr]).run().unwrap();
        let expected: Expected = toml::from_str(answer).unwrap();
        expected.check(&output, true).is_ok()
    }

    #[test]
    fn exact_text_includes_spaces_and_the_last_newline() {
        assert!(accepts(r#"stdout = "a \n""#, "a \n", ""));
        assert!(!accepts(r#"stdout = "a \n""#, "a\n", ""));
        assert!(!accepts(r#"stdout = "a\n""#, "a\n\n", ""));
    }

    #[test]
    fn lines_ignore_layout_but_not_order() {
        assert!(accepts(r#"lines = ["a 1", "b"]"#, "\n a   1\nb\n", ""));
        assert!(!accepts(r#"lines = ["a 1", "b"]"#, "b\na 1\n", ""));
        assert!(!accepts("lines = []", "b\n", ""));
    }

    #[test]
    fn counts_allow_no_other_line() {
        let answer = "counts = { a = 2 }\nunordered = ['b']";
        assert!(accepts(answer, "a\nb\na\n", ""));
        assert!(!accepts(answer, "a\nb\n", ""));
        assert!(!accepts(answer, "a\nb\na\nc\n", ""));
    }

    #[test]
    fn a_quiet_run_fails_on_a_message_it_does_not_expect() {
        assert!(!accepts("lines = ['a']", "a\n", "1 record lost\n"));
        assert!(accepts("stderr_has = ['lost']", "", "1 record lost\n"));
        assert!(!accepts("status = 1", "", ""));
    }
}
