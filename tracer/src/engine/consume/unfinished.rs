//! Gathers what `unfinished()` records, until it is time to report it.

use std::collections::HashMap;

use tracer_report::display::value::one_line;
use tracer_report::model::{Backlog, Column, Unfinished, Value};

const MOMENT_NS: u64 = 10_000_000;

type Fields = Vec<(String, Value<'static>)>;

#[derive(Default)]
pub struct Gathered(HashMap<Fields, Group>);

struct Group {
    count: u64,
    /// Of the oldest: when it began, or 0; and when it was seen.
    start_ns: u64,
    seen_ns: u64,
}

impl Gathered {
    pub fn add(&mut self, columns: &[Column], values: &[Value], start_ns: u64, seen_ns: u64) {
        let field =
            |(column, value): (&Column, &Value)| (column.label.clone(), value.clone().into_owned());
        self.add_many(
            columns.iter().zip(values).map(field).collect(),
            1,
            start_ns,
            seen_ns,
        );
    }

    pub fn add_many(&mut self, fields: Fields, count: u64, start_ns: u64, seen_ns: u64) {
        let group = self.0.entry(fields).or_insert(Group {
            count: 0,
            start_ns,
            seen_ns,
        });
        group.count += count;
        if start_ns < group.start_ns {
            (group.start_ns, group.seen_ns) = (start_ns, seen_ns);
        }
    }

    /// Empties it. Ages count only the time between these two.
    pub fn take(&mut self, [began_ns, now_ns]: [u64; 2], at_end: bool) -> Backlog {
        let unfinished = |(fields, group): (Fields, Group)| Unfinished {
            count: group.count,
            age_ns: group
                .seen_ns
                .min(now_ns)
                .saturating_sub(group.start_ns.max(began_ns)),
            // Probes begin to fire a moment before `began_ns` is read.
            began_earlier: group.start_ns.saturating_add(MOMENT_NS) < began_ns,
            fields,
        };
        let mut groups: Vec<_> = self.0.drain().map(unfinished).collect();
        groups.sort_by_cached_key(|it| {
            Vec::from_iter(it.fields.iter().map(|field| one_line(&field.1)))
        });
        Backlog::new(groups, now_ns, at_end)
    }
}
