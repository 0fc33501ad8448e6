//! Lines that start with `#`.

use tracer_common::options::MAX_KEYS;
use tracer_common::options::{OptionError, Options, Stability, Version};
use tracer_common::probe::Part;
use tracer_common::quantity;

use super::ast::Pragma;
use super::lexer::{Lexer, is_blank, is_word_char, prefix};
use crate::config::Macro;
use crate::diagnostic::{Result, bail, error};
use crate::hir::Span;
use crate::source::SourceKind;

/// Options that name programs and files for the compiler itself, which a script may not choose;
/// and those of the preprocessor, which has run by the time that a pragma is read.
const COMMAND_LINE_ONLY: [&str; 12] = [
    "cppargs",
    "cpphdrs",
    "define",
    "incdir",
    "stdc",
    "undef",
    "btfpath",
    "cpppath",
    "ctfpath",
    "ldpath",
    "modpath",
    "procfspath",
];

/// Whether a backslash comes before the line break of which this byte is a part.
fn is_joined(text: &str, at: usize) -> bool {
    text[..at].ends_with('\\') || text[..=at].ends_with("\\\r\n")
}

/// A line, with those that backslashes join to it.
fn logical_line(text: &str) -> &str {
    let mut ends = text.match_indices(['\r', '\n']).map(|(at, _)| at);
    &text[..ends.find(|&at| !is_joined(text, at)).unwrap_or(text.len())]
}

/// Checks what follows `#line`: a number, then perhaps a file's name and the preprocessor's flags.
fn line_marker(text: &str, span: Span) -> Result<()> {
    let is_number = |word: &str| word.parse::<u32>().is_ok();
    let text = text.trim();
    let (number, rest) = text.split_once(is_blank).unwrap_or((text, ""));
    let rest = rest.trim_start();
    if !is_number(number) || !(rest.is_empty() || rest.starts_with(['"', '/'])) {
        bail!(
            D_PRAGMA_MALFORM,
            span,
            "expected a line's number, and perhaps a file's name in quotes"
        );
    }
    Ok(())
}

/// What follows `#pragma D attributes`. Those of a provider are only checked.
fn attributes(words: &[&str], span: Span) -> Result<Option<Pragma>> {
    const PARTS: [&str; 5] = ["provider", "module", "function", "name", "args"];
    let ([text, _] | [text, "provider", _, _]) = *words else {
        bail!(
            D_PRAGMA_MALFORM,
            span,
            "expected `attributes`, a stability and a name"
        );
    };
    let Some(stability) = Stability::parse(text) else {
        return Err(error!(D_PRAGMA_INVAL, span, "`{text}` is not a stability")
            .with_hint("the form is `Evolving/Evolving/Common`"));
    };
    match *words {
        [_, name] => Ok(Some(Pragma::Attributes(name.into(), stability))),
        [.., part] if !PARTS.contains(&part) => Err(error!(
            D_PRAGMA_INVAL,
            span, "a provider has no part `{part}`"
        )
        .with_hint(format!("the parts are: {}", PARTS.join(", ")))),
        _ => Ok(None),
    }
}

/// What follows `#pragma D binding`.
fn binding(words: &[&str], span: Span) -> Result<Pragma> {
    if let [quoted, name] = *words
        && let Some(text) = quoted.strip_prefix('"').and_then(|it| it.strip_suffix('"'))
    {
        if Version::parse(text).is_none() {
            bail!(
                D_PRAGMA_INVAL,
                span,
                "`{text}` is not a version, such as `1.6.3`"
            );
        }
        return Ok(Pragma::Binding(name.into()));
    }
    bail!(
        D_PRAGMA_MALFORM,
        span,
        "expected `binding`, a version in quotes and a name"
    )
}

