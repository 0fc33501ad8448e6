//! The deterministic subroutines: how each is called, and what it should give.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::evaluate::Value;
use super::generate::USER_TEXT;
use super::tree::{Type, signed, unsigned};

#[derive(Clone, Copy)]
pub enum Parameter {
    Text,
    /// Any number.
    Number,
    /// A number near the bounds of a string.
    Position,
    Character,
    Base,
}

pub struct Subroutine {
    pub name: &'static str,
    /// If not a plain call, the expression around it, with `#` for the arguments.
    pub form: &'static str,
    pub parameters: &'static [Parameter],
    pub result: Type,
    pub meaning: fn(&[Value]) -> Value,
}

impl Subroutine {
    pub fn can_be_null(&self) -> bool {
        ["strstr", "strchr", "strrchr", "strtok"].contains(&self.name)
    }

    pub fn needs_the_workload(&self) -> bool {
        self.form.contains("arg5")
    }
}

#[rustfmt::skip]
pub static ALL: &[Subroutine] = {
    use Parameter::{Base, Character, Number, Position, Text};
    const STRING: Type = Type::Text;
    const fn plain(
        name: &'static str, parameters: &'static [Parameter], result: Type,
        meaning: fn(&[Value]) -> Value,
    ) -> Subroutine {
        Subroutine { name, form: "", parameters, result, meaning }
    }
    /// Calls something on sixteen bytes of memory, the first eight of which are the argument.
    macro_rules! on_memory {
        ($call:literal) => {
            concat!("(this->word = #, this->memory = alloca(16), *this->memory = this->word, ", $call, ")")
        };
    }
    &[
        plain("strlen", &[Text], unsigned(64), |a| (a[0].text().len() as i64).into()),
        plain("strjoin", &[Text, Text], STRING, |a| [a[0].text(), a[1].text()].concat().into()),
        plain("substr", &[Text, Position], STRING, substr),
        plain("substr", &[Text, Position, Position], STRING, substr),
        plain("index", &[Text, Text], signed(32), index),
        plain("index", &[Text, Text, Position], signed(32), index),
        plain("rindex", &[Text, Text], signed(32), rindex),
        plain("rindex", &[Text, Text, Position], signed(32), rindex),
        plain("strstr", &[Text, Text], STRING, |a| rest(a, a[0].text().find(a[1].text()))),
        plain("strchr", &[Text, Character], STRING, |a| rest(a, a[0].text().find(character(a)))),
        plain("strrchr", &[Text, Character], STRING, |a| rest(a, a[0].text().rfind(character(a)))),
        plain("strtok", &[Text, Text], STRING, |a| token(a[0].text(), a[1].text(), 0)),
        Subroutine {
            form: r#"(strtok(#, "/ "), strtok(NULL, "/ "))"#,
            ..plain("strtok", &[Text], STRING, |a| token(a[0].text(), "/ ", 1))
        },
        plain("basename", &[Text], STRING, |a| split_path(a[0].text()).1.into()),
        plain("dirname", &[Text], STRING, |a| split_path(a[0].text()).0.into()),
        plain("cleanpath", &[Text], STRING, |a| cleanpath(a[0].text()).into()),
        plain("lltostr", &[Number], STRING, |a| a[0].number().to_string().into()),
        plain("lltostr", &[Number, Base], STRING, |a| lltostr(a[0].number(), a[1].number()).into()),
        plain("toupper", &[Text], STRING, |a| a[0].text().to_uppercase().into()),
        plain("tolower", &[Text], STRING, |a| a[0].text().to_lowercase().into()),
        plain("htons", &[Number], unsigned(16), swap::<16>),
        plain("htonl", &[Number], unsigned(32), swap::<32>),
        plain("htonll", &[Number], unsigned(64), swap::<64>),
        plain("ntohs", &[Number], unsigned(16), swap::<16>),
        plain("ntohl", &[Number], unsigned(32), swap::<32>),
        plain("ntohll", &[Number], unsigned(64), swap::<64>),
        plain("getmajor", &[Number], unsigned(32), |a| (a[0].number() >> 20 & 0xfff).into()),
        plain("getminor", &[Number], unsigned(32), |a| (a[0].number() & 0xfffff).into()),
        Subroutine {
            form: "stringof((char *)strjoin(#))",
            ..plain("stringof", &[Text, Text], STRING, |a| [a[0].text(), a[1].text()].concat().into())
        },
        Subroutine {
            form: on_memory!("inet_ntoa(this->memory)"),
            ..plain("inet_ntoa", &[Number], STRING, ipv4)
        },
        Subroutine {
            form: on_memory!("inet_ntop(2, this->memory)"),
            ..plain("inet_ntop", &[Number], STRING, ipv4)
        },
        Subroutine {
            form: on_memory!("inet_ntoa6(this->memory)"),
            ..plain("inet_ntoa6", &[Number], STRING, |a| {
                Ipv6Addr::from(u128::from(a[0].number() as u64).to_le_bytes()).to_string().into()
            })
        },
        Subroutine {
            form: on_memory!("link_ntop(1, this->memory)"),
            ..plain("link_ntop", &[Number], STRING, |a| {
                a[0].number().to_le_bytes().map(|byte| format!("{byte:02x}"))[..6].join(":").into()
            })
        },
        Subroutine {
            form: on_memory!("bcopy(this->memory, this->memory + 1, 3), this->memory[1]"),
            ..plain("bcopy", &[Number], unsigned(64), |a| (a[0].number() & 0xff_ffff).into())
        },
        Subroutine {
            form: "(*(uint8_t *)copyin(arg5 + (# & 7), 1))",
            ..plain("copyin", &[Number], unsigned(8), user_byte)
        },
        Subroutine {
            form: on_memory!("copyinto(arg5 + (this->word & 7), 1, this->memory), *(uint8_t *)this->memory"),
            ..plain("copyinto", &[Number], unsigned(8), user_byte)
        },
        Subroutine {
            form: "copyinstr(arg5, # & 31)",
            ..plain("copyinstr", &[Number], STRING, |a| {
                USER_TEXT[..USER_TEXT.len().min(a[0].number() as usize & 31)].into()
            })
        },
    ]
};

