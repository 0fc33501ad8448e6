//! Folded stacks: a line for each, from the outermost frame, and then its weight.

use std::collections::BTreeMap;

use tracer_common::value::{Repr, Unit};

use super::colours::{Colours, State, in_kernel};
use super::weights::Path;
use super::{Collection, Profile, collector, format, functions};
use crate::display::caption;
use crate::model::{Column, Role};
use crate::page::put;
use crate::sink::Descriptor;

pub const FORMAT: Descriptor = format(|outline, page| {
    collector(outline, page, |collection, out| {
        collection.announce(&format!("; weights in {}", unit(collection)));
        for line in lines(collection, None) {
            put!(out, "{line}\n");
        }
        Ok(())
    })
});

pub(super) fn unit(collection: &Collection) -> &str {
    let first = collection.profiles.first();
    first.map_or("samples", |profile| match profile.unit {
        Some(Unit::Nanoseconds) => "microseconds",
        Some(Unit::Bytes) => "bytes",
        None => &profile.name,
    })
}

pub(super) fn lines(collection: &Collection, mut colours: Option<&mut Colours>) -> Vec<String> {
    let mut weights = BTreeMap::<String, i128>::new();
    let mut scale = 1;
    for profile in &collection.profiles {
        if profile.unit == Some(Unit::Nanoseconds) {
            scale = 1000;
        }
        for (path, weight) in profile.weighted() {
            let stack = fold(
                profile,
                path,
                collection.profiles.len() > 1,
                colours.as_deref_mut(),
            );
            *weights.entry(stack).or_default() += weight;
        }
    }
    let line = |(stack, weight): (String, i128)| {
        let weight = (weight + scale / 2) / scale;
        (weight > 0).then(|| format!("{stack} {weight}"))
    };
    weights.into_iter().filter_map(line).collect()
}

/// Each path as a folded stack, with its weight.
pub fn stacks(profile: &Profile, one_of_several: bool) -> impl Iterator<Item = (String, i128)> {
    let weighted = profile.weighted();
    weighted.map(move |(path, weight)| (fold(profile, path, one_of_several, None), weight))
}

fn fold(
    profile: &Profile,
    path: &Path,
    one_of_several: bool,
    colours: Option<&mut Colours>,
) -> String {
    let label = |(column, label): (&Column, &String)| match column.repr {
        Repr::Int(_) => format!("{}={label}", column.label),
        _ if column.role == Role::WaitedFor => format!("[{label}]"),
        _ => label.clone(),
    };
    let (causes, others): (Vec<_>, Vec<_>) = profile
        .shown_labels(path)
        .partition(|it| it.0.role == Role::WaitedFor);
    let mut names: Vec<_> = others.into_iter().map(label).collect();
    let plain = names.len();
    if one_of_several {
        // Colours are for a picture, which people read.
        let words = colours.is_some().then(|| caption::words(&profile.name));
        names.push(format!("[{}]", words.as_ref().unwrap_or(&profile.name)));
    }
    names.extend(causes.into_iter().map(label));
    let first_frame = names.len();
    names.extend(path.frames.iter().map(|it| functions::name(it)));
    if names.is_empty() {
        names.push("[unknown]".into());
    }
    let mut names: Vec<_> = names.iter().map(|name| name.replace(';', ":")).collect();
    if let Some(colours) = colours {
        let mut state = State::of(profile, path);
        names[..plain].iter().for_each(|name| colours.plain(name));
        names[plain..first_frame]
            .iter_mut()
            .for_each(|name| colours.paint(name, state, false));
        for ((name, frame), is_kernels) in names[first_frame..]
            .iter_mut()
            .zip(&path.frames)
            .zip(in_kernel(path))
        {
            state = state.at(frame);
            colours.paint(name, state, is_kernels);
        }
    }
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