fn keys(words: &[&str], span: Span) -> Result<Pragma> {
    let [name, count] = *words else {
        bail!(
            D_PRAGMA_MALFORM,
            span,
            "expected `keys`, an array's name and a number"
        );
    };
    match quantity::bytes(count) {
        Ok(keys @ 1..=MAX_KEYS) => Ok(Pragma::Keys(name.into(), keys as u32)),
        _ => bail!(
            D_PRAGMA_INVAL,
            span,
            "`{count}` is not a number from 1 to {MAX_KEYS}"
        ),
    }
}

impl Lexer<'_, '_> {
    fn defer(&mut self, pragma: Option<Pragma>, span: Span) -> Result<()> {
        if let Some(pragma) = pragma.filter(|_| self.kind != SourceKind::Library) {
            self.context.pragmas.insert(span.start, (pragma, span));
        }
        Ok(())
    }

    /// Reads a directive. Reading one again, as looking ahead does, changes nothing.
    pub(super) fn directive(&mut self) -> Result<()> {
        let start = self.position;
        self.position += 1;
        let in_line = |c| is_blank(c) && c != '\n' && c != '\r';
        self.take_while(in_line);
        let name = self.take_while(is_word_char);
        self.take_while(in_line);
        match (name, prefix(self.rest(), is_word_char)) {
            ("pragma", "D") => {
                self.position += 1;
                return self.pragma(start);
            }
            ("pragma", "error" | "line") => return self.pragma(start),
            _ => {}
        }
        let line = logical_line(self.rest());
        self.position += line.len();
        let span = self.span_from(start);
        match name {
            "" if line.is_empty() || line.starts_with('!') => Ok(()),
            "pragma" | "ident" => Ok(()),
            "line" => line_marker(line, span),
            _ if name.parse::<u32>().is_ok() => Ok(()),
            "error" => bail!(D_PRAGERR, span, "{line}"),
            "include" | "define" | "undef" | "if" | "ifdef" | "ifndef" | "else" | "elif"
            | "endif" => Err(
                error!(D_PRAGCTL_INVAL, span, "`#{name}` needs the C preprocessor")
                    .with_hint("run with `-C`"),
            ),
            _ => Err(error!(D_PRAGCTL_INVAL, span, "unknown directive")
                .with_hint("a comment starts with `//`")),
        }
    }

    /// The rest of a `#pragma D` line, up to any comment.
    fn pragma(&mut self, start: usize) -> Result<()> {
        let rest = self.rest();
        let ends = |(at, c): &(usize, char)| match c {
            '\r' | '\n' => !is_joined(rest, *at),
            '/' => rest[at + 1..].starts_with(['*', '/']),
            _ => false,
        };
        let line = &rest[..rest
            .char_indices()
            .find(ends)
            .map_or(rest.len(), |(at, _)| at)];
        self.position += line.len();
        let span = self.span_from(start);
        let words: Vec<_> = line
            .split(is_blank)
            .filter(|word| !matches!(*word, "" | "\\"))
            .collect();
        match words[..] {
            ["if", ref tests @ ..] => self.condition(tests, span),
            ["endif"] => Ok(()),
            ["option", setting] => self.option(setting, span),
            ["option", ..] => Err(error!(D_PRAGMA_MALFORM, span, "malformed option")
                .with_hint("write `#pragma D option name` or `name=value`, without spaces")),
            ["error", ..] => bail!(D_PRAGERR, span, "{}", words[1..].join(" ")),
            ["depends_on", "library", _] if self.kind != SourceKind::Library => Err(error!(
                D_PRAGMA_DEPEND,
                span, "only a library can depend on a library"
            )
            .with_hint("remove this line: every library is always available")),
            ["depends_on", "library", _] => Ok(()),
            ["depends_on", "module", name] => {
                self.defer(Some(Pragma::DependsOn(Part::Module, name.into())), span)
            }
            ["depends_on", "provider", name] => {
                self.defer(Some(Pragma::DependsOn(Part::Provider, name.into())), span)
            }
            ["depends_on", class, _] => bail!(
                D_PRAGMA_INVAL,
                span,
                "a program can depend on a `library`, `module` or `provider`, not on `{class}`"
            ),
            ["depends_on", ..] => bail!(
                D_PRAGMA_MALFORM,
                span,
                "expected `depends_on library`, `module` or `provider`, and a name"
            ),
            ["attributes", ref rest @ ..] => self.defer(attributes(rest, span)?, span),
            ["binding", ref rest @ ..] => self.defer(Some(binding(rest, span)?), span),
            ["keys", ref rest @ ..] => self.defer(Some(keys(rest, span)?), span),
            ["line", ref rest @ ..] => line_marker(&rest.join(" "), span),
            [] | ["ident", ..] => Ok(()),
            [word, ..] => Err(error!(D_PRAGMA_INVAL, span, "unknown pragma `{word}`")
                .suggesting(word, ["option", "depends_on", "keys"])),
        }
    }

