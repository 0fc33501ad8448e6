//! The records of several runs, as rows in order of wall-clock time.

use anyhow::Result;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::value::Repr;

use super::first_start;
use super::read::{self, Record, Run};
use tracer_report::model::{Column, Contents, Firing, Item, ItemKind, Outline, Value};
use tracer_report::{Page, Renderer};

/// A record's fields, after its host unless an earlier merge has given it one.
pub fn columns(record: &Record) -> Vec<Column> {
    let column = |label: &str, repr| Column::new(label, None, repr);
    let host = (!record.fields.contains_key("host"))
        .then(|| column("host", Repr::String { capacity: 16 }));
    host.into_iter()
        .chain(
            record
                .fields
                .iter()
                .map(|(label, json)| column(label, read::repr_of(json))),
        )
        .collect()
}

pub fn write(
    runs: &[Run],
    outline: &Outline,
    renderer: &mut dyn Renderer,
    page: &mut Page,
) -> Result<()> {
    let start = first_start(runs);
    let mut records: Vec<_> = runs
        .iter()
        .flat_map(|run| run.records.iter().map(move |record| (run, record)))
        .collect();
    let time = |run: &Run, record: &Record| {
        record
            .time_ns
            .saturating_sub(run.header.start_ns)
            .saturating_add(run.header.start_unix_ns - start + outline.start_ns)
    };
    records.sort_by_key(|(run, record)| time(run, record));
    for (run, record) in records {
        let mut parts = record.probe.splitn(4, ':');
        let [provider, module, function, name] =
            std::array::from_fn(|_| parts.next().unwrap_or_default());
        let firing = Firing {
            id: ProbeId(0),
            probe: &ProbeName::new(provider, module, function, name),
            clause: 0,
            cpu: record.cpu,
            time_ns: time(run, record),
            thread: None,
            contents: Contents {
                row: true,
                ..Contents::default()
            },
        };
        let columns = columns(record);
        let value = |column: &Column| match record.fields.get(&column.label) {
            Some(json) => read::value(json, column.repr),
            None => Value::Text(run.header.host.as_bytes().into()),
        };
        renderer.begin_record(page, &firing);
        renderer.item(
            page,
            &Item {
                kind: ItemKind::Row,
                columns: &columns,
                values: &columns.iter().map(value).collect::<Vec<_>>(),
            },
        );
        renderer.end_record(page, &firing);
        page.spill()?;
    }
    Ok(())
}
