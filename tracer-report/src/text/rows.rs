//! The streaming table of `row()`, whose widths are chosen before any value is known.

use tracer_common::value::{Repr, Unit};

use super::value;
use crate::Style;
use crate::escape::Escape;
use crate::model::{Column, Item, Value};
use crate::page::{Align, insert, put, width};
use crate::units::Human;

/// Between columns. A cell that overflows narrows it to one space, until the line is back in step.
const GAP: usize = 2;

/// Usual widths, by the last word of a label.
const NUMBER_WIDTHS: &[(&[&str], usize)] = &[
    (
        &[
            "cpu", "fd", "err", "errno", "prio", "sig", "signal", "status",
        ],
        3,
    ),
    (&["uid", "gid", "port", "lport", "rport"], 5),
    (&["pid", "ppid", "tid"], 7),
    (&["ret", "result", "count"], 6),
];
const TEXT_WIDTHS: &[(&[&str], usize)] = &[
    (&["d", "dir", "rw"], 1),
    (&["op", "state", "fs", "type"], 7),
    (
        &["device", "dev", "disk", "error", "err", "errno", "user"],
        9,
    ),
    (&["comm", "pcomm", "execname", "owner", "waker"], 15),
    (&["path", "pathname", "file", "args", "psargs"], 40),
];

/// A label as a heading. Cells carry a time's unit, so the heading drops it.
pub fn heading(label: &str) -> String {
    label.strip_suffix("_ns").unwrap_or(label).to_uppercase()
}

pub fn alignment(column: &Column) -> Align {
    match column.repr {
        Repr::Int(_) | Repr::Pointer | Repr::Float { .. } => Align::Right,
        _ => Align::Left,
    }
}

/// A point in time needs all its digits, where a length of time needs four.
fn is_instant(column: &Column) -> bool {
    column.unit == Some(Unit::Nanoseconds)
        && matches!(
            column.label.as_str(),
            "time_ns" | "timestamp" | "walltimestamp" | "at_ns"
        )
}

/// A field or a key. Sizes stay exact, and stacks are left for [`stacks`].
pub fn cell(out: &mut Vec<u8>, column: &Column, value: &Value) {
    match (value, value.number()) {
        (_, Some(time @ 0..)) if is_instant(column) => {
            put!(
                out,
                "{}.{:06}s",
                time / 1_000_000_000,
                time / 1000 % 1_000_000
            );
        }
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

pub fn is_stack(column: &Column) -> bool {
    use tracer_common::value::Handle::{KernelStack, UserStack};
    matches!(column.repr, Repr::Handle(KernelStack | UserStack))
}

fn usual_width(column: &Column) -> usize {
    let word = column.label.rsplit('_').next().unwrap_or_default();
    let listed = |widths: &[(&[&str], usize)]| {
        widths
            .iter()
            .find(|(words, _)| words.contains(&word))
            .map(|&(_, width)| width)
    };
    match column.repr {
        _ if is_instant(column) => 14,
        Repr::Int(_) if column.unit.is_some() => 8,
        Repr::Int(ty) => listed(NUMBER_WIDTHS).unwrap_or((3 * usize::from(ty.bytes)).min(10)),
        Repr::Pointer => 18,
        Repr::Float { .. } => 10,
        Repr::Handle(_) => 32,
        Repr::Bytes { size } => 2 * size as usize,
        Repr::String { .. } | Repr::TailString | Repr::ProbePart(_) => {
            listed(TEXT_WIDTHS).unwrap_or(16)
        }
    }
}

/// Lays cells out from left to right, with no spaces after the last.
#[derive(Default)]
pub struct Line {
    /// The columns written so far, and where the next cell should start.
    used: usize,
    next: usize,
}

impl Line {
    pub fn cell(
        &mut self,
        out: &mut Vec<u8>,
        (columns, align): (usize, Align),
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let start = out.len();
        write(out);
        let taken = width(&out[start..]);
        let wanted = match align {
            Align::Left => self.next,
            Align::Right => (self.next + columns).saturating_sub(taken),
        };
        let spaces = wanted
            .saturating_sub(self.used)
            .max(usize::from(self.next > 0));
        insert(out, start, b' ', spaces);
        self.used += spaces + taken;
        self.next += columns + GAP;
    }
}

#[derive(Default)]
pub struct Rows {
    /// The columns of the latest heading, and their places.
    labels: Vec<String>,
    places: Vec<(usize, Align)>,
}

impl Rows {
    pub fn write(&mut self, out: &mut Vec<u8>, style: Style, row: &Item, crowded: bool) {
        if !self
            .labels
            .iter()
            .eq(row.columns.iter().map(|column| &column.label))
        {
            if crowded {
                out.push(b'\n');
            }
            self.head(out, row.columns);
        }
        let mut line = Line::default();
        for ((column, value), &place) in row.columns.iter().zip(row.values).zip(&self.places) {
            if !is_stack(column) {
                line.cell(out, place, |out| cell(out, column, value));
            }
        }
        out.push(b'\n');
        stacks(out, style, row.values);
    }

    fn head(&mut self, out: &mut Vec<u8>, columns: &[Column]) {
        *self = Self::default();
        let mut line = Line::default();
        for column in columns {
            let heading = heading(&column.label);
            let place = (usual_width(column).max(heading.len()), alignment(column));
            if !is_stack(column) {
                line.cell(out, place, |out| {
                    Escape::OneLine.write(out, heading.as_bytes())
                });
            }
            self.labels.push(column.label.clone());
            self.places.push(place);
        }
        out.push(b'\n');
    }
}
