//! The command line: picks a subcommand by the first word, and turns errors into exit statuses.

pub mod output_name;
pub mod run_args;
mod sources;
mod trace;
mod words;

use std::ffi::OsString;
use std::io;
use std::process::ExitCode;

use anyhow::Result;

use crate::session::notice::notice;

const FAILURE: u8 = 1;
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
        name: "stat",
        summary: "Count hardware and software events",
        run: crate::counters::stat,
    },
    Subcommand {
        name: "pcie",
        summary: "Show PCIe root ports and their traffic",
        run: crate::counters::pcie,
    },
    Subcommand {
        name: "help",
        summary: "Print this help",
        run: trace::help,
    },
];

pub fn main(mut words: Vec<OsString>) -> ExitCode {
    let first = words.get(1).cloned().unwrap_or_default();
    let result = match SUBCOMMANDS
        .iter()
        .find(|subcommand| first == subcommand.name)
    {
        Some(subcommand) => (subcommand.run)(words.split_off(1)),
        None => trace::main(words),
    };
    ExitCode::from(result.unwrap_or_else(report))
}

fn report(error: anyhow::Error) -> u8 {
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        let _ = usage.print();
        return usage.exit_code() as u8;
    }
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    if cause.is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return READER_GONE;
    }
    // Any step can be the one that finds no descriptor left.
    let advice = match cause.and_then(io::Error::raw_os_error) {
        Some(libc::EMFILE) => "; raise the limit with `ulimit -n`",
        _ => "",
    };
    notice!("{error:#}{advice}");
    FAILURE
}
