//! What the command line tells the compiler.

use std::collections::BTreeMap;

use tracer_common::options::Options;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub options: Options,
    /// `$0`, `$1` and so on.
    pub arguments: Vec<String>,
    /// `$target`, `$pid` and the like, named without the `$`.
    pub macros: BTreeMap<String, Macro>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Macro {
    Int(i64),
    /// Always a string, whatever it looks like.
    Text(String),
}
