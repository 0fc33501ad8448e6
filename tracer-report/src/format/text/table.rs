//! `table()`: joined aggregations under headings, in columns as wide as their contents.

use std::io;

use tracer_common::aggregation::AggFunction;

use super::rows::{alignment, cell, heading, stacks};
use super::screen::Screen;
use crate::display::histogram;
use crate::display::table::{self, Place};
use crate::escape::Escape;
use crate::model::{Aggregation, Cell, Column, Joined, Report, Value};
use crate::page::{Align, Page, put};
use crate::units::{Human, without_ns};

/// A key or an aggregation's result, with its position among a row's keys or cells.
#[derive(Clone, Copy)]
enum TableColumn<'a> {
    Key(&'a Column, usize),
    Result(&'a Aggregation, usize),
}

impl TableColumn<'_> {
    fn label(&self) -> &str {
        match self {
            Self::Key(column, _) => &column.label,
            Self::Result(aggregation, _) => aggregation.schema.title(),
        }
    }

    fn write(self, out: &mut Vec<u8>, key: &[Value], cells: &[&Cell]) {
        match self {
            Self::Key(column, at) => cell(out, column, &key[at]),
            Self::Result(aggregation, at)
                if aggregation.schema.function == AggFunction::Percent =>
            {
                match cells[at].count {
                    0 => out.push(b'-'),
                    _ => put!(out, "{:.1}%", cells[at].share(1000) as f64 / 10.0),
                }
            }
            Self::Result(aggregation, at) => {
                let result = aggregation.result(cells[at]);
                put!(out, "{}", Human(result.into(), aggregation.unit()));
            }
        }
    }
}

/// Stacks go under their line and histograms in sections, so neither has a column.
pub fn write(page: &mut Page, report: &Report, joined: &Joined, screen: &Screen) -> io::Result<()> {
    let (mut columns, mut histograms) = (Vec::new(), Vec::new());
    for (at, column) in report.keys().iter().enumerate() {
        columns.extend((!column.is_stack()).then_some(TableColumn::Key(column, at)));
    }
    for (at, &aggregation) in report.aggregations.iter().enumerate() {
        match aggregation.schema.buckets() {
            None => columns.push(TableColumn::Result(aggregation, at)),
            Some(_) => histograms.push((aggregation, at)),
        }
    }
    if histograms.is_empty() {
        aligned(page, joined, screen, &columns)
    } else {
        sections(page, &histograms, joined, screen, &columns)
    }
}

fn aligned(
    page: &mut Page,
    joined: &Joined,
    screen: &Screen,
    columns: &[TableColumn],
) -> io::Result<()> {
    let total = joined.rows().len();
    let room = screen.room(page).saturating_sub(1);
    let shown = if total > room {
        room.saturating_sub(1)
    } else {
        total
    };
    let rows = joined.rows().take(shown);

    let place = |column: &TableColumn| match column {
        TableColumn::Key(key, _) => Place(heading(column.label()).len(), alignment(key)),
        TableColumn::Result(..) => Place(heading(column.label()).len(), Align::Right),
    };
    let mut places: Vec<_> = columns.iter().map(place).collect();
    let mut scratch = Vec::new();
    for (key, cells) in rows.clone() {
        for (column, place) in columns.iter().zip(&mut places) {
            scratch.clear();
            column.write(&mut scratch, key, cells);
            place.fit(&scratch);
        }
    }

    table::line(&mut page.bytes, &places, |out, at| {
        out.extend(heading(columns[at].label()).bytes())
    });
    for (key, cells) in rows {
        table::line(&mut page.bytes, &places, |out, at| {
            columns[at].write(out, key, cells)
        });
        stacks(&mut page.bytes, page.style, key);
        screen.spill(page)?;
    }
    if shown < total {
        put!(&mut page.bytes, "({} more)\n", total - shown);
    }
    Ok(())
}

/// For each key: a line of `label = value`, then its histograms.
fn sections(
    page: &mut Page,
    histograms: &[(&Aggregation, usize)],
    joined: &Joined,
    screen: &Screen,
    columns: &[TableColumn],
) -> io::Result<()> {
    let mut first = true;
    for (key, cells) in joined.rows().take(screen.room(page)) {
        let out = &mut page.bytes;
        for &(aggregation, at) in histograms {
            if !std::mem::take(&mut first) {
                out.push(b'\n');
            }
            let mut separator = "";
            if aggregation.schema.name != "_" {
                let name = &aggregation.schema.name;
                Escape::OneLine.write(out, without_ns(name).as_bytes());
                separator = ": ";
            }
            for column in columns {
                out.extend_from_slice(separator.as_bytes());
                Escape::OneLine.write(out, column.label().as_bytes());
                out.extend_from_slice(b" = ");
                column.write(out, key, cells);
                separator = ", ";
            }
            if !separator.is_empty() {
                out.push(b'\n');
            }
            stacks(out, page.style, key);
            histogram::lines(out, aggregation, cells[at], true);
        }
        screen.spill(page)?;
    }
    Ok(())
}

/// Only the largest rows of its first aggregation, for a table that accompanies a profile.
pub fn write_top(page: &mut Page, report: &Report, screen: &Screen) -> io::Result<()> {
    const ROWS: usize = 10;
    let mut top = report.aggregations[0].clone();
    let more = top.rows.len().saturating_sub(ROWS);
    top.truncate(ROWS as i64, 0);
    let report = Report {
        aggregations: vec![&top],
        ..report.clone()
    };
    write(page, &report, &report.joined(), screen)?;
    if more > 0 {
        crate::page::put!(
            &mut page.bytes,
            "({more} more; --format csv has them all)\n"
        );
    }
    Ok(())
}
