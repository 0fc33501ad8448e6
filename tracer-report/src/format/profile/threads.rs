//! The top of a profile of waits, led by what matters: threads that were held up come before those
//! that waited for work or for each other, and those that did nothing are only counted.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::views::{rest, share, stack};
use super::weights::{Path, Profile};
use crate::model::Role;
use crate::model::causes::Wait;
use crate::notice::counted;
use crate::page::put;

/// The name of the column that has the time of threads that slept throughout.
const IDLE: &str = "idle";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    HeldUp,
    ForOthers,
    Idle,
}

fn interest(profile: &Profile, path: &Path, numbers: &[i128]) -> Interest {
    let idle = profile.extras.iter().position(|it| it.name == IDLE);
    match profile.label(path, Role::WaitedFor) {
        _ if idle.is_some_and(|at| numbers[1 + at] == numbers[0]) => Interest::Idle,
        Some(wait) if Wait::named(wait.as_bytes()).is_for_others() => Interest::ForOthers,
        _ => Interest::HeldUp,
    }
}

/// The profile's total, less the waits for work and for other threads.
pub fn held_up(profile: &Profile) -> i128 {
    let own = profile
        .paths
        .iter()
        .filter(|(path, numbers)| interest(profile, path, numbers) == Interest::HeldUp);
    own.map(|(_, numbers)| numbers[0]).sum()
}

pub fn write(out: &mut Vec<u8>, profile: &Profile, most: usize) {
    let total = profile.total();
    let mut ranked = Vec::from_iter(
        profile
            .paths
            .iter()
            .map(|(path, numbers)| (interest(profile, path, numbers), path, numbers)),
    );
    // A hold-up that is tiny beside the largest is no more telling than any other wait.
    let largest = ranked
        .iter()
        .filter(|it| it.0 == Interest::HeldUp)
        .map(|it| it.2[0])
        .max()
        .unwrap_or(0);
    let is_slight = |ns: i128| ns < (largest / 20).max(total / 1000);
    ranked.sort_by_key(|&(interest, path, numbers)| {
        let is_later = interest != Interest::HeldUp || is_slight(numbers[0]);
        (
            interest == Interest::Idle,
            is_later,
            Reverse(numbers[0]),
            &path.labels,
        )
    });
    let active = ranked.partition_point(|it| it.0 != Interest::Idle);
    let (ranked, idle) = ranked.split_at(if active == 0 { ranked.len() } else { active });

    let thread =
        |path| [Role::Comm, Role::Thread].map(|role| profile.label(path, role).unwrap_or_default());
    let mut threads = IndexMap::<_, Vec<_>>::new();
    for &(_, path, numbers) in ranked.iter().take(most) {
        threads
            .entry(thread(path))
            .or_default()
            .push((path, numbers));
    }
    for (index, (names @ [process, name], stacks)) in threads.iter().enumerate() {
        let own: i128 = ranked
            .iter()
            .filter(|it| thread(it.1) == *names)
            .map(|it| it.2[0])
            .sum();
        let of = if process == name || process.is_empty() {
            String::new()
        } else {
            format!(" of {process}")
        };
        let gap = if index > 0 { "\n" } else { "" };
        put!(
            out,
            "{gap}Thread {name}{of}: {}, {}\n",
            profile.human(own),
            share(own, total)
        );
        for (path, numbers) in stacks {
            out.push(b'\n');
            stack(out, profile, path, numbers, total);
        }
    }
    rest(
        out,
        profile,
        ranked.iter().skip(most).map(|it| it.2[0]),
        "stacks",
    );
    if !idle.is_empty() {
        // Each such thread has one sleep.
        let (count, ns) = idle.iter().fold((0, 0), |(count, ns), it| {
            (count + it.2.get(1).unwrap_or(&1), ns + it.2[0])
        });
        put!(
            out,
            "({} slept throughout, with {})\n",
            counted(count as u64, "thread"),
            share(ns, total)
        );
    }
    let for_others: i128 = ranked
        .iter()
        .filter(|it| it.0 == Interest::ForOthers)
        .map(|it| it.2[0])
        .sum();
    if for_others > held_up(profile) {
        let time = profile.human(for_others);
        put!(
            out,
            "({time} was spent waiting for work or for other threads; `tracer why` follows such waits)\n"
        );
    }
}
