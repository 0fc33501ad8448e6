//! The streaming table of `row()`, whose widths are chosen before any value is known.

use tracer_common::value::{Repr, Unit};

use crate::display::table::{self, Place};
use crate::display::value;
use crate::escape::Escape;
use crate::model::{Column, Item, Role, Value};
use crate::page::{Align, Style, put};
use crate::units::{Human, without_ns};

pub fn heading(label: &str) -> String {
    Escape::one_line(without_ns(label).to_uppercase())
}

pub fn alignment(column: &Column) -> Align {
    match column.repr {
        Repr::Int(_) | Repr::Pointer | Repr::Float { .. } => Align::Right,
        _ => Align::Left,
    }
}

/// A field or a key. Sizes stay exact, and stacks are left for [`stacks`].
pub fn cell(out: &mut Vec<u8>, column: &Column, value: &Value) {
    match (value, value.number()) {
        (_, Some(time @ 0..)) if column.role == Role::Timestamp => {
            let micros = time / 1000;
            put!(out, "{}.{:06}s", micros / 1_000_000, micros % 1_000_000);
        }
        // Providers give -1 for a time that is not known.
        (_, Some(-1)) if column.unit == Some(Unit::Nanoseconds) => out.push(b'?'),
        (_, Some(time)) if column.unit == Some(Unit::Nanoseconds) => {
            put!(out, "{}", Human(time, column.unit))
        }
        (Value::Pointer(address), _) => put!(out, "{address:#x}"),
        (Value::Stack(_), _) => {}
        // An empty cell would shift the later ones, for a reader that splits on spaces.
        (Value::Text(text), _) if text.is_empty() => out.push(b'-'),
        _ => value::inline(out, Escape::OneLine, value),
    }
}

/// The stacks among `values`, to go under their line.
pub fn stacks(out: &mut Vec<u8>, style: Style, values: &[Value]) {
    let start = out.len();
    for value in values {
        if let Value::Stack(frames) = value {
            value::frames(out, style.stackindent, frames);
        }
    }
    if out.len() > start {
        out.push(b'\n');
    }
}

/// The heading that was printed last, and where it put each column.
#[derive(Default)]
pub struct Rows {
    labels: Vec<String>,
    places: Vec<Place>,
}

impl Rows {
    /// `crowded` asks for a blank line before a new heading.
    pub fn write(&mut self, out: &mut Vec<u8>, style: Style, row: &Item, crowded: bool) {
        let labels = row.columns.iter().map(|column| &column.label);
        if !self.labels.iter().eq(labels.clone()) {
            if crowded {
                out.push(b'\n');
            }
            self.labels = labels.cloned().collect();
            self.write_heading(out, row.columns);
        }
        table::line(out, &self.places, |out, at| {
            cell(out, &row.columns[at], &row.values[at])
        });
        stacks(out, style, row.values);
    }

    fn write_heading(&mut self, out: &mut Vec<u8>, columns: &[Column]) {
        let place = |column: &Column| {
            let width = column.usual_width.max(heading(&column.label).len());
            Place(
                if column.is_stack() || column.role == Role::DidNothing {
                    0
                } else {
                    width
                },
                alignment(column),
            )
        };
        self.places = columns.iter().map(place).collect();
        table::line(out, &self.places, |out, at| {
            out.extend(heading(&columns[at].label).bytes())
        });
    }
}
