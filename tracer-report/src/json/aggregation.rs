//! An aggregation's line, which holds enough to add it to another exactly.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::{Buckets, HDR_BITS, LogLinear};

use super::{UnitName, ValueType, as_object, column, is_default, known_unit};
use crate::model::{Aggregation, Cell, Column, Distribution, Schema, Value};

#[derive(Serialize, Deserialize)]
pub struct AggregationLine {
    name: String,
    function: String,
    unit: Option<UnitName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parameters: Option<Parameters>,
    #[serde(default, skip_serializing_if = "is_default")]
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    divisor: Option<i64>,
    start_ns: u64,
    #[serde(default)]
    pub(super) time_ns: u64,
    key_types: Vec<ValueType>,
    key_units: Vec<Option<UnitName>>,
    key_names: Vec<String>,
    /// Last, so that a writer can append them one at a time.
    rows: Vec<RowObject<'static>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged, expecting = "a histogram has impossible parameters")]
enum Parameters {
    LogLinear {
        factor: u32,
        low: u32,
        high: u32,
        steps: u32,
    },
    Linear {
        low: i64,
        step: u32,
        levels: u32,
    },
    Hdr {
        bits: u32,
    },
}

#[derive(Serialize, Deserialize)]
pub struct RowObject<'a> {
    keys: Cow<'a, [Value<'static>]>,
    value: Outcome,
    /// The value before `normalize()`.
    #[serde(skip_serializing_if = "Option::is_none")]
    raw: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sum: Option<i64>,
    /// In a string, because few readers keep a 128-bit number exact.
    #[serde(skip_serializing_if = "Option::is_none")]
    sum_of_squares: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "a row's value is not an integer, a histogram or null"
)]
enum Outcome {
    Number(i64),
    Histogram(Box<Histogram>),
    /// The `min` or `max` of no values.
    Null,
}

#[derive(Serialize, Deserialize)]
struct Histogram {
    count: i64,
    /// Of `hdr()`: `sum`, `negative`, and the figures of a [`Distribution`].
    #[serde(flatten, with = "as_object")]
    figures: Vec<(Cow<'static, str>, Option<i64>)>,
    buckets: Vec<Bucket>,
}

#[derive(Serialize, Deserialize)]
struct Bucket {
    lo: i64,
    hi: i64,
    count: i64,
}

impl AggregationLine {
    /// The line with no rows.
    pub fn heading(aggregation: &Aggregation, time_ns: u64) -> Self {
        let schema = &aggregation.schema;
        let key_type = |key: &Column| match ValueType::of(key.repr) {
            ValueType::Pointer => ValueType::Uint,
            other => other,
        };
        let parameters = |buckets| match buckets {
            Buckets::Powers => None,
            Buckets::Linear { low, step, levels } => Some(Parameters::Linear { low, step, levels }),
            Buckets::LogLinear(LogLinear {
                factor,
                low,
                high,
                steps,
            }) => Some(Parameters::LogLinear {
                factor,
                low,
                high,
                steps,
            }),
            Buckets::Hdr => Some(Parameters::Hdr { bits: HDR_BITS }),
        };
        Self {
            name: schema.name.clone(),
            function: schema.function.name().into(),
            unit: aggregation.unit().map(Into::into),
            parameters: schema.buckets().and_then(parameters),
            truncated: aggregation.truncated,
            divisor: Some(aggregation.divisor).filter(|&divisor| divisor != 1),
            start_ns: aggregation.start_ns,
            time_ns,
            key_types: schema.keys.iter().map(key_type).collect(),
            key_units: schema
                .keys
                .iter()
                .map(|key| key.unit.map(Into::into))
                .collect(),
            key_names: schema.keys.iter().map(|key| key.label.clone()).collect(),
            rows: Vec::new(),
        }
    }

    pub fn into_aggregation(self) -> Result<Aggregation> {
        let function = self
            .function()
            .context("an aggregation has an unknown function or impossible parameters")?;
        let described = self
            .key_names
            .iter()
            .zip(&self.key_types)
            .zip(&self.key_units);
        let keys = described.map(|((name, &ty), unit)| column(name, ty, unit));
        let schema = Schema::new(&self.name, function, known_unit(&self.unit), keys.collect());
        let mut aggregation = Aggregation::new(schema, self.start_ns);
        aggregation.divisor = self.divisor.filter(|&divisor| divisor != 0).unwrap_or(1);
        aggregation.truncated = self.truncated;
        for row in self.rows {
            let cell = row
                .cell(function)
                .context("a row lacks a figure, or has an impossible one")?;
            let fits = row.keys.len() == aggregation.schema.keys.len();
            ensure!(fits, "a row has the wrong number of keys");
            let keys = row.keys.into_owned().into_iter().zip(&self.key_types);
            let key: Option<_> = keys.map(|(value, ty)| ty.convert(value)).collect();
            let key = key.context("a key does not have the type that `key_types` gives it")?;
            aggregation.rows.entry(key).or_default().absorb(&cell);
        }
        Ok(aggregation)
    }

