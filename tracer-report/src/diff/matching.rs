//! Pairs the aggregations of all runs by name, function and key names, and makes their keys alike.

use anyhow::{Result, bail, ensure};
use indexmap::{IndexMap, IndexSet};
use tracer_common::frame::Frame;
use tracer_common::usage::BadUsage;

use super::{Pair, Settings, Side, Table};
use crate::escape::Escape;
use crate::model::{Aggregation, Column, Role, Schema, Value};
use crate::notice::{Notice, Topic};

/// Such as `` `a`, `b` ``.
pub fn listed(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let quote = |name: &str| format!("`{}`", Escape::one_line(name));
    let names: IndexSet<_> = names.into_iter().map(|it| quote(it.as_ref())).collect();
    match names.is_empty() {
        true => "none".into(),
        false => Vec::from_iter(names).join(", "),
    }
}

/// Such as `@calls[comm] = count()`.
fn signature(schema: &Schema) -> String {
    let keys: Vec<_> = schema.keys.iter().map(|key| &*key.label).collect();
    let (name, function) = (&schema.name, schema.function.name());
    Escape::one_line(format!("@{name}[{}] = {function}()", keys.join(", ")))
}

/// Whether the same work has other values of this key in each run.
fn is_id(key: &Column) -> bool {
    matches!(
        key.role,
        Role::Pid | Role::Tid | Role::WakerPid | Role::WakerTid
    ) || matches!(&*key.label, "ppid" | "tgid")
}

/// Leaves each run with the aggregations that can be compared, with the keys that all runs have
/// and that are not ignored. Returns their schemas.
pub fn align(
    sides: &mut Pair<Side>,
    settings: &Settings,
    notices: &mut Vec<Notice>,
) -> Result<Vec<Schema>> {
    let all = || sides.as_ref().each().flat_map(Side::schemas);
    let labels = IndexSet::<_>::from_iter(all().flat_map(|it| &it.keys).map(|key| &key.label));
    for named in settings.ignore.iter().chain(&settings.keep) {
        if !labels.contains(named) {
            let (named, labels) = (listed([named]), listed(labels));
            bail!(BadUsage(format!(
                "no result has the key {named}; they have {labels}"
            )));
        }
    }

    let (mut shared, mut misfits) = (IndexMap::<String, Schema>::new(), IndexMap::new());
    for schema in all() {
        let known = (shared.entry(schema.name.clone())).or_insert_with(|| schema.clone());
        match known.shared_keys(schema) {
            Some(keys) => known.keys = keys.to_vec(),
            None => {
                let (one, other) = (signature(known), signature(schema));
                let message = match one == other {
                    true => format!("`{one}` has other buckets, units or types in some runs"),
                    false => format!("`{one}` does not match `{other}`"),
                };
                misfits.insert(schema.name.clone(), message);
            }
        }
    }
    shared.retain(|name, _| !misfits.contains_key(name));
    let names = sides
        .as_ref()
        .map(|side| IndexSet::<_>::from_iter(side.schemas().map(|it| &it.name)));
    for (side, names) in names.as_ref().named() {
        ensure!(
            !names.is_empty(),
            "the runs {side} have no aggregations, and records cannot be compared"
        );
    }
    if !(names.before.intersection(&names.after)).any(|name| shared.contains_key(*name)) {
        let Pair { before, after } =
            names.map(|it| listed(it.iter().map(|name| format!("@{name}"))));
        let inventory = format!("before has {before}, and after has {after}");
        let reason = misfits.first().map_or(&inventory, |(_, message)| message);
        bail!("the two sides have no aggregation in common: {reason}");
    }
    for message in misfits.into_values() {
        notices.push(Notice::new(Topic::Warning, message + ", so it is left out"));
    }

    let (mut ids, mut extra) = (IndexSet::new(), IndexSet::new());
    for schema in all() {
        let Some(known) = shared.get(&schema.name) else {
            continue;
        };
        let is_shared = |key: &&Column| known.keys.iter().any(|it| it.label == key.label);
        extra.extend(
            schema
                .keys
                .iter()
                .filter(|key| !is_shared(key))
                .map(|key| &key.label),
        );
    }
    for schema in shared.values_mut() {
        let is_profile = schema.weighs_stacks();
        let mut keys = std::mem::take(&mut schema.keys);
        keys.retain(|key| !settings.ignore.contains(&key.label));
        // Profiles that share a table must go on sharing their keys.
        keys.retain(|key| !(is_profile && extra.contains(&key.label)));
        let dropped = keys.extract_if(.., |key| is_id(key) && !settings.keep.contains(&key.label));
        ids.extend(dropped.map(|key| key.label));
        *schema = Schema::new(&schema.name, schema.function, schema.unit, keys);
    }
    if !extra.is_empty() {
        let message = format!(
            "rows are added up over {}, which only some runs have",
            listed(extra)
        );
        notices.push(Notice::new(Topic::Warning, message));
    }
    if let Some(first) = ids.first() {
        let ids = listed(&ids);
        let message = format!(
            "rows are added up over {ids}, which runs seldom share; `--keep {first}` keeps them apart"
        );
        notices.push(Notice::new(Topic::Status, message));
    }

    for run in sides.as_mut().each().flat_map(|side| &mut side.runs) {
        run.periods.retain(|name, _| shared.contains_key(name));
        for period in run.periods.values_mut().flatten() {
            let aggregation = &mut period.aggregation;
            aggregation.keep_keys(&shared[&aggregation.schema.name].keys);
            forget_offsets(aggregation);
        }
    }
    Ok(shared.into_values().collect())
}

/// A rebuild moves every instruction, so stacks are matched by their functions alone.
fn forget_offsets(aggregation: &mut Aggregation) {
    if !aggregation.schema.keys.iter().any(Column::is_stack) {
        return;
    }
    let function = |frame: &Frame| Frame {
        offset: None,
        ..frame.clone()
    };
    for (mut key, cell) in std::mem::take(&mut aggregation.rows) {
        for value in &mut key {
            if let Value::Stack(frames) = value {
                *frames = frames.iter().map(|it| function(it).into()).collect();
            }
        }
        aggregation.rows.entry(key).or_default().absorb(&cell);
    }
}

/// Fails if there are no results at all. Warns of each table whose sides have no row in common.
pub fn check_overlap(tables: &[Table]) -> Result<Vec<Notice>> {
    let has_rows = tables.iter().any(|table| !table.rows.is_empty());
    ensure!(
        has_rows,
        "there is nothing to compare: every aggregation is empty on both sides"
    );
    let is_apart = |table: &&Table| {
        let rows = table.rows.iter().filter(|row| row.key.is_some());
        let sides: IndexSet<_> = rows.map(|row| row.is_present.only()).collect();
        sides.len() == 2 && !sides.contains(&None)
    };
    let warning = |table: &Table| {
        let message = format!(
            "no row of `@{}` is on both sides; if a key has another value in each, name it with --ignore",
            Escape::one_line(&table.schema.name)
        );
        Notice::new(Topic::Warning, message)
    };
    Ok(tables.iter().filter(is_apart).map(warning).collect())
}
