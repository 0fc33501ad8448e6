//! `{{name}}` in the strings of a case, and `{{*}}` in its answer.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use toml::{Table, Value};

const WILDCARD: &str = "{{*}}";

#[derive(Default)]
pub struct Placeholders(BTreeMap<&'static str, String>);

impl Placeholders {
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.0.insert(name, value.to_string());
    }

    /// Replaces the placeholders in every key and string.
    pub fn fill_table(&self, table: Table) -> Result<Table> {
        let fill = |(key, value): (String, _)| Ok((self.fill(&key)?, self.fill_value(value)?));
        table.into_iter().map(fill).collect()
    }

    fn fill_value(&self, value: Value) -> Result<Value> {
        Ok(match value {
            Value::String(text) => self.fill(&text)?.into(),
            Value::Table(table) => self.fill_table(table)?.into(),
            Value::Array(items) => {
                let items = items.into_iter().map(|item| self.fill_value(item));
                items.collect::<Result<Vec<_>>>()?.into()
            }
            other => other,
        })
    }

    fn fill(&self, text: &str) -> Result<String> {
        let mut pieces = text.split("{{");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            match piece.split_once("}}") {
                Some((name, rest)) if name.bytes().all(|byte| byte.is_ascii_lowercase()) => {
                    let value = self.0.get(name);
                    filled += value.with_context(|| format!("this case has no `{name}`"))?;
                    filled += rest;
                }
                _ => filled.extend(["{{", piece]),
            }
        }
        Ok(filled)
    }
}

/// Whether all of one line fits `pattern`, in which `{{*}}` stands for any text.
pub fn matches(pattern: &str, line: &str) -> bool {
    let Some((head, tail)) = pattern.split_once(WILDCARD) else {
        return pattern == line;
    };
    let (middle, last) = tail.rsplit_once(WILDCARD).unwrap_or(("", tail));
    let inside = line.strip_prefix(head);
    let inside = inside.and_then(|rest| rest.strip_suffix(last));
    inside.is_some_and(|inside| contains(middle, inside))
}

/// Whether the literal parts of `pattern` occur in `text`, in order.
pub fn contains(pattern: &str, text: &str) -> bool {
    let mut parts = pattern.split(WILDCARD);
    let rest = parts.try_fold(text, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_frees_only_its_own_part_of_the_line() {
        assert!(matches("a {{*}} c {{*}}.", "a b c d."));
        assert!(!matches("a {{*}} c", "a b c d"));
        assert!(!matches("ab{{*}}bc", "abc"));
        assert!(!matches("a", "a "));
    }

    #[test]
    fn a_mistyped_placeholder_is_an_error() {
        let mut known = Placeholders::default();
        known.set("dev", "loop3");
        assert_eq!(known.fill("{{dev}} {{*}} {}").unwrap(), "loop3 {{*}} {}");
        assert!(known.fill("{{device}}").is_err());
    }
}
