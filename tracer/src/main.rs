//! `tracer`: DTrace for Linux.

mod cli;
mod consume;
mod counters;
mod render;
mod session;
mod sys;
mod tools;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main(std::env::args_os().collect())
}
