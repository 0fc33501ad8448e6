//! Memory: as a hex dump for `tracemem()`, and member by member for `print()`.

use tracer_common::action::{Shape, ShapeKind, ShapeMember};

use crate::escape::c_byte;
use crate::model::Value;
use crate::page::{put, repeat};

/// The column at which `print()` starts its outermost type.
const MARGIN: usize = 44;

pub fn hex(out: &mut Vec<u8>, bytes: &[u8]) {
    put!(out, "\n{:11}", "");
    (0..16).for_each(|column| put!(out, "  {column:x}"));
    out.extend_from_slice(b"  0123456789abcdef\n");
    for (index, row) in bytes.chunks(16).enumerate() {
        put!(out, "{:10x}:", index * 16);
        row.iter().for_each(|byte| put!(out, " {byte:02x}"));
        repeat(out, b' ', 3 * (16 - row.len()) + 2);
        out.extend(row.iter().map(|&byte| {
            if matches!(byte, b' '..=b'~') {
                byte
            } else {
                b'.'
            }
        }));
        out.push(b'\n');
    }
}

/// `values` are the address and the bytes there. Members that are zero are left out, and
/// those past `limit` bytes become `...`.
pub fn typed(out: &mut Vec<u8>, shape: &Shape, values: &[Value], limit: usize) {
    let [address, Value::Bytes(bytes) | Value::Text(bytes)] = values else {
        return;
    };
    put!(
        out,
        "{:#x} = *\n{:MARGIN$}",
        address.number().unwrap_or(0),
        ""
    );
    let bytes = &bytes[..limit.min(bytes.len())];
    object(out, shape, Place { bytes, bits: None }, MARGIN);
    out.push(b'\n');
}

#[derive(Clone, Copy)]
struct Place<'a> {
    bytes: &'a [u8],
    /// A bit-field's offset in the first byte, and its width.
    bits: Option<(u32, u32)>,
}

impl Place<'_> {
    fn part(self, offset: usize, size: usize) -> Self {
        let rest = self.bytes.get(offset..).unwrap_or_default();
        Self {
            bytes: &rest[..size.min(rest.len())],
            bits: None,
        }
    }

    fn member(self, member: &ShapeMember) -> Self {
        let offset = member.bit_offset as usize / 8;
        match member.bits {
            None => self.part(offset, member.shape.size as usize),
            Some(width) => Self {
                bits: Some((member.bit_offset % 8, width.into())),
                ..self.part(offset, 9)
            },
        }
    }

    fn integer(self, signed: bool) -> i128 {
        let mut word = [0; 16];
        let length = self.bytes.len().min(16);
        word[..length].copy_from_slice(&self.bytes[..length]);
        let (offset, width) = self.bits.unwrap_or((0, 8 * length as u32));
        let spare = 128 - width.clamp(1, 128);
        let raised = u128::from_le_bytes(word) >> offset << spare;
        if signed {
            raised as i128 >> spare
        } else {
            (raised >> spare) as i128
        }
    }

    /// Whether too little is left to show: none of a compound, or not all of a scalar.
    fn is_cut(self, shape: &Shape) -> bool {
        let needed = match (&shape.kind, self.bits) {
            (ShapeKind::Array { .. } | ShapeKind::Members(_), _) => shape.size.min(1),
            (_, Some((offset, width))) => (offset + width).div_ceil(8),
            _ => shape.size,
        };
        self.bytes.len() < needed as usize
    }

    fn is_zero(self) -> bool {
        match self.bits {
            Some(_) => self.integer(false) == 0,
            None => self.bytes.iter().all(|&byte| byte == 0),
        }
    }
}

fn object(out: &mut Vec<u8>, shape: &Shape, place: Place, indent: usize) {
    let line = |out: &mut Vec<u8>, name: &str, shape: &Shape, place: Place| {
        repeat(out, b' ', indent + 1);
        if !name.is_empty() {
            put!(out, ".{name} = ");
        }
        object(out, shape, place, indent + 1);
        out.extend_from_slice(b",\n");
    };
    let ellipsis = |out: &mut Vec<u8>| put!(out, "{:indent$} ...\n", "");
    put!(out, "({})", shape.name);
    match &shape.kind {
        ShapeKind::Int(ty) => put!(out, "{}", place.integer(ty.signed)),
        ShapeKind::Char => match place.integer(true) {
            code @ 0x20..=0x7e => put!(out, "'{}'", char::from(code as u8)),
            code => put!(out, "{code}"),
        },
        ShapeKind::Float if shape.size == 4 => {
            put!(out, "{:.6}", f32::from_bits(place.integer(false) as u32))
        }
        ShapeKind::Float => put!(out, "{:.6}", f64::from_bits(place.integer(false) as u64)),
        ShapeKind::Pointer => put!(out, "{:#x}", place.integer(false)),
        ShapeKind::String => {
            out.push(b'"');
            place
                .bytes
                .iter()
                .take_while(|&&byte| byte != 0)
                .for_each(|&byte| c_byte(out, byte));
            out.push(b'"');
        }
        ShapeKind::Enum(names) => {
            let readings = [place.integer(true), place.integer(false)];
            match names
                .iter()
                .find(|(_, value)| readings.contains(&(*value).into()))
            {
                Some((name, _)) => put!(out, "{name}"),
                None => put!(out, "{}", readings[0]),
            }
        }
        ShapeKind::Array { element, length } => {
            out.extend_from_slice(b" [\n");
            let size = element.size as usize;
            for part in (0..*length as usize).map(|index| place.part(index * size, size)) {
                if part.is_cut(element) {
                    ellipsis(out);
                    break;
                }
                if element.kind == ShapeKind::Char && part.is_zero() {
                    break;
                }
                line(out, "", element, part);
            }
            put!(out, "{:indent$}]", "");
        }
        ShapeKind::Members(members) => {
            out.extend_from_slice(b" {\n");
            for member in members {
                let part = place.member(member);
                if part.is_cut(&member.shape) {
                    ellipsis(out);
                    break;
                }
                if !part.is_zero() {
                    line(out, &member.name, &member.shape, part);
                }
            }
            put!(out, "{:indent$}}}", "");
        }
    }
}
