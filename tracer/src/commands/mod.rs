//! The command line: picks a subcommand by the first word, and turns errors into exit statuses.

mod counters;
mod diff;
mod doctor;
mod manual;
mod merge;
mod tool;
mod trace;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use tracer_common::usage::BadUsage;
use tracer_report::notice::{Notice, Topic};

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;
/// What a shell reports for a program that SIGPIPE ended.
const READER_GONE: u8 = 141;

struct Subcommand {
    name: &'static str,
    summary: &'static str,
    /// Takes the words from the subcommand's name on, and returns the exit status. A
    /// [`clap::Error`] is shown as clap would show it.
    run: fn(Vec<OsString>) -> Result<u8>,
}

const SUBCOMMANDS: &[Subcommand] = &[
    Subcommand {
        name: "tools",
        summary: "List the bundled tools",
        run: tool::list,
    },
    Subcommand {
        name: "stat",
        summary: "Count hardware and software events",
        run: counters::stat,
    },
    Subcommand {
        name: "pcie",
        summary: "Show PCIe root ports and their traffic",
        run: counters::pcie,
    },
    Subcommand {
        name: "merge",
        summary: "Combine JSON results from many hosts or ranks",
        run: merge::main,
    },
    Subcommand {
        name: "diff",
        summary: "Compare JSON results from before and after a change",
        run: diff::main,
    },
    Subcommand {
        name: "doctor",
        summary: "Say which providers work here, and how to get the rest",
        run: doctor::main,
    },
    Subcommand {
        name: "manual",
        summary: "Print the man page, or a shell's completions",
        run: manual::main,
    },
    Subcommand {
        name: "help",
        summary: "Print this help, or a tool's",
        run: help,
    },
];

pub fn main(words: Vec<OsString>) -> ExitCode {
    ExitCode::from(dispatch(words).unwrap_or_else(report))
}

fn dispatch(mut words: Vec<OsString>) -> Result<u8> {
    let first = words.get(1).and_then(|word| word.to_str()).unwrap_or("");
    if let Some(subcommand) = SUBCOMMANDS.iter().find(|it| it.name == first) {
        (subcommand.run)(words.split_off(1))
    } else if let Some(source) = tracer_tools::source(first) {
        tool::main(source, words.split_off(1))
    } else {
        trace::main(words)
    }
}

/// `help NAME` is `NAME --help`.
fn help(mut words: Vec<OsString>) -> Result<u8> {
    let topic = words.split_off(1).into_iter().find(|word| word != "help");
    words.extend(topic.into_iter().chain(["--help".into()]));
    dispatch(words)
}

/// What to say of a first word that names nothing.
fn unknown_word(word: &str) -> String {
    let names = tracer_tools::names().chain(SUBCOMMANDS.iter().map(|it| it.name));
    let typed: String = word.trim_end_matches(".d").chars().take(64).collect();
    let likeness = |name| strsim::normalized_damerau_levenshtein(&typed, name);
    let nearest = names.max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    let advice = match nearest.filter(|name| likeness(name) >= 0.6) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "`tracer tools` lists them. A program follows -n, and a file -s".into(),
    };
    format!("`{}` is not a tool; {advice}", word.escape_debug())
}

fn report(error: anyhow::Error) -> u8 {
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        return match usage.print() {
            Err(cause) if !usage.use_stderr() => {
                report(anyhow!(cause).context("cannot print the help"))
            }
            _ => usage.exit_code() as u8,
        };
    }
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return READER_GONE;
    }
    // Any step can be the one that finds no descriptor left.
    let advice = match cause.map(|it| (it.raw_os_error(), it.kind())) {
        Some((Some(libc::EMFILE), _)) => "; raise the limit with `ulimit -n`",
        Some((_, io::ErrorKind::FileTooLarge)) => "; see `ulimit -f`",
        _ => "",
    };
    Notice::new(Topic::Fault, format!("{error:#}{advice}")).print();
    match error.is::<BadUsage>() {
        true => BAD_USAGE,
        false => FAILURE,
    }
}
