//! Aligns cells in columns. Every table of text goes through here.
//!
//! A cell that is too wide for its column pushes the rest of its line to the right. The gaps that
//! follow shrink to one space until the line is back in step.

use crate::escape::Escape;
use crate::page::{Align, insert, width};

/// The spaces between columns.
const GAP: usize = 2;
/// A column grows no wider, so that one very long path cannot push every figure out of sight.
const MAX_WIDTH: usize = 72;

/// How wide a column is, and which side its cells keep to.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub usize, pub Align);

impl Place {
    /// Widens the column to hold a cell.
    pub fn fit(&mut self, cell: &[u8]) {
        self.0 = width(cell).min(MAX_WIDTH).max(self.0);
    }
}

/// Appends one line, with a cell for each place. `cell` is called with each one's position. A
/// column of width 0 is left out.
pub(crate) fn line(out: &mut Vec<u8>, places: &[Place], mut cell: impl FnMut(&mut Vec<u8>, usize)) {
    // The characters written so far, and where the next column starts.
    let (mut used, mut next) = (0, 0);
    for (at, &Place(columns, align)) in places.iter().enumerate() {
        if columns == 0 {
            continue;
        }
        let start = out.len();
        cell(out, at);
        if out.len() > start {
            let taken = width(&out[start..]);
            let wanted = match align {
                Align::Left => next,
                Align::Right => (next + columns).saturating_sub(taken),
            };
            let spaces = wanted.saturating_sub(used).max(usize::from(next > 0));
            insert(out, start, b' ', spaces);
            used += spaces + taken;
        }
        next += columns + GAP;
    }
    out.push(b'\n');
}

/// A small table that is gathered in memory, in columns as wide as their contents.
#[derive(Default)]
pub struct Table {
    places: Vec<Place>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Adds a line. Control characters in its cells are escaped.
    pub fn row(&mut self, cells: &[impl AsRef<[u8]>]) {
        let cells: Vec<_> = cells.iter().map(Escape::one_line).collect();
        let count = cells.len().max(self.places.len());
        self.places.resize(count, Place(0, Align::Left));
        for (place, cell) in self.places.iter_mut().zip(&cells) {
            place.fit(cell.as_bytes());
        }
        self.rows.push(cells);
    }

    /// `figures` are the positions of the columns that keep to the right.
    pub fn write(mut self, out: &mut Vec<u8>, figures: &[usize]) {
        for (at, place) in self.places.iter_mut().enumerate() {
            if figures.contains(&at) {
                place.1 = Align::Right;
            }
        }
        for row in &self.rows {
            let places = &self.places[..row.len()];
            line(out, places, |out, at| out.extend(row[at].as_bytes()));
        }
    }
}
