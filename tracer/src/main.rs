//! `tracer`: DTrace for Linux.
//!
//! Each folder uses only those listed after it: `commands`, `tools`, `cli`, `engine`.

#![forbid(unsafe_code)]

mod cli;
mod commands;
mod engine;

use std::process::ExitCode;

fn main() -> ExitCode {
    tracer_sys::process::survive_file_size_limit();
    tracer_process::frames::serve_if_asked();
    commands::main(std::env::args_os().collect())
}
