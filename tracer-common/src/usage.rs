//! The error that tells a mistake on the command line from a failure.

use std::fmt;

/// The command line asks for something that does not exist or does not fit. If an error is one of
/// these, or has one as its context or under its context, tracer exits with 2.
#[derive(Debug)]
pub struct BadUsage(pub String);

impl fmt::Display for BadUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadUsage {}
