//! `$1`, `$$1` and `$target`, as tokens and inside probe descriptions.

use tracer_common::probe::{Part, ProbeName};

use super::lexer::{Lexer, TokenKind, is_word_char};
use super::literal;
use crate::config::Macro;
use crate::diagnostic::{Diagnostic, Result, bail, error};
use crate::hir::Span;
use crate::limits;
use crate::source::SourceKind;

enum Expansion {
    Int(i64),
    Text(String),
    /// An argument, which is whatever kind of token it looks like.
    Untyped(String),
}

pub fn is_description_char(c: char) -> bool {
    is_word_char(c) || "-+$:.?*\\[]!`".contains(c)
}

impl Lexer<'_, '_> {
    pub(super) fn macro_token(&mut self) -> Result<TokenKind> {
        let start = self.position;
        let text = match self.expand()? {
            Expansion::Int(value) => return Ok(literal::smallest_signed(value)),
            Expansion::Text(text) => return Ok(TokenKind::Text(text.as_bytes().into())),
            Expansion::Untyped(text) => text,
        };
        let span = self.span_from(start);
        let digits = text.strip_prefix(['-', '+']).unwrap_or(&text);
        if digits.starts_with(|c: char| c.is_ascii_digit()) {
            match literal::integer(digits, span) {
                Ok(TokenKind::Int(value, _)) if text.starts_with('-') => {
                    return Ok(literal::smallest_signed(value.wrapping_neg()));
                }
                Ok(number) => return Ok(number),
                Err(cause) if cause.tag == Some("D_INT_OFLOW") => {
                    bail!(
                        D_MACRO_OFLOW,
                        span,
                        "the argument `{text}` does not fit in 64 bits"
                    )
                }
                Err(_) => {}
            }
        } else if !text.is_empty() && text.chars().all(|c| is_word_char(c) || c == '`') {
            return Ok(TokenKind::Word(text.into()));
        }
        Ok(TokenKind::Text(text.as_bytes().into()))
    }

    /// Reads a macro, from its `$`.
    fn expand(&mut self) -> Result<Expansion> {
        let start = self.position;
        let quoted = self.rest().starts_with("$$");
        self.position += 1 + usize::from(quoted);
        let digits = self.take_while(|c| c.is_ascii_digit());
        let name = if digits.is_empty() {
            self.take_while(is_word_char)
        } else {
            digits
        };
        let span = self.span_from(start);
        let config = self.context.config;
        let expansion = if name.is_empty() {
            bail!(D_SYNTAX, span, "expected a number or a name after `$`")
        } else if digits.is_empty() {
            self.context.used_macros.insert(name.into());
            match config.macros.get(name) {
                Some(Macro::Int(value)) if quoted => Expansion::Text(value.to_string()),
                Some(Macro::Int(value)) => Expansion::Int(*value),
                Some(Macro::Text(text)) => Expansion::Text(text.clone()),
                None => {
                    return Err(error!(D_MACRO_UNDEF, span, "there is no macro `${name}`")
                        .with_hint("variables are written without `$`: `x`, `self->x` or `this->x`")
                        .suggesting(
                            &format!("${name}"),
                            config.macros.keys().map(|key| format!("${key}")),
                        ));
                }
            }
        } else {
            self.argument(digits.parse().unwrap_or(usize::MAX), quoted, span)?
        };
        if let Expansion::Text(text) | Expansion::Untyped(text) = &expansion {
            self.context.expanded += text.len();
        }
        if self.context.expanded > 16 * limits::SOURCE {
            return Err(Diagnostic::error(
                "macros expand past the limit of 16 MiB",
                span,
            ));
        }
        Ok(expansion)
    }

    fn argument(&mut self, number: usize, quoted: bool, span: Span) -> Result<Expansion> {
        let context = &mut *self.context;
        match context.config.arguments.get(number) {
            Some(text) => {
                context.last_argument = context.last_argument.max(number);
                let form = if quoted || number == 0 {
                    Expansion::Text
                } else {
                    Expansion::Untyped
                };
                Ok(form(text.clone()))
            }
            None if context.options.defaultargs && quoted => Ok(Expansion::Text(String::new())),
            None if context.options.defaultargs => Ok(Expansion::Int(0)),
            None => Err(error!(
                D_MACRO_UNDEF,
                span,
                "no argument was given for `{}`",
                self.slice(span)
            )
            .with_hint("give it after the program, or let it be 0 with `-x defaultargs`")),
        }
    }

    pub(super) fn description(&mut self) -> Result<(ProbeName, Span)> {
        let start = self.position;
        let mut text = String::new();
        loop {
            text += self.take_while(|c| c != '$' && is_description_char(c));
            // A `/` opens a predicate, unless it is in a module's path and both later parts follow.
            let path = super::lexer::prefix(self.rest(), |c| c == '/' || is_description_char(c));
            if path.starts_with('/')
                && text.matches(':').count() == 1
                && path.matches(':').count() == 2
            {
                text += self.take_while(|c| c == '/');
                continue;
            }
            if !self.rest().starts_with('$') {
                break;
            }
            match self.expand()? {
                Expansion::Int(value) => text += &value.to_string(),
                Expansion::Text(value) | Expansion::Untyped(value) => text += &value,
            }
        }
        // A whole description can come from the command line.
        if let Some(Macro::Int(target)) = self.context.config.macros.get("target") {
            text = text.replace("$target", &target.to_string());
        }
        let span = self.span_from(start);
        let (count, form) = match self.kind {
            SourceKind::Inline(Part::Provider) => (1, "provider"),
            SourceKind::Inline(Part::Module) => (2, "provider:module"),
            SourceKind::Inline(Part::Function) => (3, "provider:module:function"),
            _ => (4, "provider:module:function:name"),
        };
        let mut parts = [""; 4];
        let mut given = text.rsplit(':');
        for (part, text) in parts[..count].iter_mut().rev().zip(&mut given) {
            *part = text;
        }
        if given.next().is_some() {
            return Err(error!(
                D_PDESC_INVAL,
                span, "this probe description has too many parts"
            )
            .with_hint(format!("the form is `{form}`")));
        }
        Ok((ProbeName::new(parts[0], parts[1], parts[2], parts[3]), span))
    }
}