    /// The value of a named macro, such as `$last`.
    fn named_macro(&mut self, word: &str, span: Span) -> Result<Macro> {
        let name = word.strip_prefix('$').unwrap_or_default();
        self.context.used_macros.insert(name.into());
        match self.context.config.macros.get(name) {
            Some(value) => Ok(value.clone()),
            None => bail!(D_MACRO_UNDEF, span, "there is no macro `{word}`"),
        }
    }

    /// A macro holds unless it is 0 or empty. It can also be compared with a word.
    fn holds(&mut self, test: &[&str], span: Span) -> Result<bool> {
        let (name, comparison) = match *test {
            [name] => (name, None),
            [name, operator @ ("==" | "!="), word] => (name, Some((operator, word))),
            _ => bail!(
                D_PRAGMA_MALFORM,
                span,
                "expected `$name`, or `$name == \"word\"`"
            ),
        };
        let (text, is_set) = match self.named_macro(name, span)? {
            Macro::Int(value) => (value.to_string(), value != 0),
            Macro::Text(text) => (text.clone(), !text.is_empty()),
        };
        Ok(comparison.map_or(is_set, |(operator, word)| {
            (text == word.trim_matches('"')) == (operator == "==")
        }))
    }

    /// Skips to the next `#pragma D endif` unless all the tests hold. They are joined by `&&`.
    fn condition(&mut self, tests: &[&str], span: Span) -> Result<()> {
        let mut holds = true;
        for test in tests.split(|word| *word == "&&") {
            holds &= self.holds(test, span)?;
        }
        let mut length = 0;
        for line in self.rest().split_inclusive(['\n', '\r']) {
            match Vec::from_iter(line.split_whitespace().take(3))[..] {
                ["#pragma", "D", "endif"] => {
                    self.position += if holds { 0 } else { length };
                    return Ok(());
                }
                ["#pragma", "D", "if"] => break,
                _ => length += line.len(),
            }
        }
        bail!(
            D_PRAGMA_MALFORM,
            span,
            "expected `#pragma D endif` after this, and before the next `if`"
        )
    }

    fn option(&mut self, setting: &str, span: Span) -> Result<()> {
        let setting = setting.trim_end_matches(';');
        let (name, value) = match setting.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (setting, None),
        };
        let expanded = match value.filter(|value| value.starts_with('$')) {
            Some(word) => Some(match self.named_macro(word, span)? {
                Macro::Int(number) => number.to_string(),
                Macro::Text(text) => text,
            }),
            None => None,
        };
        let value = expanded.as_deref().or(value);
        if COMMAND_LINE_ONLY.contains(&name) {
            bail!(
                D_PRAGMA_OPTSET,
                span,
                "option `{name}` can be set only on the command line"
            );
        }
        self.context.options.set(name, value).map_err(|cause| {
            let error = error!(D_PRAGMA_OPTSET, span, "{cause}");
            match cause {
                OptionError::Unknown { .. } => error.suggesting(name, Options::names()),
                OptionError::BadValue { .. } => error,
            }
        })
    }
}
