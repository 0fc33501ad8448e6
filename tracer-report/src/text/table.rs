//! `table()`: joined aggregations under headings, in columns as wide as their contents.

use std::io;

use super::histogram;
use super::rows::{Line, alignment, cell, heading, is_stack, stacks};
use super::screen::Screen;
use crate::Page;
use crate::escape::Escape;
use crate::model::{Aggregation, Cell, Column, Joined, Report, Value};
use crate::page::{Align, put, width};
use crate::units::Human;

/// One very long path should not push every row's figures out of sight.
const MAX_COLUMN: usize = 72;

/// Where a column's cells come from, and that thing's position in a row.
#[derive(Clone, Copy)]
enum Source<'a> {
    Key(&'a Column, usize),
    Result(&'a Aggregation, usize),
}

impl Source<'_> {
    fn label(&self) -> &str {
        match self {
            Self::Key(column, _) => &column.label,
            Self::Result(aggregation, _) => aggregation.schema.title(),
        }
    }

    fn write(self, out: &mut Vec<u8>, key: &[Value], cells: &[&Cell]) {
        match self {
            Self::Key(column, at) => cell(out, column, &key[at]),
            Self::Result(aggregation, at) => {
                put!(
                    out,
                    "{}",
                    Human(aggregation.result(cells[at]).into(), aggregation.unit())
                );
            }
        }
    }
}

pub fn write(page: &mut Page, report: &Report, joined: &Joined, screen: &Screen) -> io::Result<()> {
    let keys = report
        .keys()
        .iter()
        .zip(0..)
        .filter(|(column, _)| !is_stack(column));
    let results = report
        .aggregations
        .iter()
        .zip(0..)
        .filter(|(each, _)| each.schema.buckets().is_none());
    let sources: Vec<_> = keys
        .map(|(column, at)| Source::Key(column, at))
        .chain(results.map(|(aggregation, at)| Source::Result(aggregation, at)))
        .collect();
    if report
        .aggregations
        .iter()
        .any(|each| each.schema.buckets().is_some())
    {
        sections(page, report, joined, screen, &sources)
    } else {
        columns(page, joined, screen, &sources)
    }
}

fn columns(
    page: &mut Page,
    joined: &Joined,
    screen: &Screen,
    sources: &[Source],
) -> io::Result<()> {
    let total = joined.rows().len();
    let room = screen.room(page).saturating_sub(1);
    let shown = if total > room {
        room.saturating_sub(1)
    } else {
        total
    };
    let rows = joined.rows().take(shown);

    let headings: Vec<_> = sources
        .iter()
        .map(|source| heading(source.label()))
        .collect();
    let mut places: Vec<_> = sources
        .iter()
        .zip(&headings)
        .map(|(source, heading)| match source {
            Source::Key(column, _) => (heading.len(), alignment(column)),
            Source::Result(..) => (heading.len(), Align::Right),
        })
        .collect();
    let mut scratch = Vec::new();
    for (key, cells) in rows.clone() {
        for (source, (columns, _)) in sources.iter().zip(&mut places) {
            scratch.clear();
            source.write(&mut scratch, key, cells);
            *columns = width(&scratch).min(MAX_COLUMN).max(*columns);
        }
    }

    let mut line = Line::default();
    for (heading, &place) in headings.iter().zip(&places) {
        line.cell(&mut page.bytes, place, |out| {
            Escape::OneLine.write(out, heading.as_bytes())
        });
    }
    page.bytes.push(b'\n');
    for (key, cells) in rows {
        let mut line = Line::default();
        for (source, &place) in sources.iter().zip(&places) {
            line.cell(&mut page.bytes, place, |out| source.write(out, key, cells));
        }
        page.bytes.push(b'\n');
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
    report: &Report,
    joined: &Joined,
    screen: &Screen,
    sources: &[Source],
) -> io::Result<()> {
    let histograms: Vec<_> = report
        .aggregations
        .iter()
        .zip(0..)
        .filter(|(each, _)| each.schema.buckets().is_some())
        .collect();
    let mut first = true;
    for (key, cells) in joined.rows().take(screen.room(page)) {
        let out = &mut page.bytes;
        for &(aggregation, at) in &histograms {
            if !std::mem::take(&mut first) {
                out.push(b'\n');
            }
            let mut separator = "";
            if aggregation.schema.name != "_" {
                let name = &aggregation.schema.name;
                Escape::OneLine.write(out, name.strip_suffix("_ns").unwrap_or(name).as_bytes());
                separator = ": ";
            }
            for source in sources {
                out.extend_from_slice(separator.as_bytes());
                Escape::OneLine.write(out, source.label().as_bytes());
                out.extend_from_slice(b" = ");
                source.write(out, key, cells);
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
