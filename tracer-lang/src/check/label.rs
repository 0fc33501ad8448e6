//! The names of recorded values and of keys: written as `label: expr`, or drawn from `expr`.

use std::collections::{HashMap, HashSet};

use super::Checker;
use super::value::Value;
use crate::diagnostic::{Result, bail};
use crate::syntax::ast::{Argument, Expr, ExprKind, UnaryOp};

/// Labels in use, each with the last number that was added to it to make another.
#[derive(Default)]
pub struct Labels(HashMap<String, u32>);

fn drawn_from(expr: &Expr) -> Option<&str> {
    match &expr.kind {
        ExprKind::Name(_, name) => Some(name),
        ExprKind::Symbol(name) => name.rsplit('`').next(),
        ExprKind::Call(name, _) | ExprKind::Member { member: name, .. } => Some(&name.name),
        ExprKind::Index(inner, _)
        | ExprKind::Cast(_, inner)
        | ExprKind::Unary(UnaryOp::Stringof | UnaryOp::Deref, inner) => drawn_from(inner),
        _ => None,
    }
}

impl Labels {
    pub fn derive(&mut self, expr: &Expr, fallback: &str) -> String {
        let stem = drawn_from(expr).unwrap_or(fallback);
        let mut label = stem.to_owned();
        while self.0.contains_key(&label) {
            let number = self
                .0
                .entry(stem.into())
                .and_modify(|number| *number += 1)
                .or_default();
            label = format!("{stem}_{number}");
        }
        self.0.insert(label.clone(), 1);
        label
    }

    /// A label for each argument. Those that were written are kept as they are.
    pub fn assign(&mut self, arguments: &[Argument], fallback: &str) -> Result<Vec<String>> {
        let mut written = HashSet::new();
        for label in arguments
            .iter()
            .filter_map(|argument| argument.label.as_ref())
        {
            if !written.insert(&label.name) {
                bail!(
                    D_DECL_IDRED,
                    label.span,
                    "the label `{}` is used twice",
                    label.name
                );
            }
            self.0.entry(label.name.to_string()).or_insert(1);
        }
        let label = |argument: &Argument| match &argument.label {
            Some(label) => label.name.to_string(),
            None => self.derive(&argument.value, fallback),
        };
        Ok(arguments.iter().map(label).collect())
    }
}

impl Checker<'_> {
    pub(super) fn unlabelled(&mut self, argument: &Argument) -> Result<Value> {
        if let Some(label) = &argument.label {
            bail!(
                D_SYNTAX,
                label.span,
                "only a printed value or an aggregation's key can have a label"
            );
        }
        self.expr(&argument.value)
    }
}
