//! Shell globs, which the parts of a probe description are.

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
