//! Errors and warnings about a program.

use std::fmt;

use crate::hir::Span;

pub(crate) type Result<T> = std::result::Result<T, Diagnostic>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    pub severity: Severity,
    pub message: String,
    pub span: Span,
    /// How to put it right.
    pub hint: Option<String>,
    /// DTrace's name for this kind of error, such as `D_SYNTAX`.
    pub tag: Option<&'static str>,
    /// Whether the program itself asked for tags, with a pragma.
    pub show_tag: bool,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>, span: Span) -> Self {
        Self {
            severity: Severity::Error,
            message: message.into(),
            span,
            hint: None,
            tag: None,
            show_tag: false,
        }
    }

    pub fn warning(message: impl Into<String>, span: Span) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(message, span)
        }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    #[must_use]
    pub fn with_tag(mut self, tag: &'static str) -> Self {
        self.tag = Some(tag);
        self
    }

    /// Adds a hint that names the candidate nearest to a misspelt word, if any is near.
    #[must_use]
    pub fn suggesting<S: AsRef<str>>(
        self,
        word: &str,
        candidates: impl IntoIterator<Item = S>,
    ) -> Self {
        const LONGEST_NAME: usize = 64;
        const MOST_CANDIDATES: usize = 10_000;
        if word.len() > LONGEST_NAME {
            return self;
        }
        let tolerance = (word.len() / 3).max(1);
        let rank = |name: &str| {
            let gap = name.len().abs_diff(word.len());
            let may_be_meant = gap <= tolerance && !name.starts_with("__") && name != word;
            let distance = may_be_meant.then(|| strsim::osa_distance(word, name))?;
            (distance <= tolerance && distance < word.len())
                .then(|| (distance, gap, name.to_owned()))
        };
        let nearest = candidates
            .into_iter()
            .take(MOST_CANDIDATES)
            .filter_map(|name| rank(name.as_ref()))
            .min();
        match nearest {
            Some((.., name)) => self.with_hint(format!("did you mean `{name}`?")),
            None => self,
        }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// An error with a tag and a formatted message.
macro_rules! error {
    ($tag:ident, $span:expr, $($message:tt)+) => {
        $crate::Diagnostic::error(format!($($message)+), $span).with_tag(stringify!($tag))
    };
}

/// Returns an [`error!`].
macro_rules! bail {
    ($($arguments:tt)+) => {
        return Err($crate::diagnostic::error!($($arguments)+))
    };
}

pub(crate) use {bail, error};

/// "1 key", "2 keys".
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
