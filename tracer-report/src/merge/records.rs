//! The records of several runs, as rows in order of wall-clock time.

use anyhow::{Context, Result};
use tracer_common::probe::{ProbeId, ProbeName};

use crate::display::value::one_line;
use crate::json::{self, Header, Record, ValueType};
use crate::model::{Column, Contents, Firing, Item, ItemKind, RecordLayout, Value};
use crate::output::Output;

#[derive(Default)]
pub struct Records {
    pub layouts: Vec<RecordLayout>,
    rows: Vec<Row>,
}

struct Row {
    probe: String,
    cpu: u32,
    unix_ns: u64,
    layout: usize,
    values: Vec<Value<'static>>,
}

type Fields = Vec<(String, Value<'static>)>;

/// Files of release 0.1.0 do not describe their records, but a row's text is its values with
/// spaces between. Returns the fields in the order of such a text; `None` if it is another text.
fn in_order_of(mut text: &[u8], mut fields: Fields) -> Option<Fields> {
    let mut ordered = Vec::new();
    while !fields.is_empty() {
        let end = if fields.len() == 1 { "\n" } else { " " };
        let rest = |value| text.strip_prefix((one_line(value) + end).as_bytes());
        let mut each = fields.iter().enumerate();
        let at;
        (at, text) = each.find_map(|(at, (_, value))| Some((at, rest(value)?)))?;
        ordered.push(fields.remove(at));
    }
    text.is_empty().then_some(ordered)
}

impl Records {
    /// The row has the host, the fields in the script's order, and then what `printf()` printed.
    pub fn add(&mut self, header: &Header, record: Record) -> Result<()> {
        let (mut fields, text) = (record.fields.into_owned(), &*record.text.0);
        let declared = header.layouts.get(record.layout);
        let has_printf = match declared {
            Some(layout) => layout.has_printf,
            None => match in_order_of(text, fields.clone()) {
                Some(ordered) => {
                    fields = ordered;
                    false
                }
                None => header.has_printf,
            },
        };
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for field in declared.iter().flat_map(|it| &it.fields) {
            // An action under an `if` may not have run.
            if let Some(at) = fields.iter().position(|(label, _)| *label == field.name) {
                let wrong = || format!("{:?} does not have the type in the header", field.name);
                values.push(field.ty.convert(fields.remove(at).1).with_context(wrong)?);
                columns.push(json::column(&field.name, field.ty, &field.unit));
            }
        }
        for (label, value) in fields {
            columns.push(json::column(&label, ValueType::of_value(&value), &None));
            values.push(value);
        }
        let mut add_text = |at: Option<usize>, label: &str, text: &[u8]| {
            // An earlier merge may have added it.
            if !columns.iter().any(|column: &Column| column.label == label) {
                let at = at.unwrap_or(columns.len());
                columns.insert(at, json::column(label, ValueType::String, &None));
                values.insert(at, Value::Text(text.to_vec().into()));
            }
        };
        add_text(Some(0), "host", header.host.as_bytes());
        if has_printf && !text.is_empty() {
            add_text(None, "text", text.trim_ascii_end());
        }
        let known = self.layouts.iter().position(|it| it.columns == columns);
        let layout = known.unwrap_or_else(|| {
            let has_printf = false;
            self.layouts.push(RecordLayout {
                columns,
                has_printf,
            });
            self.layouts.len() - 1
        });
        let since_start = record.time_ns.saturating_sub(header.start_ns);
        self.rows.push(Row {
            probe: record.probe.into_owned(),
            cpu: record.cpu,
            unix_ns: header.start_unix_ns.saturating_add(since_start),
            layout,
            values,
        });
        Ok(())
    }

    pub fn write(&mut self, start_unix_ns: u64, output: &mut Output) -> Result<()> {
        self.rows.sort_by_key(|row| row.unix_ns);
        for row in &self.rows {
            let mut parts = row.probe.splitn(4, ':');
            let [provider, module, function, name] =
                std::array::from_fn(|_| parts.next().unwrap_or_default());
            let firing = Firing {
                id: ProbeId(0),
                probe: &ProbeName::new(provider, module, function, name),
                clause: 0,
                cpu: row.cpu,
                time_ns: row.unix_ns.saturating_sub(start_unix_ns),
                thread: None,
                contents: Contents {
                    row: true,
                    ..Contents::default()
                },
            };
            let item = Item {
                kind: ItemKind::Row,
                layout: row.layout,
                columns: &self.layouts[row.layout].columns,
                values: &row.values,
            };
            output.record(&firing, &item)?;
        }
        Ok(())
    }
}
