//! pprof's `profile.proto`, compressed with gzip.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use flate2::Compression;
use flate2::write::GzEncoder;
use indexmap::{IndexMap, IndexSet};
use prost::Message;
use tracer_common::frame::{Frame, FrameKind};
use tracer_common::value::Unit;

use super::{Collection, Profile, detailed_collector, format, functions};
use crate::escape::Escape;
use crate::sink::Descriptor;

pub const FORMAT: Descriptor =
    format(|outline, page| detailed_collector(outline, page, write, true));

/// In all of these, an `i64` that stands for text is its position in `string_table`.
#[derive(Message)]
pub struct File {
    #[prost(message, repeated, tag = "1")]
    pub sample_type: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    pub sample: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mapping: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    pub string_table: Vec<String>,
    #[prost(int64, tag = "9")]
    time_nanos: i64,
    #[prost(int64, tag = "10")]
    duration_nanos: i64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(int64, tag = "12")]
    period: i64,
    #[prost(int64, repeated, tag = "13")]
    comment: Vec<i64>,
    #[prost(int64, tag = "14")]
    default_sample_type: i64,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(int64, tag = "1")]
    pub name: i64,
    #[prost(int64, tag = "2")]
    pub unit: i64,
}

#[derive(Message)]
pub struct Sample {
    /// Innermost first.
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    pub value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(int64, tag = "1")]
    key: i64,
    #[prost(int64, tag = "2")]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "5")]
    filename: i64,
    /// Keeps readers from looking for the file, to name its code themselves.
    #[prost(bool, tag = "7")]
    has_functions: bool,
    #[prost(bool, tag = "8")]
    has_filenames: bool,
    #[prost(bool, tag = "9")]
    has_line_numbers: bool,
    #[prost(bool, tag = "10")]
    has_inline_frames: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    mapping_id: u64,
    /// The inlined calls, innermost first, and then the function that has them.
    #[prost(message, repeated, tag = "4")]
    line: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function_id: u64,
    #[prost(int64, tag = "2")]
    line: i64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(int64, tag = "2")]
    name: i64,
    #[prost(int64, tag = "4")]
    filename: i64,
}

/// Numbers strings from 0, and functions, locations and modules from 1.
#[derive(Default)]
struct Tables {
    strings: IndexSet<String>,
    /// Each with its source file.
    functions: IndexSet<(Frame, Option<Arc<str>>)>,
    /// Each as positions in `functions`, with their lines.
    locations: IndexSet<Vec<(usize, u32)>>,
}

impl Tables {
    fn string(&mut self, text: &str) -> i64 {
        let known = self.strings.get_index_of(text);
        known.unwrap_or_else(|| self.strings.insert_full(text.into()).0) as i64
    }

    fn value_type(&mut self, name: &str, unit: Option<Unit>) -> ValueType {
        let unit = match unit {
            Some(Unit::Nanoseconds) => "nanoseconds",
            Some(Unit::Bytes) => "bytes",
            None => "count",
        };
        ValueType {
            name: self.string(name),
            unit: self.string(unit),
        }
    }

    /// `frames` are outermost first: a function, and the calls that are inlined in it.
    fn location(&mut self, frames: &[Arc<Frame>]) -> u64 {
        let line = |frame: &Arc<Frame>| {
            let source = frame.source.as_ref();
            let function = (functions::of(frame), source.map(|it| it.file.clone()));
            (
                self.functions.insert_full(function).0,
                source.map_or(0, |it| it.line),
            )
        };
        let lines = frames.iter().rev().map(line).collect();
        self.locations.insert_full(lines).0 as u64 + 1
    }

    fn label(&mut self, key: &str, text: &str) -> Label {
        Label {
            key: self.string(key),
            text: self.string(text),
        }
    }

