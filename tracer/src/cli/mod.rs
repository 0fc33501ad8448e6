//! The parts of the command line that several commands share.

pub mod filter;
pub mod output_args;
pub mod output_name;
pub mod quantity;
pub mod run_args;
pub mod sources;
pub mod words;
