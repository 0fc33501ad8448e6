//! A comparison for programs: JSON and CSV, with a line for each figure of each row.

use std::collections::HashSet;

use indexmap::IndexMap;

use crate::diff::sampling::Basis;
use crate::diff::side::Overview;
use crate::diff::table::{Change, Row, Table};
use crate::diff::verdict::Verdict;
use crate::diff::{Comparison, Pair};
use crate::escape::{self, Escape};
use crate::json::diff::{ChangeLine, Line, Number, SideObject};
use crate::json::{self, SummaryLine};
use crate::model::{Value, unique_label};
use crate::{display, units};

/// The columns of CSV that follow the name and the keys.
const FIGURE_COLUMNS: [&str; 12] = [
    "figure",
    "unit",
    "per_second",
    "before",
    "after",
    "percent",
    "before_stddev",
    "after_stddev",
    "estimate",
    "only",
    "verdict",
    "fails",
];

fn line<'a>(table: &'a Table, row: &'a Row, change: &Change) -> ChangeLine<'a> {
    let number = |it: Option<f64>| it.and_then(Number::new);
    let keys = row.key.as_deref().unwrap_or_default();
    let values = row.shown(change);
    let deviations = values
        .zip(change.deviations)
        .map(|(value, it)| number(value.and(it)));
    ChangeLine {
        name: &table.schema.name,
        key_names: table.columns[..keys.len()]
            .iter()
            .map(|it| &*it.label)
            .collect(),
        keys,
        figure: change.figure.name(),
        unit: change.figure.unit(&table.schema).map(Into::into),
        per_second: table.is_rate(change.figure),
        before: number(values.before),
        after: number(values.after),
        percent: number(values.both().and(change.percent())),
        before_stddev: deviations.before,
        after_stddev: deviations.after,
        estimate: change.figure.is_estimate(&table.schema),
        only: row.is_present.only(),
        verdict: match change.verdict {
            Verdict::Changed => "changed",
            Verdict::WithinSpread => "within_spread",
            Verdict::WithinBucket => "within_bucket",
            Verdict::Unmeasured => "unmeasured",
        },
        fails: change.fails,
    }
}

pub fn json(out: &mut Vec<u8>, comparison: &Comparison) {
    let side = |(side, intervals): (&Overview, u64)| SideObject {
        runs: side.runs,
        intervals,
        summary: SummaryLine::new(&side.summary),
    };
    let sampling = &comparison.sampling;
    let Pair { before, after } = comparison.sides.as_ref().zip(sampling.intervals).map(side);
    let first = Line::Comparison {
        format_version: json::VERSION,
        spread: match sampling.basis {
            Basis::Runs => Some("runs"),
            Basis::Intervals => Some("intervals"),
            Basis::Nothing => None,
        },
        before,
        after,
    };
    let changes = comparison
        .changes()
        .map(|(table, row, it)| Line::Change(line(table, row, it)));
    let notices = comparison.notices.iter().map(Line::Notice);
    let last = Line::Outcome {
        figures: comparison.changes().count(),
        changed: comparison.count(Verdict::Changed),
        fails: comparison.fails,
    };
    for line in [first]
        .into_iter()
        .chain(changes)
        .chain(notices)
        .chain([last])
    {
        json::write_line(out, &line);
    }
}

pub fn csv(out: &mut Vec<u8>, comparison: &Comparison) {
    let mut taken: HashSet<_> = FIGURE_COLUMNS
        .into_iter()
        .chain(["name"])
        .map(String::from)
        .collect();
    let mut headings = IndexMap::new();
    for column in comparison.tables.iter().flat_map(|table| &table.columns) {
        (headings.entry(&*column.label)).or_insert_with(|| unique_label(&column.label, &mut taken));
    }
    out.extend(b"name");
    for heading in headings.values().map(|it| &**it).chain(FIGURE_COLUMNS) {
        out.push(b',');
        escape::csv(out, heading.as_bytes());
    }
    out.push(b'\n');
    for (table, row, change) in comparison.changes() {
        let line = line(table, row, change);
        escape::csv(out, line.name.as_bytes());
        for label in headings.keys() {
            out.push(b',');
            let at = line.key_names.iter().position(|it| it == label);
            match at.map(|at| &line.keys[at]) {
                None => {}
                Some(Value::Text(text)) => escape::csv(out, text),
                Some(key) if key.bits().is_some() => {
                    display::value::inline(out, Escape::OneLine, key)
                }
                Some(key) => escape::csv(out, display::value::one_line(key).as_bytes()),
            }
        }
        let number = |it: Option<Number>| it.map(|it| it.to_string()).unwrap_or_default();
        let cells: [_; FIGURE_COLUMNS.len()] = [
            line.figure.into(),
            change
                .figure
                .unit(&table.schema)
                .map_or("", units::name)
                .into(),
            line.per_second.to_string(),
            number(line.before),
            number(line.after),
            number(line.percent),
            number(line.before_stddev),
            number(line.after_stddev),
            line.estimate.to_string(),
            line.only.unwrap_or_default().into(),
            line.verdict.into(),
            line.fails.to_string(),
        ];
        out.extend(format!(",{}\n", cells.join(",")).bytes());
    }
}