    /// `None` for parameters that the compiler would have refused.
    fn function(&self) -> Option<AggFunction> {
        use AggFunction::*;
        let small = |numbers: [u32; 2]| numbers.iter().all(|it| (1..=65_535).contains(it));
        let buckets = match self.parameters {
            None => Buckets::Powers,
            Some(Parameters::Hdr { bits: HDR_BITS }) => Buckets::Hdr,
            Some(Parameters::Linear { low, step, levels })
                if small([step, levels]) && i32::try_from(low).is_ok() =>
            {
                Buckets::Linear { low, step, levels }
            }
            Some(Parameters::LogLinear {
                factor: factor @ 2..,
                low,
                high,
                steps,
            }) if small([factor, steps])
                && low <= high
                && u64::from(factor)
                    .checked_pow(high.saturating_add(1))
                    .is_some() =>
            {
                Buckets::LogLinear(LogLinear {
                    factor,
                    low,
                    high,
                    steps,
                })
            }
            Some(_) => return None,
        };
        let all = [
            Count,
            Sum,
            Min,
            Max,
            Avg,
            Stddev,
            Percent,
            Histogram(buckets),
        ];
        all.into_iter().find(|it| it.name() == self.function)
    }
}

impl<'a> RowObject<'a> {
    pub fn new(aggregation: &Aggregation, keys: &'a [Value<'static>], cell: &Cell) -> Self {
        let (function, divisor) = (aggregation.schema.function, aggregation.divisor);
        let is_stddev = function == AggFunction::Stddev;
        let has_mean = is_stddev || matches!(function, AggFunction::Avg | AggFunction::Percent);
        Self {
            keys: keys.into(),
            value: Outcome::new(function, cell, divisor),
            raw: (divisor != 1).then(|| Outcome::new(function, cell, 1)),
            count: has_mean.then_some(cell.count),
            sum: has_mean.then_some(cell.sum),
            sum_of_squares: is_stddev.then(|| cell.spread().squares.to_string()),
        }
    }

    fn cell(&self, function: AggFunction) -> Option<Cell> {
        use AggFunction::*;
        let mut cell = Cell::default();
        match (function, self.raw.as_ref().unwrap_or(&self.value)) {
            (Count, &Outcome::Number(count)) => cell.count = count,
            (Sum, &Outcome::Number(sum)) => cell.sum = sum,
            (Min | Max, Outcome::Null) => {}
            (Min, &Outcome::Number(min)) => (cell.count, cell.spread_mut().min) = (1, min),
            (Max, &Outcome::Number(max)) => (cell.count, cell.spread_mut().max) = (1, max),
            (Avg | Stddev | Percent, _) => {
                (cell.count, cell.sum) = (self.count.filter(|&count| count >= 0)?, self.sum?);
                if function == Stddev {
                    cell.spread_mut().squares = self.sum_of_squares.as_ref()?.parse().ok()?;
                }
            }
            (Histogram(buckets), Outcome::Histogram(histogram)) => {
                cell.count = histogram.count;
                for bucket in &histogram.buckets {
                    cell.add_to_bucket(buckets.index(bucket.lo), bucket.count);
                }
                if buckets == Buckets::Hdr && cell.count != 0 {
                    let figure = |name: &str| histogram.figures.iter().find(|it| it.0 == name)?.1;
                    cell.sum = figure("sum")?;
                    let spread = cell.spread_mut();
                    (spread.min, spread.max) = (figure("min")?, figure("max")?);
                }
            }
            _ => return None,
        }
        Some(cell)
    }
}

impl Outcome {
    fn new(function: AggFunction, cell: &Cell, divisor: i64) -> Self {
        let buckets = match function {
            AggFunction::Histogram(buckets) => buckets,
            AggFunction::Min | AggFunction::Max if cell.count == 0 => return Self::Null,
            _ => return Self::Number(cell.result(function).wrapping_div(divisor)),
        };
        let mut figures = Vec::new();
        if buckets == Buckets::Hdr {
            figures.push(("sum".into(), Some(cell.sum)));
            figures.push(("negative".into(), Some(cell.bucket(0))));
            let distribution = Distribution::of(cell);
            for (at, name) in Distribution::NAMES.into_iter().enumerate() {
                figures.push((name.into(), distribution.map(|it| it.figures[at])));
            }
        }
        let bucket = |(bucket, count): (u32, i64)| {
            let (lo, hi) = buckets.range(bucket).into_inner();
            let count = count.wrapping_div(divisor);
            Bucket { lo, hi, count }
        };
        Self::Histogram(Box::new(Histogram {
            count: cell.count.wrapping_div(divisor),
            figures,
            buckets: cell.filled().map(bucket).collect(),
        }))
    }
}
