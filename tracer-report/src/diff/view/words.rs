//! Figures, keys and verdicts, written for people.

use tracer_common::value::Unit;

use crate::diff::figure::Figure;
use crate::diff::sampling::{Basis, Per};
use crate::diff::side::Overview;
use crate::diff::table::{Change, Row, Table};
use crate::diff::verdict::Verdict;
use crate::diff::{Comparison, Pair};
use crate::escape::Escape;
use crate::format::profile::functions;
use crate::format::text::rows;
use crate::model::{Column, Value};
use crate::notice::counted;
use crate::units::Human;

/// A mean or a rate that is small keeps its fraction.
pub fn amount(value: f64, unit: Option<Unit>) -> String {
    let decimals = match value.abs() {
        size if unit.is_some() || (size - size.round()).abs() < 1e-9 => 0,
        ..1.0 => 3,
        ..10.0 => 2,
        ..100.0 => 1,
        _ => 0,
    };
    match decimals {
        0 => Human(value.round() as i128, unit).to_string(),
        _ => format!("{value:.decimals$}"),
    }
}

/// A figure on each side, or `-` on a side that lacks its row.
pub fn values(table: &Table, row: &Row, change: &Change) -> Pair<String> {
    let about = if change.figure.is_estimate(&table.schema) {
        "~"
    } else {
        ""
    };
    let rate = if table.is_rate(change.figure) {
        "/s"
    } else {
        ""
    };
    row.shown(change).map(|value| match value {
        Some(value) if change.figure == Figure::Percent => {
            format!("{:.1}%", (value * 10.0).trunc() / 10.0)
        }
        Some(value) => format!(
            "{about}{}{rate}",
            amount(value, change.figure.unit(&table.schema))
        ),
        None => "-".into(),
    })
}

pub fn percent(percent: f64) -> String {
    match percent.abs() {
        0.0 => "0%".into(),
        f64::INFINITY => "from 0".into(),
        ..100.0 => format!("{percent:+.1}%"),
        _ => format!("{percent:+.0}%"),
    }
}

/// The change in percent, or the side that alone has the row.
pub fn change(row: &Row, change: &Change) -> String {
    match row.is_present.only() {
        Some(side) => format!("only {side}"),
        None => change.percent().map(percent).unwrap_or_default(),
    }
}

pub fn verdict(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Changed => "changed",
        Verdict::WithinSpread => "within spread",
        Verdict::WithinBucket => "within bucket",
        Verdict::Unmeasured => "unmeasured",
    }
}

/// A stack is its functions, from the outermost.
pub fn key(column: &Column, value: &Value) -> String {
    if let Value::Stack(frames) = value {
        return Vec::from_iter(frames.iter().rev().map(|it| functions::name(it))).join(";");
    }
    let mut text = Vec::new();
    rows::cell(&mut text, column, value);
    String::from_utf8_lossy(&text).into_owned()
}

/// Such as `@latency[device=sda, op=read]`.
pub fn subject(table: &Table, row: Option<&Row>) -> String {
    let name = Escape::one_line(if table.schema.name == "_" {
        ""
    } else {
        table.schema.short_title()
    });
    let keys = table
        .columns
        .iter()
        .zip(row.iter().flat_map(|row| row.key.iter().flatten()));
    let keys = keys.map(|(column, value)| {
        format!("{}={}", Escape::one_line(&column.label), key(column, value))
    });
    match Vec::from_iter(keys).join(", ") {
        keys if keys.is_empty() => format!("@{name}"),
        keys => format!("@{name}[{keys}]"),
    }
}

/// Such as `p99 of @latency[op=read] went from 1ms to 2ms (+100%)`.
pub fn sentence(table: &Table, row: &Row, of: &Change) -> String {
    let subject = format!("{} of {}", of.figure.name(), subject(table, Some(row)));
    let Pair { before, after } = values(table, row, of);
    match row.is_present.only() {
        Some(side) => format!("{subject} is only in the runs {side}"),
        None => format!(
            "{subject} went from {before} to {after} ({})",
            change(row, of)
        ),
    }
}

/// Such as `5 runs of 1.2s`.
pub fn sides(comparison: &Comparison) -> Pair<String> {
    let sampling = &comparison.sampling;
    let describe = |(side, intervals): (&Overview, u64)| {
        let length = Human(side.summary.elapsed_ns.into(), Some(Unit::Nanoseconds));
        let runs = format!("{} of {length}", counted(side.runs, "run"));
        match sampling.basis {
            Basis::Intervals => format!("{runs}, with {intervals} whole intervals"),
            _ => runs,
        }
    };
    comparison
        .sides
        .as_ref()
        .zip(sampling.intervals)
        .map(describe)
}

/// What counts and sums are for.
pub fn per(per: Per) -> &'static str {
    match per {
        Per::Run => "a run",
        Per::Second => "a second",
    }
}
