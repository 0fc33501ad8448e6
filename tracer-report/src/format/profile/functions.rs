//! A profile's weight by function or by library: in it, under it, and on each call.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;
use tracer_common::frame::Frame;

use super::Profile;
use crate::escape::Escape;

/// The function that a frame is in. All of a module's code that has no name counts as one.
pub fn of(frame: &Frame) -> Frame {
    Frame {
        module: frame.module.clone(),
        function: frame.function_alone(),
        kind: frame.kind,
        ..Frame::default()
    }
}

pub fn library_of(frame: &Frame) -> Frame {
    Frame {
        module: frame.module.clone(),
        ..Frame::default()
    }
}

/// The bare name of a frame's function, or else its module's in brackets.
pub fn name(frame: &Frame) -> String {
    match (&frame.function, &frame.module) {
        (Some(function), _) => Escape::one_line(&**function),
        (None, Some(module)) => format!("[{}]", Escape::one_line(&**module)),
        (None, None) => "[unknown]".into(),
    }
}

pub fn library(frame: &Frame) -> String {
    Escape::one_line(frame.module.as_deref().unwrap_or("-"))
}

#[derive(Default)]
pub struct Tally {
    /// Of the stacks that end in it.
    pub own: i128,
    /// Of the stacks that it is in. Recursion counts once.
    pub total: i128,
    /// By their positions in [`Tallies`].
    pub callers: HashMap<usize, i128>,
    pub callees: HashMap<usize, i128>,
}

pub struct Tallies(pub IndexMap<Frame, Tally>);

impl Tallies {
    pub fn new(profile: &Profile, group: fn(&Frame) -> Frame) -> Self {
        let mut all = IndexMap::<Frame, Tally>::new();
        let nowhere = [Arc::default()];
        for (path, weight) in profile.weighted() {
            let frames = if path.frames.is_empty() {
                &nowhere[..]
            } else {
                &path.frames
            };
            let place = |frame: &Arc<Frame>| {
                let entry = all.entry(group(frame));
                let at = entry.index();
                entry.or_default();
                at
            };
            let chain: Vec<_> = frames.iter().map(place).collect();
            all[chain[chain.len() - 1]].own += weight;
            for &at in chain.iter().collect::<HashSet<_>>() {
                all[at].total += weight;
            }
            for call in chain.windows(2).collect::<HashSet<_>>() {
                *all[call[0]].callees.entry(call[1]).or_default() += weight;
                *all[call[1]].callers.entry(call[0]).or_default() += weight;
            }
        }
        Self(all)
    }

    /// Largest first.
    pub fn ranked(&self, by: fn(&Tally) -> (i128, i128)) -> Vec<(&Frame, &Tally)> {
        let mut ranked: Vec<_> = self.0.iter().collect();
        ranked.sort_by_key(|&(frame, tally)| (Reverse(by(tally)), &frame.function, &frame.module));
        ranked
    }

    /// Callers or callees, largest first.
    pub fn calls(&self, weights: &HashMap<usize, i128>) -> Vec<(&Frame, i128)> {
        let frame = |(&at, &weight)| Some((self.0.get_index(at)?.0, weight));
        let mut calls: Vec<_> = weights.iter().filter_map(frame).collect();
        calls.sort_by_key(|&(frame, weight)| (Reverse(weight), &frame.function, &frame.module));
        calls
    }
}
