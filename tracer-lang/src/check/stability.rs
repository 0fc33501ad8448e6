//! What a program may rely on: the versions and stability of names, for `-x version` and
//! `-x amin`, and the pragmas that state such things.

use tracer_common::options::{Stability, Version};
use tracer_common::probe::{Part, ProbeName};

use super::Checker;
use super::names::GLOBAL;
use crate::diagnostic::{Diagnostic, Result, bail, error};
use crate::hir::Scope;
use crate::hir::Span;
use crate::syntax::Parsed;
use crate::syntax::ast::{Expr, ExprKind, Item, Name, Pragma};

/// The built-in names that DTrace added after version 1.0 of D.
#[rustfmt::skip]
const ADDED: [(Version, &[&str]); 6] = [
    (Version(1, 1, 0), &["freopen", "index", "rindex", "strchr", "strrchr", "strstr", "strtok", "substr"]),
    (Version(1, 2, 0), &["func", "mod", "setopt", "sym", "uaddr", "ucaller", "ufunc", "umod", "usym", "ustackdepth"]),
    (Version(1, 3, 0), &["htonl", "htonll", "htons", "ntohl", "ntohll", "ntohs"]),
    (Version(1, 5, 0), &["inet_ntoa", "inet_ntoa6", "inet_ntop", "link_ntop"]),
    (Version(1, 6, 0), &["stddev"]),
    (Version(1, 6, 4), &["llquantize"]),
];

#[rustfmt::skip]
const EVOLVING: [&str; 16] = [
    "d_path", "getmajor", "getminor", "htonl", "htonll", "htons", "ntohl", "ntohll", "ntohs",
    "mutex_owned", "mutex_owner", "mutex_type_adaptive", "mutex_type_spin",
    "rw_iswriter", "rw_read_held", "rw_write_held",
];

/// The names of the kernel itself, here and on Solaris.
const KERNEL: [&str; 3] = ["vmlinux", "genunix", "unix"];

impl Checker<'_> {
    /// Requires that what an expression names is within `-x version` and `-x amin`.
    pub(super) fn require_reliable(&self, expr: &Expr) -> Result<()> {
        if self.options.version.is_none() && self.options.amin.is_none() || self.in_library() {
            return Ok(());
        }
        let span = expr.span;
        let (name, tag) = match &expr.subscripted().0.kind {
            ExprKind::Call(function, _) => (&function.name, "D_FUNC_UNDEF"),
            ExprKind::Name(Scope::Global, name) | ExprKind::Symbol(name) => (name, "D_IDENT_UNDEF"),
            _ => return Ok(()),
        };
        let is_builtin = matches!(expr.kind, ExprKind::Call(..)) || self.is_builtin_variable(name);
        if let Some(version) = self.options.version.filter(|_| is_builtin)
            && let Some((added, _)) = ADDED.iter().find(|it| it.1.contains(&&**name))
            && *added > version
        {
            let message = format!("`{name}` is not in version {version} of D; it came in {added}");
            let error = Diagnostic::error(message, span).with_tag(tag);
            return Err(error.with_hint("raise the option `version`, or leave it out"));
        }
        let stability = self.attributes.get(name).copied().or_else(|| {
            Stability::parse(match &**name {
                "curthread" => "Stable/Private/Common",
                _ if name.contains('`') => "Private/Private/Unknown",
                name if is_builtin && EVOLVING.contains(&name) => "Evolving/Evolving/Common",
                _ => "Stable/Stable/Common",
            })
        });
        match stability.zip(self.options.amin) {
            Some((own, least)) if !own.is_at_least(least) => Err(error!(
                D_ATTR_MIN,
                span, "`{name}` is {own}, which is below {least}"
            )
            .with_hint("lower the option `amin`, or leave it out")),
            _ => Ok(()),
        }
    }

    pub(super) fn apply_pragmas(&mut self, parsed: &Parsed) -> Result<()> {
        for (pragma, span) in &parsed.pragmas {
            match pragma {
                Pragma::Attributes(name, stability) => {
                    self.require_own(name, *span)?;
                    self.attributes.insert(name.clone(), *stability);
                }
                Pragma::Keys(..) => {}
                Pragma::Binding(name) => self.require_own(name, *span)?,
                Pragma::DependsOn(Part::Module, name) if KERNEL.contains(&&**name) => {}
                Pragma::DependsOn(Part::Module, name) => {
                    let description = ProbeName::new("", name, "", "");
                    if self.env.find_probes(&description).is_err() {
                        bail!(
                            D_PRAGMA_DEPEND,
                            *span,
                            "the program needs the module `{name}`, which has no probes here"
                        );
                    }
                }
                Pragma::DependsOn(_, name) => {
                    let defines =
                        |it: &Item| matches!(it, Item::Provider(it) if it.name.name == *name);
                    let description = ProbeName::new(name, "", "", "");
                    if !parsed.sources.iter().flatten().any(defines)
                        && self.env.find_probes(&description).is_err()
                    {
                        bail!(
                            D_PRAGMA_DEPEND,
                            *span,
                            "the program needs the provider `{name}`, which has no probes here"
                        );
                    }
                }
            }
        }
        Ok(())
    }

    /// Requires that the program itself defines the name that a pragma is about.
    fn require_own(&mut self, name: &Name, span: Span) -> Result<()> {
        let is_builtin = self.is_builtin_variable(name);
        if self.lookup_here(GLOBAL, name).is_some()
            || !is_builtin && self.variables.is_assigned(name)
        {
            return Ok(());
        }
        if is_builtin || self.is_function(name) || self.lookup(GLOBAL, name, span)?.is_some() {
            bail!(
                D_PRAGMA_SCOPE,
                span,
                "`{name}` is built in, and a pragma cannot change it"
            );
        }
        bail!(
            D_PRAGMA_UNUSED,
            span,
            "the program does not define `{name}`"
        )
    }
}
