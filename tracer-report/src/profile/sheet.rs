//! A small table of text, in columns as wide as their contents.

use crate::page::{Align, width};
use crate::text::Line;

/// One very long name should not push the other columns out of sight.
const MAX_COLUMN: usize = 60;

pub struct Sheet {
    alignments: Vec<Align>,
    /// The headings first. An empty row is a blank line.
    rows: Vec<Vec<String>>,
}

impl Sheet {
    /// Columns of figures, then columns of names.
    pub fn new(figures: &[&str], names: &[&str]) -> Self {
        let mut alignments = vec![Align::Right; figures.len()];
        alignments.resize(figures.len() + names.len(), Align::Left);
        let headings = figures.iter().chain(names).map(|name| name.to_uppercase());
        Self {
            alignments,
            rows: vec![headings.collect()],
        }
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let mut widths = vec![0; self.alignments.len()];
        for row in &self.rows {
            for (cell, widest) in row.iter().zip(&mut widths) {
                *widest = width(cell.as_bytes()).min(MAX_COLUMN).max(*widest);
            }
        }
        for row in &self.rows {
            let mut line = Line::default();
            for ((cell, &width), &align) in row.iter().zip(&widths).zip(&self.alignments) {
                line.cell(out, (width, align), |out| out.extend(cell.as_bytes()));
            }
            out.push(b'\n');
        }
    }
}
