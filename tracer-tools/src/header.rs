//! Reads what a script says of itself: its leading comment and its `#pragma tool` lines.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use tracer_common::quantity;
use tracer_lang::Source;

use super::parameter::{Form, Parameter, ValueType};
use tracer_report::Format;

const FORMS: [(&str, &str); 12] = [
    ("summary", "\"TEXT\""),
    ("group", "\"HEADING\""),
    ("option", "NAME KIND DEFAULT \"HELP\""),
    ("flag", "NAME \"HELP\""),
    ("argument", "NAME KIND [DEFAULT] \"HELP\""),
    ("together", "NAME NAME"),
    ("apart", "NAME NAME"),
    ("filter", "device"),
    ("interval", "TIME"),
    ("format", "NAME"),
    ("column", "NAME \"HELP\""),
    ("example", "\"COMMAND\" \"HELP\""),
];

/// Below this, building a command line from them takes no time.
const MOST_PARAMETERS: usize = 100;

#[derive(Debug, Default)]
pub struct Tool {
    pub summary: String,
    /// The leading comment.
    pub description: String,
    pub group: Option<String>,
    pub parameters: Vec<Parameter>,
    /// Pairs of options, of which neither may be given alone.
    pub pairs: Vec<[String; 2]>,
    /// Pairs of options that may not both be given.
    pub rivals: Vec<[String; 2]>,
    /// Whether it takes `--device`.
    pub filters_devices: bool,
    /// The default of `--interval`.
    pub interval: Option<Duration>,
    /// The default of `--format`.
    pub format: Option<String>,
    /// Each with its help.
    pub columns: Vec<(String, String)>,
    pub examples: Vec<(String, String)>,
}

impl Tool {
    /// `None` for a script with no `#pragma tool` line.
    pub fn parse(source: &Source) -> Result<Option<Self>> {
        let text = &source.text;
        let mut tool = None;
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let Some(mut rest) = pragma(line).map(String::from) else {
                continue;
            };
            while rest.ends_with('\\') {
                rest.pop();
                rest.extend(lines.next().map(|(line, _)| line.trim_start()));
            }
            let tool = tool.get_or_insert_with(|| Self {
                description: leading_comment(text),
                ..Self::default()
            });
            words(&rest)
                .and_then(|words| tool.declare(&words))
                .with_context(|| format!("{}, line {number}", source.name))?;
        }
        Ok(tool)
    }

    fn declare(&mut self, words: &[String]) -> Result<()> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        match words[..] {
            ["summary", text] => self.summary = text.into(),
            ["group", heading] => self.group = Some(heading.into()),
            ["option", name, kind, default, help] => {
                self.add(name, Form::Option(kind.parse()?), Some(default), help)?;
            }
            ["flag", name, help] => self.add(name, Form::Flag, None, help)?,
            ["argument", name, kind, help] => {
                self.add(name, Form::Argument(kind.parse()?), None, help)?;
            }
            ["argument", name, kind, default, help] => {
                self.add(name, Form::Argument(kind.parse()?), Some(default), help)?;
            }
            [relation @ ("together" | "apart"), one, other] => {
                for name in [one, other] {
                    ensure!(
                        self.parameters.iter().any(|it| it.name == name),
                        "`{name}` has not been declared"
                    );
                }
                let list = match relation {
                    "together" => &mut self.pairs,
                    _ => &mut self.rivals,
                };
                list.push([one, other].map(String::from));
            }
            ["filter", "device"] => self.filters_devices = true,
            ["interval", time] => {
                self.interval = Some(quantity::period(time).map_err(|why| anyhow!(why))?);
            }
            ["format", name] => {
                Format::from_str(name, false).map_err(|_| anyhow!("there is no such format"))?;
                self.format = Some(name.into());
            }
            ["column", name, help] => self.columns.push((name.into(), help.into())),
            ["example", command, help] => self.examples.push((command.into(), help.into())),
            _ => match FORMS.iter().find(|(name, _)| words.first() == Some(name)) {
                Some((name, form)) => bail!("expected `#pragma tool {name} {form}`"),
                None => bail!(
                    "`#pragma tool` takes one of: {}",
                    FORMS.map(|(name, _)| name).join(", ")
                ),
            },
        }
        Ok(())
    }

    fn add(&mut self, name: &str, form: Form, default: Option<&str>, help: &str) -> Result<()> {
        ensure!(
            self.parameters.len() < MOST_PARAMETERS,
            "a tool takes at most {MOST_PARAMETERS} options and arguments"
        );
        let new = Parameter::new(name, form, default, help)?;
        for old in &self.parameters {
            ensure!(
                old.macro_name() != new.macro_name(),
                "`{name}` is declared twice"
            );
            ensure!(
                !(new.is_required() && old.is_positional() && !old.is_required()),
                "the required argument `{name}` follows an optional one"
            );
        }
        self.parameters.push(new);
        Ok(())
    }
}

impl std::str::FromStr for ValueType {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match (text, text.strip_prefix("choice:")) {
            ("duration", _) => Self::Duration,
            ("size", _) => Self::Size,
            ("integer", _) => Self::Integer,
            ("text", _) => Self::Text,
            (_, Some(choices)) => Self::Choice(choices.split(',').map(String::from).collect()),
            _ => bail!("the kinds are duration, size, integer, text and choice:A,B"),
        })
    }
}

