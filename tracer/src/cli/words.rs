//! Repairs arguments that the kernel or the shell has split differently from what was meant.

use std::ffi::OsString;

const QUOTES: [char; 2] = ['\u{2018}', '\u{2019}'];

pub fn repair(words: Vec<OsString>) -> Vec<OsString> {
    let mut words = split_interpreter_line(words);
    let command = words.split_off(
        words
            .iter()
            .position(|word| word == "--")
            .unwrap_or(words.len()),
    );
    // The data model, on Solaris.
    words.retain(|word| word != "-32" && word != "-64");
    [rejoin_quoted(&words), command].concat()
}

/// For `#!/usr/bin/tracer -q -s`, Linux passes `-q -s` as one argument, and then the script.
fn split_interpreter_line(mut words: Vec<OsString>) -> Vec<OsString> {
    if let [_, line, _script, ..] = words.as_slice()
        && let Some(line) = line.to_str().filter(|line| line.starts_with('-'))
    {
        // This also drops the carriage return of a script saved with CRLF.
        let flags: Vec<OsString> = line.split_whitespace().map(OsString::from).collect();
        let last = line.split_whitespace().last().unwrap_or_default();
        if last.starts_with('-') && last.ends_with('s') {
            words.splice(1..2, flags);
        }
    }
    words
}

/// The shell takes typographic quotes for letters, so it splits a pasted program at its spaces.
/// Web pages are careless about which of the two opens and which closes.
fn rejoin_quoted(mut rest: &[OsString]) -> Vec<OsString> {
    let mut joined = Vec::new();
    while let Some(first) = rest.first() {
        let (word, length) = quoted(rest).unwrap_or_else(|| (first.clone(), 1));
        joined.push(word);
        rest = &rest[length..];
    }
    joined
}

/// The quoted text that `words` starts with, and how many words it takes up.
fn quoted(words: &[OsString]) -> Option<(OsString, usize)> {
    let mut text = words[0].to_str()?.strip_prefix(QUOTES)?.to_owned();
    let mut length = 1;
    loop {
        if let Some(text) = text.strip_suffix(QUOTES) {
            return Some((text.into(), length));
        }
        text.push(' ');
        text.push_str(words.get(length)?.to_str()?);
        length += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(given: &[&str], expected: &[&str]) {
        assert_eq!(repair(given.iter().map(OsString::from).collect()), expected);
    }

    #[test]
    fn a_pasted_program_is_one_word() {
        check(
            &["t", "-n", "‘a", "{", "b", "}‘", "-q"],
            &["t", "-n", "a { b }", "-q"],
        );
        check(&["t", "-n", "‘a’"], &["t", "-n", "a"]);
    }

    #[test]
    fn other_words_are_left_alone() {
        for words in [
            &["t", "-n", "‘a", "b"][..],
            &["t", "--", "echo", "‘a", "b’"],
            &["t", "-nBEGIN /x/ {}", "s"],
        ] {
            check(words, words);
        }
    }

    #[test]
    fn an_interpreter_line_is_split() {
        check(
            &["t", "-q -x strsize=9 -Zs\r", "a.d", "1 2"],
            &["t", "-q", "-x", "strsize=9", "-Zs", "a.d", "1 2"],
        );
    }
}
