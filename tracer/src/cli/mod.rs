//! The parts of the command line that several commands share.

pub mod filter;
pub mod output_args;
pub mod run_args;
pub mod sources;
pub mod tool;
pub mod words;
