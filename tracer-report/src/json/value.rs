//! Traced values in JSON.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tracer_common::frame::Frame;
use tracer_common::value::{Handle, IntType, Repr};

use crate::display;
use crate::model::Value;

const MARK: char = char::REPLACEMENT_CHARACTER;

/// Any bytes, as a string. A byte that is not UTF-8 becomes U+FFFD and two hex digits. So do the
/// three bytes of a real U+FFFD, which makes the encoding reversible.
#[derive(Default)]
pub struct Text<'a>(pub Cow<'a, [u8]>);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0)
            && text.is_ascii()
        {
            return serializer.serialize_str(text);
        }
        let marked = |bytes: &[u8]| -> String {
            bytes
                .iter()
                .map(|byte| format!("{MARK}{byte:02x}"))
                .collect()
        };
        let real = marked(MARK.to_string().as_bytes());
        let chunks = self.0.utf8_chunks();
        let text =
            chunks.map(|chunk| chunk.valid().replace(MARK, &real) + &marked(chunk.invalid()));
        serializer.serialize_str(&text.collect::<String>())
    }
}

impl<'de> Deserialize<'de> for Text<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(unmarked(&String::deserialize(deserializer)?).into()))
    }
}

fn unmarked(text: &str) -> Vec<u8> {
    if text.is_ascii() {
        return text.into();
    }
    let mut parts = text.split(MARK);
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let marked = part
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        bytes.extend(marked.map(|(byte, _)| byte));
        bytes.extend(marked.map_or(part, |(_, rest)| rest).as_bytes());
    }
    bytes
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = |frame: &Frame| Text(frame.to_string().into_bytes().into());
        match self {
            Self::Int(number, ty) if ty.signed => serializer.serialize_i64(*number),
            Self::Int(bits, _) => serializer.serialize_u64(*bits as u64),
            Self::Pointer(address) => serializer.serialize_u64(*address),
            Self::Float(bits) => serializer.serialize_f64(f64::from_bits(*bits)),
            Self::Text(bytes) => Text(Cow::Borrowed(bytes)).serialize(serializer),
            Self::Bytes(_) => serializer.serialize_str(&display::value::one_line(self)),
            Self::Symbol(frame) => text(frame).serialize(serializer),
            Self::Stack(frames) => serializer.collect_seq(frames.iter().map(|it| text(it))),
        }
    }
}

/// Gives the nearest value to what is written. [`ValueType::convert`] then gives it its own type.
impl<'de> Deserialize<'de> for Value<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Nearest)
    }
}

struct Nearest;

impl<'de> Visitor<'de> for Nearest {
    type Value = Value<'static>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number, a string or an array of frames")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Value::Int(number, IntType::I64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self::Value, E> {
        let ty = i64::try_from(number).map_or(IntType::U64, |_| IntType::I64);
        Ok(Value::Int(number as i64, ty))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Self::Value, E> {
        Ok(Value::Float(number.to_bits()))
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Value::Float(f64::NAN.to_bits()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Value::Text(unmarked(text).into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut texts: A) -> Result<Self::Value, A::Error> {
        let mut frames = Vec::new();
        while let Some(Text(text)) = texts.next_element()? {
            frames.push(parse_frame(&text).into());
        }
        Ok(Value::Stack(frames.into()))
    }
}

/// The reverse of [`Frame`]'s `Display`.
fn parse_frame(text: &[u8]) -> Frame {
    let text = String::from_utf8_lossy(text);
    let (module, place) =
        (text.split_once('`')).map_or((None, &*text), |(it, rest)| (Some(it), rest));
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let address = place.strip_prefix("0x").and_then(hex);
    let (function, offset) = match place.rsplit_once("+0x") {
        _ if address.is_some() => (None, address),
        Some((function, digits)) if hex(digits).is_some() => (Some(function), hex(digits)),
        _ => (Some(place), None),
    };
    let frame = Frame {
        module: module.map(Arc::from),
        function: function.map(Arc::from),
        offset,
        ..Frame::default()
    };
    Frame {
        source: frame.source_in_name(),
        ..frame
    }
}

/// What a key or a field holds, which its JSON alone does not always tell.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ValueType {
    Int,
    Uint,
    Pointer,
    Float,
    String,
    Symbol,
    Stack,
    Ustack,
}

impl ValueType {
    pub fn of(repr: Repr) -> Self {
        match repr {
            Repr::Int(ty) if ty.signed => Self::Int,
            Repr::Int(_) => Self::Uint,
            Repr::Pointer => Self::Pointer,
            Repr::Float { .. } => Self::Float,
            Repr::Handle(Handle::KernelStack) => Self::Stack,
            Repr::Handle(Handle::UserStack) => Self::Ustack,
            Repr::Handle(_) => Self::Symbol,
            Repr::String { .. } | Repr::TailString | Repr::ProbePart(_) | Repr::Bytes { .. } => {
                Self::String
            }
        }
    }

    /// For a field whose type the file does not state.
    pub fn of_value(value: &Value) -> Self {
        match value {
            Value::Int(_, ty) => Self::of(Repr::Int(*ty)),
            Value::Float(_) => Self::Float,
            Value::Stack(_) => Self::Ustack,
            _ => Self::String,
        }
    }

    pub fn repr(self) -> Repr {
        match self {
            Self::Int => Repr::Int(IntType::I64),
            Self::Uint => Repr::Int(IntType::U64),
            Self::Pointer => Repr::Pointer,
            Self::Float => Repr::Float { bytes: 8 },
            Self::String => Repr::TailString,
            Self::Symbol => Repr::Handle(Handle::UserFunction),
            Self::Stack => Repr::Handle(Handle::KernelStack),
            Self::Ustack => Repr::Handle(Handle::UserStack),
        }
    }

    /// A value that was read, as this type; `None` if it cannot be one.
    pub fn convert(self, value: Value<'static>) -> Option<Value<'static>> {
        Some(match (self, &value) {
            (Self::Int, &Value::Int(bits, _)) => Value::Int(bits, IntType::I64),
            (Self::Uint, &Value::Int(bits, _)) => Value::Int(bits, IntType::U64),
            (Self::Pointer, &Value::Int(bits, _)) => Value::Pointer(bits as u64),
            (Self::Float, Value::Int(..)) => Value::Float((value.number()? as f64).to_bits()),
            (Self::Symbol, Value::Text(text)) => Value::Symbol(parse_frame(text).into()),
            (Self::Float, Value::Float(_))
            | (Self::String, Value::Text(_))
            | (Self::Stack | Self::Ustack, Value::Stack(_)) => value,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bytes_are_read_back_and_none_is_a_control(head: Vec<u8>, tail in "[\u{fffd}\u{9b}\u{202e}a-f0-9\"\\\\]*") {
            let (text, mut out) = (Value::Text([&head, tail.as_bytes()].concat().into()), Vec::new());
            crate::json::write(&mut out, &text);
            let written = String::from_utf8(out).unwrap();
            let is_control = |it: char| it.is_control() || it == '\u{202e}';
            prop_assert!(!written.contains(is_control));
            prop_assert_eq!(serde_json::from_str::<Value>(&written).unwrap(), text);
        }
    }
}