/// What follows `#pragma tool`.
fn pragma(line: &str) -> Option<&str> {
    let rest = ["#", "pragma", "tool"]
        .iter()
        .try_fold(line, |rest, word| rest.trim_start().strip_prefix(word))?;
    (!rest.starts_with(|c: char| !c.is_whitespace())).then_some(rest.trim())
}

/// Splits at white space outside quotes, up to any comment.
fn words(mut rest: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    while !(rest.is_empty() || rest.starts_with("//") || rest.starts_with("/*")) {
        let (word, after) = if let Some(inside) = rest.strip_prefix('"') {
            quoted(inside, &['"'])?
        } else if let Some(inside) = rest.strip_prefix(['“', '”']) {
            quoted(inside, &['“', '”'])?
        } else {
            let (word, after) = rest.split_once(char::is_whitespace).unwrap_or((rest, ""));
            (word.into(), after)
        };
        words.push(word);
        rest = after.trim_start();
    }
    Ok(words)
}

/// The text up to a closing quote, and what follows that.
fn quoted<'t>(inside: &'t str, closers: &[char]) -> Result<(String, &'t str)> {
    let (mut text, mut chars) = (String::new(), inside.chars());
    loop {
        match chars.next().context("a quote is not closed")? {
            c if closers.contains(&c) => return Ok((text, chars.as_str())),
            '\\' if chars.as_str().starts_with(['"', '\\']) => text.extend(chars.next()),
            c => text.push(c),
        }
    }
}

/// The comment that a script starts with, without its markers.
fn leading_comment(text: &str) -> String {
    let text = match text.strip_prefix("#!") {
        Some(rest) => rest.split_once('\n').unwrap_or_default().1,
        None => text,
    };
    let text = text.trim_start();
    let lines: Vec<&str> = match text.strip_prefix("/*") {
        Some(rest) => {
            let lines = rest.split_once("*/").unwrap_or_default().0.lines();
            lines
                .map(|line| line.trim_start().trim_start_matches('*'))
                .collect()
        }
        None => text
            .lines()
            .map_while(|line| line.strip_prefix("//"))
            .collect(),
    };
    let lines: Vec<&str> = lines
        .iter()
        .map(|line| line.strip_prefix(' ').unwrap_or(line).trim_end())
        .collect();
    lines.join("\n").trim().into()
}

#[cfg(test)]
mod tests {
    use tracer_lang::SourceKind;

    use super::*;

    fn parse(text: &str) -> Result<Option<Tool>, String> {
        let source = Source {
            name: "t.d".into(),
            text: text.into(),
            kind: SourceKind::Script,
        };
        Tool::parse(&source).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_plain_script_is_no_tool() {
        let text = "#pragma D option quiet\n#pragma toolkit\nBEGIN {}";
        assert!(parse(text).unwrap().is_none());
    }

    #[test]
    fn a_header_may_have_pasted_quotes() {
        let clean = "#!/usr/bin/tracer -s\n/*\n * One.\n *\n *   Two.\n */\n\
            #pragma tool summary \"Say \\\"hi\\\"\" // why\n\
            #pragma tool example \"a b\" \\\n    \"c\"\n";
        let pasted = clean.replace("\"a b\"", "“a b”");
        for text in [clean, &pasted] {
            let tool = parse(text).unwrap().unwrap();
            assert_eq!(tool.description, "One.\n\n  Two.");
            assert_eq!(tool.summary, "Say \"hi\"");
            assert_eq!(tool.examples, [("a b".into(), "c".into())]);
        }
    }

    #[test]
    fn a_damaged_header_is_read_or_refused_by_line() {
        let whole = include_str!("../../scripts/biolatency.d");
        let start = whole.find("#pragma").unwrap();
        for at in start..whole.rfind("#pragma").unwrap() {
            for piece in ["", "\"", "“", "\\", "\n", " ", ",", "/*", "-"] {
                let text = [&whole[..at], piece, &whole[at + 1..]].concat();
                match parse(&text) {
                    Ok(tool) => assert!(tool.is_some_and(|tool| tool.parameters.len() <= 2)),
                    Err(error) => assert!(error.starts_with("t.d, line "), "{error}"),
                }
            }
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (line, complaint) in [
            ("sumary x", "takes one of: summary, group"),
            ("summary two words", "expected `#pragma tool summary"),
            ("summary \"open", "a quote is not closed"),
            ("option n number 0 x", "the kinds are"),
            ("option n size big x", "the default of `n`: expected a size"),
            ("option n choice:a,b c x", "expected one of: a, b"),
            ("flag a_b x", "`a_b` is declared twice"),
            ("flag -a x", "a name is"),
            ("flag pid x", "`$pid` already has a meaning"),
            ("argument b text x", "follows an optional one"),
            ("format pdf", "no such format"),
            ("interval 0", "above zero"),
        ] {
            let text = format!("#pragma tool argument a-b text \"\" x\n#pragma tool {line}");
            let error = parse(&text).unwrap_err();
            assert!(error.starts_with("t.d, line 2: "), "{error}");
            assert!(error.contains(complaint), "{error}");
        }
    }
}
