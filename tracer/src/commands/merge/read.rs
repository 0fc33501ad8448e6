//! Reading back what `--format json` wrote.

use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::{Buckets, HDR_BITS, LogLinear};
use tracer_common::frame::Frame;
use tracer_common::state::Loss;
use tracer_common::value::{Handle, IntType, Repr, Unit};

use super::totals;
use tracer_report::Summary;
use tracer_report::json::{VERSION, loss_name, type_name};
use tracer_report::model::{Aggregation, Cell, Column, Schema, Value};
use tracer_report::units;

const LINE_LIMIT: u64 = 1 << 30;
const TEXT: Repr = Repr::TailString;

/// One run's results.
pub struct Run {
    pub header: Header,
    pub records: Vec<Record>,
    /// Over the whole run.
    pub aggregations: IndexMap<String, Aggregation>,
    pub summary: Summary,
}

#[derive(Deserialize)]
pub struct Header {
    pub script: String,
    pub scope: String,
    pub host: String,
    pub start_ns: u64,
    pub start_unix_ns: u64,
    pub sample_period_ns: Option<u64>,
    #[serde(default)]
    pub only_samples: bool,
    #[serde(default)]
    pub has_printf: bool,
    #[serde(default)]
    runs: Vec<String>,
}

impl Header {
    /// What tells each run in the file from any other.
    pub fn runs(&self) -> Vec<String> {
        match self.runs.is_empty() {
            true => vec![format!(
                "{}/{}/{}",
                self.host, self.start_unix_ns, self.start_ns
            )],
            false => self.runs.clone(),
        }
    }
}

#[derive(Deserialize)]
pub struct Record {
    pub probe: String,
    pub cpu: u32,
    pub time_ns: u64,
    #[serde(default)]
    text: String,
    pub fields: Map<String, Json>,
}

#[derive(Deserialize)]
struct Report {
    name: String,
    function: String,
    unit: Option<String>,
    #[serde(default)]
    parameters: BTreeMap<String, i64>,
    divisor: Option<i64>,
    #[serde(default)]
    truncated: bool,
    start_ns: u64,
    key_names: Vec<String>,
    key_types: Vec<String>,
    key_units: Vec<Option<String>>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    keys: Vec<Json>,
    value: Json,
    raw: Option<Json>,
    count: Option<i64>,
    sum: Option<i64>,
    sum_of_squares: Option<String>,
}

#[derive(Deserialize)]
struct Totals {
    elapsed_ns: u64,
    faults: u64,
    lost: BTreeMap<String, u64>,
}

pub fn run(mut input: impl BufRead) -> Result<Run> {
    let mut lines = (1..).map_while(|number| {
        next_object(&mut input)
            .with_context(|| format!("line {number}"))
            .transpose()
    });
    let first = lines.next().context("it is empty")?;
    let first = first
        .ok()
        .filter(|first| first["type"] == "header")
        .context("it is not the output of `tracer --format json`")?;
    ensure!(
        first["format_version"] == VERSION,
        "it has format version {}, and this tracer reads version {VERSION}",
        first["format_version"]
    );
    let header = Header::deserialize(first).context("line 1")?;

    // A report repeats the one before it, and more, unless the aggregation was emptied between.
    let (mut records, mut whole, mut latest) = (
        Vec::new(),
        IndexMap::new(),
        IndexMap::<String, Aggregation>::new(),
    );
    while let Some(line) = lines.next().transpose()? {
        match line["type"].as_str().unwrap_or_default() {
            "record" => {
                let mut record = Record::deserialize(line)?;
                let text = std::mem::take(&mut record.text);
                if header.has_printf {
                    record
                        .fields
                        .entry("text")
                        .or_insert(text.trim_end().into());
                }
                records.push(record);
            }
            "aggregation" => {
                let report = aggregation(Report::deserialize(line)?)?;
                let start_ns = report.start_ns;
                whole
                    .entry(report.schema.name.clone())
                    .or_insert_with(|| Aggregation::new(report.schema.clone(), 0));
                match latest.insert(report.schema.name.clone(), report) {
                    Some(earlier) if earlier.start_ns != start_ns => {
                        totals::add(&mut whole, earlier)?
                    }
                    _ => {}
                }
            }
            "summary" => {
                ensure!(
                    lines.next().is_none(),
                    "it goes on after its summary; give each run a file of its own"
                );
                latest
                    .into_values()
                    .try_for_each(|report| totals::add(&mut whole, report))?;
                let Totals {
                    elapsed_ns,
                    faults,
                    lost,
                } = Totals::deserialize(line)?;
                let lost = Loss::ALL.map(|loss| lost.get(&loss_name(loss)).copied().unwrap_or(0));
                return Ok(Run {
                    header,
                    records,
                    aggregations: whole,
                    summary: Summary {
                        elapsed_ns,
                        faults,
                        lost,
                    },
                });
            }
            other => bail!(
                "it has lines of type `{}`, and only traces can be merged",
                other.escape_debug()
            ),
        }
    }
    bail!("it is cut short: it has no summary line")
}

