//! JSON lines: a header, records and aggregations as they come, and a summary.

use std::io;
use std::time::UNIX_EPOCH;

use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::{Buckets, HDR_BITS, LogLinear};
use tracer_common::state::Loss;
use tracer_common::value::{Handle, Repr, Unit};

use crate::escape::{self, Escape};
use crate::model::*;
use crate::page::{Page, put, put_int};
use crate::sink::{Coverage, Descriptor, Sink};
use crate::{display, units};

/// Rises when a reader of the old format would misread the new.
pub const VERSION: u32 = 1;

pub const FORMAT: Descriptor = Descriptor {
    suits: |_| Ok(()),
    open,
    coverage: Coverage::Complete,
    times: true,
};

/// The parts of the present record.
#[derive(Default)]
struct Json {
    /// Up to `"text":`.
    head: Vec<u8>,
    text: Vec<u8>,
    fields: Vec<u8>,
    /// Whether there is something to write.
    pending: bool,
    scratch: Vec<u8>,
}

fn open(outline: &Outline, page: &mut Page) -> io::Result<Box<dyn Sink>> {
    let out = &mut page.bytes;
    put!(
        out,
        r#"{{"type":"header","format_version":{VERSION},"script":"#
    );
    escape::json(out, outline.script.as_bytes());
    put!(out, r#","scope":"#);
    escape::json(out, outline.scope.as_bytes());
    put!(out, r#","host":"#);
    escape::json(out, outline.host.as_bytes());
    if !outline.runs.is_empty() {
        put!(out, r#","runs":["#);
        list(out, &outline.runs, |out, run| {
            escape::json(out, run.as_bytes())
        });
        put!(out, "]");
    }
    if outline.has_printf {
        put!(out, r#","has_printf":true"#);
    }
    if let Some(period) = outline.sample_period_ns {
        put!(
            out,
            r#","sample_period_ns":{period},"only_samples":{}"#,
            outline.only_samples
        );
    }
    let unix_ns = outline
        .start
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos();
    put!(
        out,
        ",\"start_ns\":{},\"start_unix_ns\":{unix_ns}}}\n",
        outline.start_ns
    );
    Ok(Box::new(Json::default()))
}

impl Json {
    fn write_record(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.pending) {
            out.extend_from_slice(&self.head);
            escape::json(out, &self.text);
            out.extend_from_slice(br#","fields":{"#);
            out.append(&mut self.fields);
            out.extend_from_slice(b"}}\n");
            self.text.clear();
        }
    }
}

impl Sink for Json {
    fn begin_record(&mut self, _: &mut Page, firing: &Firing) {
        let Self { head, scratch, .. } = self;
        scratch.clear();
        put!(scratch, "{}", firing.probe);
        head.clear();
        head.extend_from_slice(br#"{"type":"record","probe":"#);
        escape::json(head, scratch);
        head.extend_from_slice(br#","cpu":"#);
        put_int(head, firing.cpu);
        head.extend_from_slice(br#","time_ns":"#);
        put_int(head, firing.time_ns);
        head.extend_from_slice(br#","text":"#);
        self.pending = firing.contents.bare;
    }

    fn item(&mut self, page: &mut Page, item: &Item) {
        // Each row is a record of its own.
        let row = matches!(item.kind, ItemKind::Row);
        if row {
            self.write_record(&mut page.bytes);
        }
        self.pending = true;
        display::item(&mut self.text, page.style.embedded(), item);
        for (column, each) in item.columns.iter().zip(item.values) {
            if !self.fields.is_empty() {
                self.fields.push(b',');
            }
            escape::json(&mut self.fields, column.label.as_bytes());
            self.fields.push(b':');
            value(&mut self.fields, each);
        }
        if row {
            self.write_record(&mut page.bytes);
        }
    }

    fn end_record(&mut self, page: &mut Page, _: &Firing) {
        self.write_record(&mut page.bytes);
    }

    fn report(&mut self, page: &mut Page, report: &Report) -> io::Result<()> {
        for (index, &aggregation) in report.aggregations.iter().enumerate() {
            let repeated = report.aggregations[..index]
                .iter()
                .any(|&other| std::ptr::eq(other, aggregation));
            if repeated {
                continue;
            }
            heading(&mut page.bytes, aggregation, report.end_ns);
            for (index, (key, cells)) in
                Joined::new(&[aggregation], report.order).rows().enumerate()
            {
                if index > 0 {
                    page.bytes.push(b',');
                }
                row(&mut page.bytes, aggregation, key, cells[0]);
                page.spill()?;
            }
            page.bytes.extend_from_slice(b"]}\n");
        }
        Ok(())
    }

    fn finish(&mut self, page: &mut Page, summary: &Summary) -> io::Result<()> {
        let out = &mut page.bytes;
        let Summary {
            elapsed_ns,
            faults,
            lost,
        } = summary;
        put!(
            out,
            r#"{{"type":"summary","elapsed_ns":{elapsed_ns},"faults":{faults},"lost":{{"#
        );
        // Few scripts speculate, so that counter shows only when it has something to say.
        let losses = Loss::ALL
            .iter()
            .zip(lost)
            .filter(|&(&loss, &count)| loss != Loss::Speculations || count > 0);
        list(out, losses, |out, (loss, count)| {
            put!(out, r#""{}":{count}"#, loss_name(*loss))
        });
        out.extend_from_slice(b"}}\n");
        Ok(())
    }
}

pub fn loss_name(loss: Loss) -> String {
    format!("{loss:?}").to_lowercase()
}

/// What kind of value a key is, which its JSON alone does not always tell.
pub fn type_name(repr: Repr) -> &'static str {
    match repr {
        Repr::Int(ty) if ty.signed => "int",
        Repr::Int(_) | Repr::Pointer => "uint",
        Repr::Float { .. } => "float",
        Repr::Handle(Handle::KernelStack) => "stack",
        Repr::Handle(Handle::UserStack) => "ustack",
        Repr::Handle(_) => "symbol",
        Repr::String { .. } | Repr::TailString | Repr::ProbePart(_) | Repr::Bytes { .. } => {
            "string"
        }
    }
}

fn list<T>(out: &mut Vec<u8>, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Vec<u8>, T)) {
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write(out, item);
    }
}

fn value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Float(bits) if !f64::from_bits(*bits).is_finite() => put!(out, "null"),
        Value::Int(..) | Value::Pointer(_) | Value::Float(_) => {
            display::value::inline(out, Escape::Nothing, value)
        }
        Value::Text(text) => escape::json(out, text),
        Value::Bytes(_) => {
            out.push(b'"');
            display::value::inline(out, Escape::Nothing, value);
            out.push(b'"');
        }
        Value::Symbol(frame) => escape::json(out, frame.to_string().as_bytes()),
        Value::Stack(frames) => {
            out.push(b'[');
            list(out, frames.iter(), |out, frame| {
                escape::json(out, frame.to_string().as_bytes())
            });
            out.push(b']');
        }
    }
}

fn unit(out: &mut Vec<u8>, unit: Option<Unit>) {
    match unit {
        Some(unit) => put!(out, r#""{}""#, units::name(unit)),
        None => put!(out, "null"),
    }
}

/// An aggregation's line, up to its first row.
fn heading(out: &mut Vec<u8>, aggregation: &Aggregation, end_ns: u64) {
    let schema = &aggregation.schema;
    put!(out, r#"{{"type":"aggregation","name":"#);
    escape::json(out, schema.name.as_bytes());
    put!(out, r#","function":"{}","unit":"#, schema.function.name());
    unit(out, aggregation.unit());
    match schema.buckets() {
        None | Some(Buckets::Powers) => {}
        Some(Buckets::Linear { low, step, levels }) => {
            put!(
                out,
                r#","parameters":{{"low":{low},"step":{step},"levels":{levels}}}"#
            );
        }
        Some(Buckets::LogLinear(LogLinear {
            factor,
            low,
            high,
            steps,
        })) => {
            put!(
                out,
                r#","parameters":{{"factor":{factor},"low":{low},"high":{high},"steps":{steps}}}"#
            );
        }
        Some(Buckets::Hdr) => put!(out, r#","parameters":{{"bits":{HDR_BITS}}}"#),
    }
    if aggregation.truncated {
        put!(out, r#","truncated":true"#);
    }
    if aggregation.divisor != 1 {
        put!(out, r#","divisor":{}"#, aggregation.divisor);
    }
    put!(
        out,
        r#","start_ns":{},"time_ns":{end_ns},"key_types":["#,
        aggregation.start_ns
    );
    list(out, &schema.keys, |out, column| {
        put!(out, r#""{}""#, type_name(column.repr))
    });
    put!(out, r#"],"key_units":["#);
    list(out, &schema.keys, |out, column| unit(out, column.unit));
    put!(out, r#"],"key_names":["#);
    list(out, &schema.keys, |out, column| {
        escape::json(out, column.label.as_bytes())
    });
    put!(out, r#"],"rows":["#);
}

fn row(out: &mut Vec<u8>, aggregation: &Aggregation, key: &[Value], cell: &Cell) {
    let function = aggregation.schema.function;
    out.extend_from_slice(br#"{"keys":["#);
    list(out, key, value);
    out.extend_from_slice(br#"],"value":"#);
    result(out, function, cell, aggregation.divisor);
    if aggregation.divisor != 1 {
        put!(out, r#","raw":"#);
        result(out, function, cell, 1);
    }
    if let AggFunction::Avg | AggFunction::Stddev = function {
        put!(out, r#","count":{},"sum":{}"#, cell.count, cell.sum);
    }
    if function == AggFunction::Stddev {
        // In a string, because few readers keep a 128-bit number exact.
        put!(out, r#","sum_of_squares":"{}""#, cell.spread().squares);
    }
    out.push(b'}');
}

fn result(out: &mut Vec<u8>, function: AggFunction, cell: &Cell, divisor: i64) {
    let buckets = match function {
        AggFunction::Histogram(buckets) => buckets,
        AggFunction::Min | AggFunction::Max if cell.count == 0 => return put!(out, "null"),
        _ => return put_int(out, cell.result(function).wrapping_div(divisor)),
    };
    put!(out, r#"{{"count":{}"#, cell.count.wrapping_div(divisor));
    if buckets == Buckets::Hdr {
        put!(out, r#","sum":{},"negative":{}"#, cell.sum, cell.bucket(0));
        let distribution = Distribution::of(cell);
        for (index, name) in Distribution::NAMES.iter().enumerate() {
            match distribution {
                Some(distribution) => put!(out, r#","{name}":{}"#, distribution.figures[index]),
                None => put!(out, r#","{name}":null"#),
            }
        }
    }
    put!(out, r#","buckets":["#);
    list(out, cell.filled(), |out, (bucket, count)| {
        let (lo, hi) = buckets.range(bucket).into_inner();
        put!(
            out,
            r#"{{"lo":{lo},"hi":{hi},"count":{}}}"#,
            count.wrapping_div(divisor)
        );
    });
    out.extend_from_slice(b"]}");
}
