//! Folded stacks: a line for each, from the outermost frame, and then its weight.

use std::collections::BTreeMap;

use tracer_common::value::{Repr, Unit};

use super::weights::Path;
use super::{Collection, Profile, collector, format, functions};
use crate::page::put;
use crate::sink::Descriptor;

pub const FORMAT: Descriptor = format(|outline, page| {
    collector(outline, page, |collection, out| {
        collection.announce(&format!("; weights in {}", unit(collection)));
        for line in lines(collection) {
            put!(out, "{line}\n");
        }
        Ok(())
    })
});

pub fn unit(collection: &Collection) -> &str {
    let first = collection.profiles.first();
    first.map_or("samples", |profile| match profile.unit {
        Some(Unit::Nanoseconds) => "microseconds",
        Some(Unit::Bytes) => "bytes",
        None => &profile.name,
    })
}

pub fn lines(collection: &Collection) -> Vec<String> {
    let mut weights = BTreeMap::<String, i128>::new();
    let mut scale = 1;
    for profile in &collection.profiles {
        if profile.unit == Some(Unit::Nanoseconds) {
            scale = 1000;
        }
        for (path, weight) in profile.weighted() {
            let stack = fold(profile, path, collection.profiles.len() > 1);
            *weights.entry(stack).or_default() += weight;
        }
    }
    let line = |(stack, weight): (String, i128)| {
        let weight = (weight + scale / 2) / scale;
        (weight > 0).then(|| format!("{stack} {weight}"))
    };
    weights.into_iter().filter_map(line).collect()
}

fn fold(profile: &Profile, path: &Path, one_of_several: bool) -> String {
    let labels = profile.label_columns.iter().zip(&path.labels);
    let mut names: Vec<_> = labels
        .filter(|(_, label)| !label.is_empty())
        .map(|(column, label)| match column.repr {
            Repr::Int(_) => format!("{}={label}", column.label),
            _ => label.clone(),
        })
        .collect();
    if one_of_several {
        names.push(format!("[{}]", profile.name));
    }
    names.extend(path.frames.iter().map(functions::name));
    if names.is_empty() {
        names.push("[unknown]".into());
    }
    let names: Vec<_> = names.iter().map(|name| name.replace(';', ":")).collect();
    let mut stack = names.join(";");
    // Readers would take a number after the last space for a second weight, and a line that
    // starts with `#` for a comment.
    if let Some((head, tail)) = stack.rsplit_once(' ')
        && tail
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    {
        stack = format!("{head}_{tail}");
    }
    if stack.starts_with(['#', ' ']) {
        stack.insert(0, '_');
    }
    stack
}
