//! D text to a typed program, with diagnostics. This crate does no I/O and knows nothing of eBPF:
//! probes, built-ins and kernel types arrive through [`env::Environment`].

mod config;
mod diagnostic;
pub mod env;
pub mod hir;
mod source;

pub use config::{Config, Macro};
pub use diagnostic::{Diagnostic, Severity};
pub use source::{Source, SourceKind, Sources, Style};

#[derive(Clone, Debug)]
pub struct Compiled {
    pub program: hir::Program,
    /// For each source, how many pairs of a clause and a probe it enables.
    pub matches: Vec<usize>,
    pub warnings: Vec<Diagnostic>,
}

/// Parses and checks a program. Deeply nested programs need up to 64 MB of stack.
pub fn compile(
    _sources: &Sources,
    _config: &Config,
    _env: &mut dyn env::Environment,
) -> Result<Compiled, Diagnostic> {
    Err(Diagnostic::error(
        "this build has no parser",
        hir::Span::default(),
    ))
}