    fn finish(mut self, file: &mut File) {
        // Readers take the first for the program.
        let is_program =
            |name: &String| !matches!(&**name, "vmlinux" | "-") && !name.contains(".so");
        let all = std::mem::take(&mut self.functions);
        let program = all
            .iter()
            .map(|it| functions::library(&it.0))
            .find(is_program);
        // Each with whether it has lines.
        let mut modules = IndexMap::<String, bool>::from_iter(program.map(|it| (it, false)));
        for ((frame, source), id) in all.iter().zip(1..) {
            let name = self.string(&functions::name(frame));
            let filename = self.string(&Escape::one_line(source.as_deref().unwrap_or_default()));
            file.function.push(Function { id, name, filename });
        }
        for (lines, id) in self.locations.iter().zip(1..) {
            let module = modules.entry(functions::library(&all[lines[0].0].0));
            let line = |&(function, line): &(usize, u32)| Line {
                function_id: function as u64 + 1,
                line: line.into(),
            };
            file.location.push(Location {
                id,
                mapping_id: module.index() as u64 + 1,
                line: lines.iter().map(line).collect(),
            });
            *module.or_default() |= lines[0].1 > 0;
        }
        for ((module, &has_lines), id) in modules.iter().zip(1..) {
            file.mapping.push(Mapping {
                id,
                filename: self.string(module),
                has_functions: true,
                has_filenames: has_lines,
                has_line_numbers: has_lines,
                has_inline_frames: has_lines,
            });
        }
        file.string_table = self.strings.into_iter().collect();
    }
}

/// Declares a sample's values, and returns what makes them from a path's numbers.
fn columns(
    profiles: &[Profile],
    tables: &mut Tables,
    file: &mut File,
) -> impl Fn(&[i128]) -> Vec<i128> + use<> {
    let (mut period, mut types) = (None, Vec::new());
    match profiles {
        [] => types.push(tables.value_type("samples", None)),
        [only] => {
            types.push(tables.value_type(&only.name, only.unit));
            let extras = only.extras.iter();
            types.extend(extras.map(|extra| tables.value_type(&extra.name, extra.unit)));
            period = only.period_ns.filter(|_| only.weighs_samples());
        }
        [first, ..] => types.push(tables.value_type("total", first.unit)),
    }
    let kept = types.len();
    if let Some(period) = period {
        let time = tables.value_type("cpu", Some(Unit::Nanoseconds));
        (file.period_type, file.period) = (Some(time), period as i64);
        types.push(time);
    }
    file.default_sample_type = types[0].name;
    file.sample_type = types;
    move |numbers| {
        let time = period.map(|period| numbers[0] * i128::from(period));
        numbers[..kept].iter().copied().chain(time).collect()
    }
}

fn write(collection: &Collection, out: &mut Vec<u8>) -> io::Result<()> {
    collection.announce("");
    let (mut tables, profiles) = (Tables::default(), &collection.profiles);
    tables.string("");
    let start = collection.outline.start.duration_since(UNIX_EPOCH);
    let remarks = [collection.scope(), collection.totals()].into_iter();
    let mut file = File {
        time_nanos: start.unwrap_or_default().as_nanos() as i64,
        duration_nanos: collection.summary.elapsed_ns as i64,
        comment: remarks
            .chain(collection.warnings())
            .map(|remark| tables.string(&remark))
            .collect(),
        ..File::default()
    };
    let values = columns(profiles, &mut tables, &mut file);
    for profile in profiles {
        for (path, numbers) in &profile.paths {
            let places = (path.frames).chunk_by(|_, callee| callee.kind == FrameKind::Inlined);
            let mut location_id: Vec<_> = places.rev().map(|it| tables.location(it)).collect();
            // With no stack, as by line, the keys are all that there is to show.
            if location_id.is_empty() {
                let keys = path.labels.iter().rev().filter(|text| !text.is_empty());
                location_id.extend(keys.map(|text| tables.location(&[Frame::marker(text).into()])));
            }
            if location_id.is_empty() {
                location_id.push(tables.location(&[Arc::default()]));
            }
            let mut label: Vec<_> = (profile.label_columns.iter().zip(&path.labels))
                .filter(|(_, text)| !text.is_empty())
                .map(|(column, text)| tables.label(&column.label, text))
                .collect();
            if profiles.len() > 1 {
                label.push(tables.label("profile", &profile.name));
            }
            let value = values(numbers).into_iter();
            file.sample.push(Sample {
                location_id,
                value: value.map(|n| n.try_into().unwrap_or(i64::MAX)).collect(),
                label,
            });
        }
    }
    tables.finish(&mut file);
    let mut gzip = GzEncoder::new(out, Compression::default());
    gzip.write_all(&file.encode_to_vec())?;
    gzip.try_finish()
}
