//! Escapes traced text for each kind of output. Anybody on the machine can name a file or a process,
//! so such a name must never act as a terminal command, a spreadsheet formula or markup.

use super::page::put;

/// What becomes of control characters and invalid UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escape {
    /// They pass through.
    Nothing,
    /// They are written as escape sequences, except for newline and tab.
    KeepLines,
    /// They are all written as escape sequences.
    OneLine,
}

impl Escape {
    pub fn on_terminal(terminal: bool) -> Self {
        if terminal {
            Self::KeepLines
        } else {
            Self::Nothing
        }
    }

    /// The text with every control character escaped.
    pub fn one_line(text: impl AsRef<[u8]>) -> String {
        Self::OneLine.apply(text.as_ref())
    }

    pub fn apply(self, text: &[u8]) -> String {
        let mut out = Vec::new();
        self.write(&mut out, text);
        String::from_utf8_lossy(&out).into_owned()
    }

    pub fn write(self, out: &mut Vec<u8>, text: &[u8]) {
        if self == Self::Nothing || text.iter().all(|byte| matches!(byte, b' '..=b'~')) {
            return out.extend_from_slice(text);
        }
        for chunk in text.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\n' | '\t' if self == Self::KeepLines => out.push(character as u8),
                    '\n' | '\t' | '\r' => put!(out, "{}", character.escape_default()),
                    '\0'..='\x1f' | '\x7f' => put!(out, "\\x{:02x}", character as u8),
                    _ if is_hazard(character) => put!(out, "{}", character.escape_unicode()),
                    _ => put!(out, "{character}"),
                }
            }
            for byte in chunk.invalid() {
                put!(out, "\\x{byte:02x}");
            }
        }
    }
}

/// Controls, line separators, the overrides that reorder a line, and what XML forbids.
fn is_hazard(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// A byte as C writes it in a literal.
pub fn c_byte(out: &mut Vec<u8>, byte: u8) {
    let letter = match byte {
        0 => b'0',
        7..=13 => b"abtnvfr"[usize::from(byte - 7)],
        b'"' | b'\\' => byte,
        b' '..=b'~' => return out.push(byte),
        _ => return put!(out, "\\{byte:03o}"),
    };
    out.extend_from_slice(&[b'\\', letter]);
}

/// Escapes the control characters that JSON allows in a string, in `out` from `start` on.
#[inline]
pub fn json_controls(out: &mut Vec<u8>, start: usize) {
    // A maximum has no early exit, so it is taken many bytes at a time.
    if out[start..].iter().fold(0, |most, &byte| byte.max(most)) <= b'~' {
        return;
    }
    for character in String::from_utf8_lossy(&out.split_off(start)).chars() {
        match is_hazard(character) {
            true => put!(out, "\\u{:04x}", u32::from(character)),
            false => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}

/// A CSV field that a spreadsheet shows, and does not evaluate.
pub fn csv(out: &mut Vec<u8>, text: &[u8]) {
    let quoted = text.iter().any(|byte| b",;\"\n\t".contains(byte));
    if quoted {
        out.push(b'"');
    }
    if let Some(b'=' | b'+' | b'-' | b'@') = text.trim_ascii_start().first() {
        out.push(b'\'');
    }
    for (index, part) in text.split(|&byte| byte == b'"').enumerate() {
        if index > 0 {
            out.extend_from_slice(b"\"\"");
        }
        Escape::KeepLines.write(out, part);
    }
    if quoted {
        out.push(b'"');
    }
}

/// The content of an XML element or attribute.
pub fn xml(text: &[u8]) -> String {
    Escape::one_line(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &[u8] = b"=a\"<b>\n\x1b[2J\xff\xc2\x9b\xe2\x80\xae\xc3\xa9";

    fn written(write: impl Fn(&mut Vec<u8>, &[u8]), text: &[u8]) -> String {
        let mut out = Vec::new();
        write(&mut out, text);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn hostile_text_stays_text() {
        assert_eq!(
            written(|out, text| Escape::OneLine.write(out, text), HOSTILE),
            r#"=a"<b>\n\x1b[2J\xff\u{9b}\u{202e}é"#
        );
        assert_eq!(
            written(csv, HOSTILE),
            "\"'=a\"\"<b>\n\\x1b[2J\\xff\\u{9b}\\u{202e}é\""
        );
        assert_eq!(xml(b"<a&\x01"), r"&lt;a&amp;\x01");
    }
}
