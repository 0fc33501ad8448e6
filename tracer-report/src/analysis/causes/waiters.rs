//! What each thread is doing when tracing stops, and the deadlocks among them.

use std::collections::{HashMap, HashSet};

use super::history::{Ending, Event, Sleep};
use super::tally::Detail;
use super::threads::{Live, Threads};
use super::walk::About;
use crate::analysis::Names;
use crate::analysis::row::space;
use crate::model::causes::{Wait, Waiter, Who};

/// Whether the owner that a lock names is the very thread that holds it. A lock on a file names only
/// a process.
pub fn is_sole_holder(all: &HashMap<u32, Live>, sleep: &Sleep, owner: &Live) -> bool {
    let is_sibling =
        |it: &&Live| !it.has_exited && it.thread.process.pid == owner.thread.process.pid;
    sleep
        .object
        .as_ref()
        .is_none_or(|it| it.space != space::FILE)
        || all.values().filter(is_sibling).count() == 1
}

fn open_sleep<'t>(threads: &'t Threads, live: &Live) -> Option<&'t Sleep> {
    match &threads.history.get(live.latest?)?.event {
        Event::Sleep(sleep) if sleep.ending == Ending::NotYet => Some(sleep),
        _ => None,
    }
}

pub fn describe(threads: &Threads, live: &Live, names: Names) -> Waiter {
    let mut waiter = Waiter {
        who: live.thread.who(),
        wait: None,
        detail: Default::default(),
        owner: None,
        age_ns: 0,
        began_earlier: false,
        stack: Default::default(),
    };
    let Some(entry) = live.latest.and_then(|place| threads.history.get(place)) else {
        return waiter;
    };
    waiter.stack = entry.stacks.named(names);
    let object = match &entry.event {
        Event::Sleep(sleep) if sleep.ending == Ending::NotYet => {
            (waiter.wait, waiter.began_earlier) = (Some(sleep.wait), sleep.began_earlier);
            &sleep.object
        }
        Event::Queued(queued) if queued.is_unfinished => {
            let is_throttled = 2 * queued.throttled_ns > entry.end_ns - entry.start_ns;
            waiter.wait = Some(if is_throttled { Wait::Quota } else { Wait::Cpu });
            &queued.object
        }
        Event::Sample => return waiter,
        _ => {
            waiter.stack = Default::default();
            return waiter;
        }
    };
    waiter.age_ns = entry.end_ns - entry.start_ns;
    if let Some(object) = object {
        waiter.detail = Detail::of(&About::Object(object))
            .map(|it| it.named(names).0)
            .unwrap_or_default();
        waiter.owner = (object.owner != 0).then(|| match threads.live.get(&object.owner) {
            Some(owner) if !owner.has_exited => owner.thread.who(),
            _ => Who {
                tid: object.owner,
                ..Who::default()
            },
        });
    }
    waiter
}

/// The selected threads, in order of ID.
pub fn selected(threads: &Threads) -> Vec<&Live> {
    let all = threads
        .live
        .values()
        .filter(|it| it.thread.is_selected && !it.has_exited);
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|it| it.thread.tid);
    all
}

/// The cycles that selected threads are in, or wait for.
pub fn deadlocks(threads: &Threads, names: Names) -> Vec<Vec<Waiter>> {
    let holder = |live: &Live| {
        let sleep = open_sleep(threads, live)?;
        let owner = threads.live.get(&sleep.object.as_ref()?.owner)?;
        (!owner.has_exited && is_sole_holder(&threads.live, sleep, owner)).then_some(owner)
    };
    let (mut seen, mut cycles) = (HashSet::new(), Vec::new());
    for first in selected(threads) {
        let (mut path, mut next) = (Vec::<&Live>::new(), Some(first));
        while let Some(live) = next.filter(|it| seen.insert(it.thread.tid)) {
            path.push(live);
            next = holder(live);
        }
        let start =
            next.and_then(|next| path.iter().position(|it| it.thread.tid == next.thread.tid));
        if let Some(start) = start {
            cycles.push(
                path[start..]
                    .iter()
                    .map(|it| describe(threads, it, names))
                    .collect(),
            );
        }
    }
    cycles
}
