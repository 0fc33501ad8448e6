//! Values in their default forms.

use std::sync::Arc;

use tracer_common::frame::Frame;

use super::dump;
use crate::Style;
use crate::escape::Escape;
use crate::model::Value;
use crate::page::{Align, padded, put, put_int, repeat};

/// A value with no padding. A stack's frames are separated by semicolons.
pub fn inline(out: &mut Vec<u8>, escape: Escape, value: &Value) {
    match value {
        Value::Int(number, ty) if ty.signed => put_int(out, *number),
        Value::Int(number, _) => put_int(out, *number as u64),
        Value::Pointer(address) => put_int(out, *address),
        Value::Float(bits) => put!(out, "{}", f64::from_bits(*bits)),
        Value::Text(text) => escape.write(out, text),
        Value::Bytes(bytes) => bytes.iter().for_each(|byte| put!(out, "{byte:02x}")),
        Value::Symbol(symbol) => frame(out, symbol),
        Value::Stack(frames) => {
            for (index, each) in frames.iter().enumerate() {
                if index > 0 {
                    out.push(b';');
                }
                frame(out, each);
            }
        }
    }
}

/// The same as a string, with control characters escaped.
pub fn one_line(value: &Value) -> String {
    let mut out = Vec::new();
    inline(&mut out, Escape::OneLine, value);
    String::from_utf8_lossy(&out).into_owned()
}

/// Names come from files that other users control, so they are escaped wherever they go.
fn frame(out: &mut Vec<u8>, frame: &Frame) {
    let start = out.len();
    put!(out, "{frame}");
    if !out[start..].iter().all(|byte| matches!(byte, b' '..=b'~')) {
        let name = out.split_off(start);
        Escape::OneLine.write(out, &name);
    }
}

/// A frame a line.
pub fn frames(out: &mut Vec<u8>, indent: usize, frames: &[Arc<Frame>]) {
    for each in frames {
        repeat(out, b' ', indent);
        frame(out, each);
        out.push(b'\n');
    }
}

/// `value` in a column, after `gap`; or on lines of its own, if it is a stack or raw bytes.
fn column(out: &mut Vec<u8>, style: Style, value: &Value, (gap, width): (usize, usize)) {
    let align = match value {
        Value::Bytes(bytes) => return dump::hex(out, bytes),
        Value::Text(bytes) if style.rawbytes => return dump::hex(out, bytes),
        Value::Stack(stack) => {
            out.push(b'\n');
            return frames(out, style.stackindent, stack);
        }
        Value::Text(_) | Value::Symbol(_) => Align::Left,
        Value::Int(..) | Value::Pointer(_) | Value::Float(_) => Align::Right,
    };
    repeat(out, b' ', gap);
    padded(out, width, align, |out| {
        inline(out, Escape::on_terminal(style.terminal), value)
    });
}

/// As `trace()` shows it.
pub fn traced(out: &mut Vec<u8>, style: Style, value: &Value) {
    let place = match value {
        Value::Symbol(_) => (2, 50),
        _ if style.quiet => (0, 0),
        Value::Text(_) => (2, 33),
        Value::Int(_, ty) => match ty.bytes {
            1 => (1, 3),
            2 => (1, 5),
            4 => (1, 10),
            _ => (1, if ty.signed { 19 } else { 20 }),
        },
        _ => (1, 20),
    };
    column(out, style, value, place);
}

/// As the key of an aggregation.
pub fn key(out: &mut Vec<u8>, style: Style, value: &Value) {
    let Some((bits, mut ty)) = value.bits() else {
        return column(out, style, value, (2, 50));
    };
    let width = match ty.bytes {
        1 => 3,
        2 => 5,
        4 => 8,
        _ => 16,
    };
    ty.signed &= ty.bytes > 2;
    column(out, style, &Value::Int(ty.narrow(bits), ty), (1, width));
}
