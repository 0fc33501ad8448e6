//! The numeric conversions of `printf`.

use tracer_common::format::Conversion;
use tracer_common::value::IntType;

use super::printf::Size;
use crate::page::{insert, put, put_int};

/// Writes a sign and digits, with zeros between them up to the width if `fill`.
fn signed(out: &mut Vec<u8>, prefix: &str, fill: Option<usize>, digits: impl FnOnce(&mut Vec<u8>)) {
    out.extend_from_slice(prefix.as_bytes());
    let start = out.len();
    digits(out);
    if let Some(width) = fill {
        let missing = width.saturating_sub(prefix.len() + out.len() - start);
        insert(out, start, b'0', missing);
    }
}

fn sign(conversion: &Conversion, negative: bool) -> &'static str {
    match conversion {
        _ if negative => "-",
        Conversion { plus: true, .. } => "+",
        Conversion { space: true, .. } => " ",
        _ => "",
    }
}

pub fn integer(out: &mut Vec<u8>, conversion: &Conversion, size: Size, bits: i64, mut ty: IntType) {
    let letter = conversion.letter;
    let decimal = matches!(letter, b'd' | b'i');
    ty.bytes = conversion
        .length
        .map_or(ty.bytes, |length| length.clamp(1, ty.bytes));
    ty.signed &= decimal;
    let number = ty.narrow(bits);
    let magnitude = if ty.signed {
        number.unsigned_abs()
    } else {
        number as u64
    };
    let prefix = match letter {
        _ if decimal => sign(conversion, ty.signed && number < 0),
        _ if !conversion.alternate || magnitude == 0 => "",
        b'x' | b'p' => "0x",
        b'X' => "0X",
        _ => "",
    };
    let fill = size
        .zero_fill(conversion)
        .filter(|_| size.precision.is_none());
    signed(out, prefix, fill, |out| {
        let start = out.len();
        match letter {
            b'o' if conversion.alternate && magnitude != 0 => put!(out, "0{magnitude:o}"),
            b'o' => put!(out, "{magnitude:o}"),
            b'x' | b'p' => put!(out, "{magnitude:x}"),
            b'X' => put!(out, "{magnitude:X}"),
            _ => put_int(out, magnitude),
        }
        if let Some(precision) = size.precision {
            let missing = precision.saturating_sub(out.len() - start);
            insert(out, start, b'0', missing);
        }
        if conversion.grouped && (decimal || letter == b'u') {
            for at in (start + 1..out.len().saturating_sub(2)).rev().step_by(3) {
                out.insert(at, b',');
            }
        }
    });
}

pub fn float(out: &mut Vec<u8>, conversion: &Conversion, size: Size, number: f64) {
    let precision = size.precision.unwrap_or(6);
    let magnitude = number.abs();
    let scientific = |precision: usize| {
        let text = format!("{magnitude:.precision$e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
        (mantissa.to_owned(), exponent.parse::<i32>().ok())
    };
    let letter = conversion.letter.to_ascii_lowercase();
    let (mut digits, exponent) = match letter {
        _ if !number.is_finite() => (magnitude.to_string().to_lowercase(), None),
        b'e' => scientific(precision),
        b'g' => match scientific(precision.max(1) - 1) {
            (_, Some(exponent)) if (-4..precision.max(1) as i32).contains(&exponent) => {
                let decimals = (precision.max(1) as i32 - 1 - exponent) as usize;
                (format!("{magnitude:.decimals$}"), None)
            }
            far_from_one => far_from_one,
        },
        _ => (format!("{magnitude:.precision$}"), None),
    };
    if letter == b'g' && !conversion.alternate && digits.contains('.') {
        digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
    }
    if let Some(exponent) = exponent {
        digits += &format!("e{exponent:+03}");
    }
    if conversion.letter.is_ascii_uppercase() {
        digits.make_ascii_uppercase();
    }
    let prefix = sign(conversion, number.is_sign_negative());
    let fill = size.zero_fill(conversion).filter(|_| number.is_finite());
    signed(out, prefix, fill, |out| {
        out.extend_from_slice(digits.as_bytes())
    });
}