fn position(value: &Value) -> i64 {
    signed(32).wrap(value.number())
}

fn character(a: &[Value]) -> char {
    a[1].number() as u8 as char
}

fn substr(a: &[Value]) -> Value {
    let (text, index) = (a[0].text(), position(&a[1]));
    let length = text.len() as i64;
    let start = if index < 0 { length + index } else { index };
    let end = match a.get(2).map(position) {
        None => length,
        Some(count @ ..0) => length + count,
        Some(count) => start + count,
    };
    let kept = text
        .chars()
        .zip(0..)
        .filter(|(_, n)| (start..end).contains(n));
    kept.map(|(c, _)| c).collect::<String>().into()
}

fn matches(a: &[Value]) -> impl Iterator<Item = i64> {
    let (text, needle) = (a[0].text(), a[1].text());
    (0..=text.len() as i64).filter(move |&at| text[at as usize..].starts_with(needle))
}

fn index(a: &[Value]) -> Value {
    let from = a.get(2).map_or(0, position).min(a[0].text().len() as i64);
    matches(a).find(|&at| at >= from).unwrap_or(-1).into()
}

/// The empty string is found even before the start.
fn rindex(a: &[Value]) -> Value {
    let last = a.get(2).map_or(i64::MAX, position);
    let none = if a[1].text().is_empty() { 0 } else { -1 };
    let found = matches(a).filter(|&at| at <= last).last();
    found.unwrap_or(none).into()
}

fn rest(a: &[Value], from: Option<usize>) -> Value {
    Value::Text(from.map(|from| a[0].text()[from..].into()))
}

fn token(text: &str, delimiters: &str, which: usize) -> Value {
    let pieces = text.split(|c| delimiters.contains(c));
    let token = pieces.filter(|piece| !piece.is_empty()).nth(which);
    Value::Text(token.map(String::from))
}

fn split_path(path: &str) -> (&str, &str) {
    let nothing = if path.starts_with('/') { "/" } else { "." };
    let trimmed = path.trim_end_matches('/');
    let (folder, name) = trimmed.rsplit_once('/').unwrap_or(("", trimmed));
    [folder.trim_end_matches('/'), name]
        .map(|part| if part.is_empty() { nothing } else { part })
        .into()
}

fn cleanpath(path: &str) -> String {
    let (absolute, mut names) = (path.starts_with('/'), Vec::new());
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.last().is_some_and(|&last| last != "..") => _ = names.pop(),
            ".." if absolute => {}
            _ => names.push(name),
        }
    }
    match names.join("/") {
        joined if absolute => format!("/{joined}"),
        joined if joined.is_empty() && !path.is_empty() => ".".into(),
        joined => joined,
    }
}

fn lltostr(number: i64, base: i64) -> String {
    match base {
        2 => format!("{number:b}"),
        8 if number != 0 => format!("0{number:o}"),
        16 => format!("{number:#x}"),
        _ => number.to_string(),
    }
}

fn swap<const BITS: u32>(a: &[Value]) -> Value {
    (((a[0].number() as u64).swap_bytes() >> (64 - BITS)) as i64).into()
}

fn ipv4(a: &[Value]) -> Value {
    let bytes = (a[0].number() as u32).to_le_bytes();
    Ipv4Addr::from(bytes).to_string().into()
}

fn user_byte(a: &[Value]) -> Value {
    i64::from(USER_TEXT.as_bytes()[a[0].number() as usize & 7]).into()
}
