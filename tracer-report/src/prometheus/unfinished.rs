//! The operations that were unfinished at the last interval, as gauges.

use std::collections::{BTreeMap, HashSet};

use super::exposition::Exposition;
use crate::display::value::one_line;
use crate::model::{Backlog, Unfinished, unique_label};

pub const NAMES: [&str; 2] = ["operations_unfinished", "operations_unfinished_age_seconds"];
/// The groups after this many are served as one, with no labels.
const MOST_SERIES: usize = 1000;

fn labels(group: &Unfinished) -> Vec<(String, String)> {
    let mut used = HashSet::new();
    let label = |(name, value): &(String, _)| {
        (
            unique_label(&Exposition::name(name), &mut used),
            one_line(value),
        )
    };
    group.fields.iter().map(label).collect()
}

pub fn write(page: &mut Exposition, backlog: &Backlog) {
    // Groups that differ can have the same labels, once those are text.
    let mut series = BTreeMap::<_, (u64, u64)>::new();
    for (index, group) in backlog.groups.iter().enumerate() {
        let labels = if index < MOST_SERIES {
            labels(group)
        } else {
            Vec::new()
        };
        let (count, age_ns) = series.entry(labels).or_default();
        *count += group.count;
        *age_ns = group.age_ns.max(*age_ns);
    }
    let [counts, ages] = NAMES.map(|name| format!("tracer_{name}"));
    page.family(&counts, "gauge", "Operations that have begun and not ended");
    for (labels, (count, _)) in &series {
        page.sample(&counts, labels, count);
    }
    page.family(&ages, "gauge", "The age of the oldest of them");
    for (labels, &(_, age_ns)) in &series {
        page.sample(&ages, labels, age_ns as f64 / 1e9);
    }
}