fn next_object(input: &mut impl BufRead) -> Result<Option<Json>> {
    loop {
        let mut line = String::new();
        if input.by_ref().take(LINE_LIMIT).read_line(&mut line)? == 0 {
            return Ok(None);
        }
        ensure!(
            (line.len() as u64) < LINE_LIMIT,
            "it is longer than the limit of 1 GiB"
        );
        let line = line.trim_start_matches('\u{feff}').trim();
        match serde_json::from_str(line) {
            Err(_) if line.is_empty() => {}
            Err(error) if error.is_eof() => bail!("it is cut short"),
            object => return Ok(Some(object?)),
        }
    }
}

fn unit(name: Option<&str>) -> Option<Unit> {
    [Unit::Nanoseconds, Unit::Bytes]
        .into_iter()
        .find(|&unit| Some(units::name(unit)) == name)
}

fn aggregation(report: Report) -> Result<Aggregation> {
    let function = function(&report)
        .context("an aggregation has an unknown function or impossible parameters")?;
    let reprs = [
        Repr::Int(IntType::I64),
        Repr::Int(IntType::U64),
        Repr::Float { bytes: 8 },
        Repr::Handle(Handle::KernelStack),
        Repr::Handle(Handle::UserStack),
        Repr::Handle(Handle::UserFunction),
    ];
    let column = |((label, ty), key_unit): ((String, &String), &Option<String>)| {
        Column::new(
            &label,
            unit(key_unit.as_deref()),
            reprs
                .into_iter()
                .find(|&repr| type_name(repr) == ty)
                .unwrap_or(TEXT),
        )
    };
    let keys: Vec<_> = report
        .key_names
        .into_iter()
        .zip(&report.key_types)
        .zip(&report.key_units)
        .map(column)
        .collect();
    let mut aggregation = Aggregation::new(
        Schema::new(&report.name, function, unit(report.unit.as_deref()), keys),
        report.start_ns,
    );
    aggregation.divisor = report.divisor.filter(|&divisor| divisor != 0).unwrap_or(1);
    aggregation.truncated = report.truncated;
    for row in report.rows {
        let columns = &aggregation.schema.keys;
        ensure!(
            row.keys.len() == columns.len(),
            "a row has the wrong number of keys"
        );
        let key = row
            .keys
            .iter()
            .zip(columns)
            .map(|(json, column)| value(json, column.repr))
            .collect();
        let cell =
            cell(function, &row).context("a row lacks a figure, or has an impossible one")?;
        aggregation.rows.entry(key).or_default().absorb(&cell);
    }
    Ok(aggregation)
}

fn function(report: &Report) -> Option<AggFunction> {
    let within = |name: &str, range: std::ops::RangeInclusive<i64>| {
        report
            .parameters
            .get(name)
            .copied()
            .filter(|value| range.contains(value))
    };
    let small = |name, least| within(name, least..=65_535).map(|value| value as u32);
    let buckets = match report.function.as_str() {
        "quantize" => Buckets::Powers,
        "hdr" => within("bits", HDR_BITS.into()..=HDR_BITS.into()).map(|_| Buckets::Hdr)?,
        "lquantize" => Buckets::Linear {
            low: within("low", i32::MIN.into()..=i32::MAX.into())?,
            step: small("step", 1)?,
            levels: small("levels", 1)?,
        },
        "llquantize" => {
            let (factor, low) = (small("factor", 2)?, small("low", 0)?);
            let high = small("high", low.into())
                .filter(|high| u64::from(factor).checked_pow(high + 1).is_some())?;
            Buckets::LogLinear(LogLinear {
                factor,
                low,
                high,
                steps: small("steps", 1)?,
            })
        }
        name => {
            use AggFunction::*;
            return [Count, Sum, Min, Max, Avg, Stddev]
                .into_iter()
                .find(|function| function.name() == name);
        }
    };
    Some(AggFunction::Histogram(buckets))
}

