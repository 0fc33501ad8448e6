//! `system()`. Traced text never enters the command: it travels as a positional parameter, and
//! the command refers to it, quoted to suit the quotes that the format has opened.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::process::Command;

use anyhow::{Result, ensure};
use tracer_common::format::{Conversion, Format, Piece};
use tracer_report::Style;
use tracer_report::display::printf::{self, Arguments};
use tracer_report::model::Value;

/// Something that the shell has opened and not yet closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Opened {
    SingleQuote,
    DoubleQuote,
    Backtick,
    Parenthesis,
    Arithmetic,
    Comment,
}

/// Follows a command's quoting as far as it has been written.
#[derive(Default)]
struct Quoting {
    opened: Vec<Opened>,
    /// The last byte was a backslash that applies to the next.
    escaping: bool,
    /// The last two bytes, with 0 for one that was escaped.
    recent: [u8; 2],
}

impl Quoting {
    fn read(&mut self, text: &[u8]) {
        use Opened::*;
        for &byte in text {
            if std::mem::take(&mut self.escaping) {
                self.recent = [0; 2];
                continue;
            }
            match (self.opened.last(), byte, self.recent) {
                (Some(SingleQuote), b'\'', _)
                | (Some(DoubleQuote), b'"', _)
                | (Some(Backtick), b'`', _)
                | (Some(Parenthesis | Arithmetic), b')', _)
                | (Some(Comment), b'\n', _) => drop(self.opened.pop()),
                (Some(SingleQuote | Comment), ..) => {}
                (_, b'\\', _) => self.escaping = true,
                (_, b'`', _) => self.opened.push(Backtick),
                (_, b'(', [_, b'$']) => self.opened.push(Parenthesis),
                (Some(DoubleQuote), ..) => {}
                (_, b'(', [b'$', b'(']) => self.opened.push(Arithmetic),
                (_, b'(', _) => self.opened.push(Parenthesis),
                (_, b'\'', _) => self.opened.push(SingleQuote),
                (_, b'"', _) => self.opened.push(DoubleQuote),
                (_, b'#', [_, b' ' | b'\t' | b'\n' | b';']) => self.opened.push(Comment),
                _ => {}
            }
            self.recent = [self.recent[1], byte];
        }
    }

    /// Text that expands a parameter as part of one word, and leaves the quoting as it was.
    fn reference(&self, parameter: usize) -> String {
        // A newline after a pending backslash is a line continuation, which the shell removes.
        let lead = if self.escaping { "\n" } else { "" };
        match self.opened.last() {
            Some(Opened::Comment) => String::new(),
            Some(Opened::SingleQuote) => format!("'\"${{{parameter}}}\"'"),
            // The empty quotes part it from a `$` before it.
            Some(Opened::DoubleQuote) => format!("{lead}\"\"${{{parameter}}}"),
            _ => format!("{lead}\"${{{parameter}}}\""),
        }
    }
}

/// Whether a conversion gives only digits and the like, whatever is traced.
fn is_numeric(conversion: &Conversion) -> bool {
    b"diouxXpeEfgGYT".contains(&conversion.letter)
}

/// Refuses a format that puts text where a shell evaluates even a parameter's value.
pub fn check(format: &Format) -> Result<()> {
    let mut quoting = Quoting::default();
    for piece in &format.pieces {
        match piece {
            Piece::Text(text) => quoting.read(text),
            Piece::Conversion(conversion) => {
                ensure!(
                    is_numeric(conversion) || !quoting.opened.contains(&Opened::Arithmetic),
                    "system() cannot put a string inside $((...)), where the shell would evaluate it"
                );
                quoting.read(b"0");
            }
        }
    }
    Ok(())
}

fn command(format: &Format, values: &[Value], style: Style) -> Command {
    let mut arguments = Arguments::new(values);
    let mut quoting = Quoting::default();
    let (mut script, mut parameters) = (Vec::new(), Vec::new());
    for piece in &format.pieces {
        let start = script.len();
        match piece {
            Piece::Text(text) => script.extend_from_slice(text),
            Piece::Conversion(conversion) => {
                printf::convert(&mut script, style, conversion, &mut arguments);
                let harmless = |byte: &u8| byte.is_ascii_alphanumeric() || b" +-.,:".contains(byte);
                if !(is_numeric(conversion) && script[start..].iter().all(harmless)) {
                    let text = script.drain(start..).filter(|&byte| byte != 0).collect();
                    parameters.push(OsString::from_vec(text));
                    script.extend_from_slice(quoting.reference(parameters.len()).as_bytes());
                }
            }
        }
        quoting.read(&script[start..]);
    }
    let mut command = Command::new("/bin/sh");
    command
        .arg("-c")
        .arg(OsString::from_vec(script))
        .arg("sh")
        .args(parameters);
    command
}

/// Runs the command and waits for it. Its output goes to stderr unless `shares_stdout`.
pub fn run(format: &Format, values: &[Value], style: Style, shares_stdout: bool) -> io::Result<()> {
    let mut command = command(format, values, style);
    if !shares_stdout {
        command.stdout(io::stderr());
    }
    command.status().map(drop)
}

#[cfg(test)]
mod tests {
    use tracer_common::options::Options;

    use super::*;

    const HOSTILE: &str = "a  b'\"; printf X; $(printf Y) `printf Z` * $1 \\\n#";

    /// `STR` stands for a `%s`.
    fn format(text: &str) -> Format {
        let conversion = Piece::Conversion(Conversion {
            letter: b's',
            ..Conversion::default()
        });
        let mut pieces: Vec<_> = text
            .split("STR")
            .flat_map(|part| [Piece::Text(part.into()), conversion.clone()])
            .collect();
        pieces.pop();
        Format { pieces }
    }

    #[test]
    fn a_traced_string_stays_one_word() {
        for (words, expected) in [
            ("STR", "[@]"),
            ("'STR'", "[@]"),
            ("\"STR\"", "[@]"),
            ("x'a STR b'y STR", "[xa @ by][@]"),
            ("\"it's STR\"", "[it's @]"),
            ("'say \"STR\"'", "[say \"@\"]"),
            ("\\STR \"\\STR\" '\\STR'", "[@][@][\\@]"),
            ("\\'STR\\\"", "['@\"]"),
            ("\"$STR\"", "[$@]"),
            ("\"$(printf '<%s>' STR 'STR') STR\"", "[<@><@> @]"),
            ("\"`printf '<%s>' STR`\"", "[<@>]"),
            ("x # it's STR\nprintf '[%s]' STR", "[x][@]"),
        ] {
            let values = vec![Value::Text(HOSTILE.as_bytes().into()); 3];
            let format = format(&format!("printf '[%s]' {words}"));
            let style = Style::new(&Options::default(), false);
            let output = command(&format, &values, style).output().unwrap();
            assert_eq!(
                String::from_utf8(output.stdout).unwrap(),
                expected.replace('@', HOSTILE),
                "{words}"
            );
        }
    }

    #[test]
    fn a_string_is_refused_in_arithmetic() {
        assert!(check(&format("printf $((1 + (STR)))")).is_err());
        assert!(check(&format("printf $((1 + 2)) STR")).is_ok());
    }
}
