//! Matching the parts of a probe description, and finding near misses.

use tracer_common::probe::{Part, ProbeName};

const SUGGESTIONS: usize = 3;
const SPECIAL: [char; 4] = ['*', '?', '[', '\\'];

/// Whether a pattern matches one text only.
pub fn is_literal(pattern: &str) -> bool {
    !pattern.is_empty() && !pattern.contains(SPECIAL)
}

/// Whether a shell glob matches. An empty one matches anything.
pub fn matches(pattern: &str, text: &str) -> bool {
    if !pattern.contains(SPECIAL) {
        return pattern.is_empty() || pattern == text;
    }
    let (mut pattern, mut text) = (pattern.as_bytes(), text.as_bytes());
    // Only the latest `*` ever needs to take more.
    let mut retry = None;
    while let [byte, rest @ ..] = text {
        if let [b'*', after @ ..] = pattern {
            (pattern, retry) = (after, Some((after, text)));
        } else if let Some(after) = match_one(pattern, *byte) {
            (pattern, text) = (after, rest);
        } else if let Some((after, [_, later @ ..])) = retry {
            (pattern, text, retry) = (after, later, Some((after, later)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', class @ ..] => {
            let (negated, class) = class
                .strip_prefix(b"!")
                .map_or((false, class), |class| (true, class));
            let end = 1 + class.get(1..)?.iter().position(|&byte| byte == b']')?;
            let (mut members, mut found) = (&class[..end], false);
            while let [low, b'-', high, rest @ ..] | [low @ high, rest @ ..] = members {
                found |= (*low..=*high).contains(&byte);
                members = rest;
            }
            (found != negated).then(|| &class[end + 1..])
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
        [] => None,
    }
}

/// As [`matches`], where Solaris's names for the kernel proper mean `vmlinux`.
pub fn module_matches(pattern: &str, module: &str) -> bool {
    matches(pattern, module) || (module == "vmlinux" && matches!(pattern, "genunix" | "unix"))
}

pub fn with_part(description: &ProbeName, part: Part, text: &str) -> ProbeName {
    let [provider, module, function, name] =
        [Part::Provider, Part::Module, Part::Function, Part::Name].map(|each| {
            if each == part {
                text
            } else {
                description.part(each)
            }
        });
    ProbeName::new(provider, module, function, name)
}

/// The few names most like `wanted`; or all of them, if there are no more than a few.
pub fn nearest(wanted: &str, mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names.dedup();
    let few = names.len() <= SUGGESTIONS;
    let scored = names
        .into_iter()
        .filter(|name| !name.is_empty())
        .map(|name| (strsim::jaro_winkler(wanted, &name), name));
    let mut scored: Vec<_> = scored
        .filter(|(likeness, _)| few || *likeness > 0.8)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored
        .into_iter()
        .take(SUGGESTIONS)
        .map(|(_, name)| name)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn globs_are_the_shells() {
        for (pattern, text) in [
            ("", "read"),
            ("*read*", "pread64"),
            ("r?ad", "read"),
            ("[!a-q]*v", "readv"),
            ("a\\*", "a*"),
        ] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [
            ("read", "readv"),
            ("*read", "readv"),
            ("[a-q]*", "read"),
            ("[r", "r"),
            ("a\\*", "ab"),
        ] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
