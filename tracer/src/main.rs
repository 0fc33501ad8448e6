//! `tracer`: DTrace for Linux.

mod cli;
mod consume;
mod counters;
mod doctor;
mod export;
mod merge;
mod render;
mod session;
mod sys;
mod tools;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main(std::env::args_os().collect())
}