fn cell(function: AggFunction, row: &Row) -> Option<Cell> {
    let (result, mut cell) = (row.raw.as_ref().unwrap_or(&row.value), Cell::default());
    match function {
        AggFunction::Count => cell.count = result.as_i64()?,
        AggFunction::Sum => cell.sum = result.as_i64()?,
        AggFunction::Min | AggFunction::Max if result.is_null() => {}
        AggFunction::Min => (cell.count, cell.spread_mut().min) = (1, result.as_i64()?),
        AggFunction::Max => (cell.count, cell.spread_mut().max) = (1, result.as_i64()?),
        AggFunction::Avg | AggFunction::Stddev => {
            (cell.count, cell.sum) = (row.count.filter(|&count| count >= 0)?, row.sum?);
            cell.spread_mut().squares =
                row.sum_of_squares.as_deref().unwrap_or("0").parse().ok()?;
        }
        AggFunction::Histogram(buckets) => {
            cell.count = result["count"].as_i64()?;
            for bucket in result["buckets"].as_array()? {
                cell.add_to_bucket(
                    buckets.index(bucket["lo"].as_i64()?),
                    bucket["count"].as_i64()?,
                );
            }
            if buckets == Buckets::Hdr && cell.count != 0 {
                (cell.sum, cell.spread_mut().min, cell.spread_mut().max) = (
                    result["sum"].as_i64()?,
                    result["min"].as_i64()?,
                    result["max"].as_i64()?,
                );
            }
        }
    }
    Some(cell)
}

/// How a record's field is shown, judged by its value.
pub fn repr_of(json: &Json) -> Repr {
    match json {
        Json::Number(number) if number.is_i64() => Repr::Int(IntType::I64),
        Json::Number(number) if number.is_u64() => Repr::Int(IntType::U64),
        Json::Number(_) => Repr::Float { bytes: 8 },
        Json::Array(_) => Repr::Handle(Handle::UserStack),
        _ => TEXT,
    }
}

pub fn value(json: &Json, repr: Repr) -> Value<'static> {
    match (json, repr) {
        (Json::Number(number), Repr::Int(ty)) => Value::Int(
            number
                .as_i64()
                .unwrap_or(number.as_u64().unwrap_or(0) as i64),
            ty,
        ),
        (_, Repr::Float { .. }) => Value::Float(json.as_f64().unwrap_or(f64::NAN).to_bits()),
        (Json::Array(frames), _) => Value::Stack(frames.iter().map(frame).collect()),
        (_, Repr::Handle(_)) => Value::Symbol(frame(json).into()),
        _ => Value::Text(bytes(json.as_str().unwrap_or_default()).into()),
    }
}

/// Undoes the marking of bytes that are not UTF-8.
fn bytes(text: &str) -> Vec<u8> {
    let mut parts = text.split('\u{fffd}');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        let marked = part
            .split_at_checked(2)
            .and_then(|(hex, rest)| Some((u8::from_str_radix(hex, 16).ok()?, rest)));
        bytes.extend(marked.map(|(byte, _)| byte));
        bytes.extend(marked.map_or(part, |(_, rest)| rest).as_bytes());
    }
    bytes
}

/// Undoes [`Frame`]'s `Display`.
fn frame(json: &Json) -> Frame {
    let text = json.as_str().unwrap_or_default();
    let (module, place) = text
        .split_once('`')
        .map_or((None, text), |(module, place)| (Some(module), place));
    let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let (function, offset) = match (
        place.strip_prefix("0x").and_then(hex),
        place.rsplit_once("+0x"),
    ) {
        (Some(address), _) => (None, Some(address)),
        (None, Some((function, digits))) if hex(digits).is_some() => (Some(function), hex(digits)),
        _ => (Some(place), None),
    };
    Frame {
        module: module.map(Arc::from),
        function: function.map(Arc::from),
        offset,
    }
}
