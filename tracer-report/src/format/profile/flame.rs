//! A flame graph in SVG.

use std::io;

use inferno::flamegraph::{self, Options, TextTruncateDirection};
use tracer_common::value::Unit;

use super::colours::{self, Colours};
use super::{Collection, collector, folded, format};
use crate::sink::Descriptor;

pub const FORMAT: Descriptor = format(|outline, page| collector(outline, page, draw));

fn draw(collection: &Collection, out: &mut Vec<u8>) -> io::Result<()> {
    collection.announce("");
    let remarks = [collection.scope()]
        .into_iter()
        .chain(collection.warnings());
    let mut colours = Colours::default();
    let lines = folded::lines(collection, Some(&mut colours));
    let mut options = Options::default();
    options.title = collection.totals();
    options.subtitle = Some(remarks.collect::<Vec<_>>().join("; "));
    options.count_name = folded::unit(collection).into();
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.deterministic = true;
    options.palette_map = Some(&mut colours.0);
    if collection
        .profiles
        .iter()
        .any(|it| it.unit == Some(Unit::Nanoseconds))
    {
        options.title += &format!(" ({})", colours::KEY);
    }
    let drawn = flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), out);
    // With no stacks inferno draws a picture that says so, and also fails.
    if lines.is_empty() { Ok(()) } else { drawn }
}
