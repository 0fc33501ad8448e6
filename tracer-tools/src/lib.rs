//! Tools: D scripts that describe themselves in `#pragma tool` lines. Those in `scripts/` are
//! built in.

mod header;
mod parameter;
mod usage;

use std::collections::BTreeMap;

use anyhow::Result;
use tracer_lang::{Source, SourceKind};

pub use self::header::Tool;

/// Names and texts, in order of name.
const BUNDLED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/tools.rs"));

pub fn names() -> impl Iterator<Item = &'static str> {
    BUNDLED.iter().map(|&(name, _)| name)
}

pub fn source(name: &str) -> Option<Source> {
    let &(name, text) = BUNDLED.iter().find(|(known, _)| *known == name)?;
    Some(Source {
        name: name.into(),
        text: text.into(),
        kind: SourceKind::Script,
    })
}

/// Each tool's name and summary, under its group.
pub fn listing() -> Result<String> {
    let width = names().map(str::len).max().unwrap_or(0);
    let mut groups = BTreeMap::<_, String>::new();
    for source in names().filter_map(source) {
        let tool = Tool::parse(&source)?.unwrap_or_default();
        let line = format!("  {:width$}  {}\n", source.name, tool.summary);
        let group = tool.group.unwrap_or_else(|| "Other".into());
        groups.entry(group).or_default().push_str(&line);
    }
    let group = |(heading, lines)| format!("{heading}:\n{lines}\n");
    Ok(groups.into_iter().map(group).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_bundled_tool_describes_itself() {
        for source in names().filter_map(source) {
            let tool = Tool::parse(&source).unwrap().unwrap_or_default();
            let missing = [
                ("a summary", tool.summary.is_empty()),
                ("a group", tool.group.is_none()),
                ("a leading comment", tool.description.is_empty()),
                ("an example", tool.examples.is_empty()),
            ];
            for (what, missing) in missing {
                assert!(!missing, "{} lacks {what}", source.name);
            }
        }
    }
}
