//! The untyped tree to the typed one. Declarations are taken first, and then clauses in order.

mod action;
mod aggregate;
mod assign;
mod builtin;
mod clause;
mod convert;
mod declare;
mod expand;
mod expr;
mod fold;
mod histogram;
mod inline;
mod label;
mod layout;
mod loops;
mod names;
mod operator;
mod pitfalls;
mod place;
mod printf;
mod probe;
mod provider;
mod shape;
mod stability;
mod translator;
mod value;
mod variable;

use std::collections::HashMap;

use tracer_common::options::{Options, Stability};

use crate::diagnostic::{Diagnostic, Result};
use crate::env::Environment;
use crate::hir::{self, Span};
use crate::syntax::Parsed;
use crate::syntax::ast::{Item, Name, Pragma};
use crate::types::{TypeId, Types};
use crate::{Compiled, limits};

struct Checker<'a> {
    env: &'a mut dyn Environment,
    options: Options,
    types: Types,
    names: names::Names<'a>,
    /// Structs, unions and enums by the place of their bodies, which may be checked repeatedly.
    bodies: HashMap<Span, TypeId>,
    variables: variable::Variables<'a>,
    aggregations: aggregate::Aggregations,
    inlines: Vec<inline::Inline<'a>>,
    translators: translator::Translators<'a>,
    /// By [`hir::TempId`]. What no expansion needs is never computed.
    temp_is_used: Vec<bool>,
    builtins: HashMap<Name, std::rc::Rc<builtin::Signature>>,
    /// What `#pragma D attributes` has said of the program's own names.
    attributes: HashMap<Name, Stability>,
    probes: probe::Probes,
    clause: clause::ClauseState,
    frame: Frame,
    depth: u32,
    /// What has been used of [`limits::EXPANSION`].
    expanded: u32,
    warnings: Vec<Diagnostic>,
}

/// Where the text being checked came from.
#[derive(Default)]
struct Frame {
    /// For a library's text, the place in the user's text that led to it.
    site: Option<Span>,
    /// Whether it is the body of an inline or a translator.
    expanding: bool,
    parameters: Vec<(Name, value::Value)>,
}

pub fn check(parsed: &Parsed, options: Options, env: &mut dyn Environment) -> Result<Compiled> {
    let mut checker = Checker {
        env,
        types: Types::new(options.strsize),
        options,
        names: Default::default(),
        bodies: Default::default(),
        variables: Default::default(),
        aggregations: Default::default(),
        inlines: Vec::new(),
        translators: Default::default(),
        temp_is_used: Vec::new(),
        builtins: Default::default(),
        attributes: Default::default(),
        probes: Default::default(),
        clause: Default::default(),
        frame: Default::default(),
        depth: 0,
        expanded: 0,
        warnings: Vec::new(),
    };
    for item in &parsed.library {
        checker.index_library(item);
    }
    let (mut clauses, mut matches) = (Vec::new(), vec![0; parsed.sources.len()]);
    for (items, matches) in parsed.sources.iter().zip(&mut matches) {
        for item in items {
            match item {
                Item::Declaration(declaration) => checker.declare(declaration)?,
                Item::Inline(inline) => checker.declare_inline(inline)?,
                Item::Translator(translator) => checker.declare_translator(translator)?,
                Item::Provider(provider) => checker.check_provider(provider)?,
                Item::Clause(clause) => {
                    *matches += checker.match_probes(clause)?;
                    checker.variables.note_assignments(clauses.len(), clause);
                    clauses.push(clause);
                }
            }
        }
    }
    checker.apply_pragmas(parsed)?;
    let typed = clauses
        .iter()
        .enumerate()
        .map(|(number, clause)| checker.clause(number, clause));
    let typed = typed.collect::<Result<_>>()?;
    checker.clause = clause::ClauseState::new(clauses.len());
    checker.check_inlines()?;
    checker.check_translators()?;
    checker.warn_of_descriptions(&clauses);
    // Only now do the arrays exist that were never declared.
    for (pragma, span) in &parsed.pragmas {
        if let Pragma::Keys(name, keys) = pragma {
            checker.variables.make_room(name, *keys, *span)?;
        }
    }
    let program = hir::Program {
        aggregations: checker.finish_aggregations()?,
        variables: checker.variables.finish(&checker.types),
        options: checker.options,
        clauses: typed,
    };
    Ok(Compiled {
        used_macros: Default::default(),
        program,
        matches,
        warnings: checker.warnings,
    })
}

impl Checker<'_> {
    fn in_library(&self) -> bool {
        self.frame.site.is_some()
    }

    /// The place in the user's text that stands for `span`.
    fn at(&self, span: Span) -> Span {
        self.frame.site.unwrap_or(span)
    }

    fn within<T>(&mut self, frame: Frame, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.frame, frame);
        let checked = check(self);
        self.frame = outer;
        checked
    }

    /// Checks the library's definition of `name`. An error in it is reported at `site`.
    fn within_library<T>(
        &mut self,
        name: &str,
        site: Span,
        frame: Frame,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (span, outermost) = (self.at(site), !self.in_library());
        let frame = Frame {
            site: Some(span),
            ..frame
        };
        self.within(frame, |checker| checker.deeper(span, check))
            .map_err(|mut error| {
                if outermost {
                    error.message += &format!(" (in the library's definition of `{name}`)");
                }
                Diagnostic { span, ..error }
            })
    }

    /// Every recursion of the checker passes through here.
    fn deeper<T>(&mut self, span: Span, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= limits::HEIGHT {
            return Err(limits::too_high(span));
        }
        self.depth += 1;
        let checked = check(self);
        self.depth -= 1;
        checked
    }

    /// Accounts for work that the length of the source does not bound.
    fn spend(&mut self, operations: usize, span: Span) -> Result<()> {
        self.expanded = self.expanded.saturating_add(operations as u32);
        if self.expanded > limits::EXPANSION {
            let limit = limits::EXPANSION;
            let message = format!(
                "inlines, translators and types expand past the limit of {limit} operations"
            );
            return Err(Diagnostic::error(message, span));
        }
        Ok(())
    }
}
