//! D text to a typed program, with diagnostics. This crate does no I/O and knows nothing of eBPF:
//! probes, built-ins and kernel types arrive through [`env::Environment`].

mod check;
mod config;
mod diagnostic;
pub mod env;
pub mod hir;
mod limits;
mod source;
mod syntax;
mod types;

pub use config::{Config, Macro};
pub use diagnostic::{Diagnostic, Severity};
pub use limits::SOURCE as SOURCE_LIMIT;
pub use source::{Source, SourceKind, Sources, Style};

use std::collections::BTreeSet;

use env::Environment;

#[derive(Clone, Debug)]
pub struct Compiled {
    pub program: hir::Program,
    /// For each source, how many pairs of a clause and a probe it enables.
    pub matches: Vec<usize>,
    pub warnings: Vec<Diagnostic>,
    /// Which of [`Config::macros`] it uses.
    pub used_macros: BTreeSet<String>,
}

/// Parses and checks a program. Deeply nested programs need up to 64 MB of stack.
pub fn compile(
    sources: &Sources,
    config: &Config,
    env: &mut dyn Environment,
) -> Result<Compiled, Diagnostic> {
    let mut context = syntax::Context::new(config, env, types::predefined_names());
    let parsed = syntax::parse(sources, &mut context);
    let (options, used_macros) = (context.options, context.used_macros);
    let show_tag = options.errtags;
    parsed
        .and_then(|parsed| check::check(&parsed, options, env))
        .map(|compiled| Compiled {
            used_macros,
            ..compiled
        })
        .map_err(|error| Diagnostic { show_tag, ..error })
}
