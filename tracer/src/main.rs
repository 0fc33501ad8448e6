//! `tracer`: DTrace for Linux.

mod cli;
mod consume;
mod counters;
mod render;
mod session;
mod sys;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::main(std::env::args_os().collect())
}
