//! Warnings for programs that compile, but that will not mean on Linux what they meant elsewhere.

use tracer_common::probe::{ProbeId, ProbeName};

use super::Checker;
use super::value::{Form, Value};
use crate::diagnostic::Diagnostic;
use crate::hir::{self, Scope, Span};
use crate::syntax::ast::{Argument, Clause, ExprKind};

const MOST_WARNINGS: usize = 20;

/// System calls whose first argument is a directory's descriptor, and whose second is a path.
const AT_CALLS: [&str; 17] = [
    "openat",
    "openat2",
    "newfstatat",
    "statx",
    "faccessat",
    "faccessat2",
    "readlinkat",
    "unlinkat",
    "mkdirat",
    "mknodat",
    "fchmodat",
    "fchownat",
    "renameat",
    "renameat2",
    "linkat",
    "utimensat",
    "execveat",
];

/// Where a clause says `copyinstr(arg0)`, and whether it also says `copyinstr(arg1)`.
#[derive(Default)]
pub struct StringReads {
    arg0: Option<Span>,
    arg1: bool,
}

impl Checker<'_> {
    pub(super) fn has_room_to_warn(&self) -> bool {
        self.warnings.len() < MOST_WARNINGS
    }

    pub(super) fn warn(&mut self, warning: Diagnostic) {
        if self.has_room_to_warn() {
            self.warnings.push(warning);
        }
    }

    pub(super) fn note_string_read(&mut self, function: &str, arguments: &[Argument], span: Span) {
        if let ("copyinstr", [first, ..]) = (function, arguments)
            && let ExprKind::Name(Scope::Global, name) = &first.value.kind
        {
            let reads = &mut self.clause.string_reads;
            reads.arg0 = reads.arg0.or((&**name == "arg0").then_some(span));
            reads.arg1 |= &**name == "arg1";
        }
    }

    fn entry_of(&mut self, call: &'static str) -> Option<ProbeId> {
        *self.entries.entry(call).or_insert_with(|| {
            let probes = self
                .env
                .find_probes(&ProbeName::new("syscall", "", call, "entry"));
            probes.ok()?.first().copied()
        })
    }

    fn enables(&mut self, clause: usize, call: &'static str) -> bool {
        self.entry_of(call)
            .is_some_and(|probe| self.probes.of(clause).binary_search(&probe).is_ok())
    }

    pub(super) fn warn_of_descriptor(&mut self) {
        if let StringReads {
            arg0: Some(span),
            arg1: false,
        } = self.clause.string_reads
            && let Some(call) = AT_CALLS
                .into_iter()
                .find(|call| self.enables(self.clause.number, call))
        {
            let message = format!("`arg0` of `{call}` is a directory's descriptor, not a path");
            self.warn(
                Diagnostic::warning(message, span).with_hint("the path is `copyinstr(arg1)`"),
            );
        }
    }

    /// A caller passes an `int` in the low half of a register, and need not fill the rest.
    pub(super) fn warn_of_narrow_argument(&mut self, left: &Value, right: &Value) {
        const AT_FDCWD: i64 = -100;
        if let Form::Computed(hir::Expr {
            kind: hir::ExprKind::Builtin { name, .. },
            ..
        }) = &left.form
            && name.starts_with("arg")
            && right.constant() == Some(AT_FDCWD)
            && !self.variables.inferring
        {
            let message = format!("`{name}` has 64 bits, of which a descriptor fills only 32");
            self.warn(
                Diagnostic::warning(message, left.span).with_hint(format!("write `(int){name}`")),
            );
        }
    }

    pub(super) fn warn_of_open(&mut self, clauses: &[&Clause]) {
        let open =
            clauses
                .iter()
                .flat_map(|clause| &clause.descriptions)
                .find(|(description, _)| {
                    description.provider == "syscall"
                        && matches!(&*description.function, "open" | "open64")
                        && description.name != "return"
                });
        if let Some(&(_, span)) = open
            && !(0..clauses.len()).any(|clause| self.enables(clause, "openat"))
        {
            self.warn(
                Diagnostic::warning(
                    "few Linux programs call `open`: the C library calls `openat`",
                    span,
                )
                .with_hint("add `syscall::openat:entry`, whose path is `copyinstr(arg1)`"),
            );
        }
    }
}
