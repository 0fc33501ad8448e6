//! Which names a program uses, before it is compiled.

use tracer_lang::Source;

pub fn uses(sources: &[Source], name: &str) -> bool {
    sources.iter().any(|source| mentions(&source.text, name))
}

/// Whether D text has this name outside its comments, strings and pragmas.
fn mentions(mut text: &str, name: &str) -> bool {
    let in_word = |c: char| c.is_ascii_alphanumeric() || "_$@".contains(c);
    let past = |text: &str, end: &str| text.find(end).map_or(text.len(), |at| at + end.len());
    while let Some(first) = text.chars().next() {
        let length = match first {
            '/' if text.starts_with("/*") => 2 + past(&text[2..], "*/"),
            '/' if text.starts_with("//") => past(text, "\n"),
            '#' => past(text, "\n"),
            '"' | '\'' => {
                let mut escaped = false;
                let closing = text[1..].find(|c| {
                    let closes = c == first && !escaped;
                    escaped = c == '\\' && !escaped;
                    closes
                });
                closing.map_or(text.len(), |at| at + 2)
            }
            _ if in_word(first) => text.find(|c| !in_word(c)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        };
        if &text[..length] == name {
            return true;
        }
        text = &text[length..];
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_mentions_a_name() {
        for text in [
            "a /selected/",
            "/* a */ '\"' é selected",
            "\"\\\\\" selected",
        ] {
            assert!(mentions(text, "selected"), "{text}");
        }
        for text in [
            "/*/ selected */",
            "// selected",
            "#pragma tool summary selected",
            "\"\\\" selected\"",
            "b_selected @selected $selected",
        ] {
            assert!(!mentions(text, "selected"), "{text}");
        }
    }
}
