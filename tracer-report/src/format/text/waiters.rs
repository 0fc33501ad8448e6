//! What each thread waits for now, and the deadlocks among them.

use indexmap::IndexMap;

use super::causes::{place, thread, time, write_stack};
use crate::escape::Escape;
use crate::model::causes::{Wait, Waiter};
use crate::notice::counted;
use crate::page::put;

const INDENT: usize = 6;
/// How many threads that wait alike are named.
const NAMED: usize = 3;

/// Such as `waits for a lock, accounts, which teller (7) holds`.
fn state(waiter: &Waiter, plural: bool) -> String {
    let Some(wait) = waiter.wait else {
        return if plural { "are running" } else { "is running" }.into();
    };
    let mut text = format!(
        "{} for {}",
        if plural { "wait" } else { "waits" },
        wait.object()
    );
    if !waiter.detail.is_empty() {
        text += &format!(", {}", Escape::one_line(&waiter.detail));
    }
    match &waiter.owner {
        Some(owner) if owner.comm.is_empty() => {
            text + &format!(", whose owner ({}) has exited", owner.tid)
        }
        Some(owner) => text + &format!(", which {} holds", thread(owner)),
        None => text,
    }
}

pub fn write_deadlocks(out: &mut Vec<u8>, deadlocks: &[Vec<Waiter>]) {
    for cycle in deadlocks {
        match Vec::from_iter(cycle.iter().map(|it| thread(&it.who))).as_slice() {
            [] => {}
            [one] => put!(
                out,
                "There is a deadlock: {one} waits for a lock that it holds itself.\n"
            ),
            [others @ .., last] => put!(
                out,
                "There is a deadlock: {} and {last} wait for each other.\n",
                others.join(", ")
            ),
        }
        for waiter in cycle {
            put!(
                out,
                "\n{} {}{}\n",
                thread(&waiter.who),
                state(waiter, false),
                place(&waiter.stack)
            );
            write_stack(out, INDENT, &waiter.stack);
        }
        out.push(b'\n');
    }
}

/// Lower for what is more likely to be the trouble.
fn rank(waiter: &Waiter) -> u8 {
    match waiter.wait {
        Some(Wait::Lock | Wait::Stopped) => 0,
        Some(Wait::Disk | Wait::Memory | Wait::Quota | Wait::Cpu) => 1,
        None => 2,
        Some(wait) if wait.is_for_others() || wait == Wait::Timer => 4,
        Some(_) => 3,
    }
}

pub fn write(out: &mut Vec<u8>, all: &[Waiter], deadlocks: &[Vec<Waiter>]) {
    let is_shown = |tid| deadlocks.iter().flatten().any(|it| it.who.tid == tid);
    let mut groups = IndexMap::<_, Vec<&Waiter>>::new();
    for waiter in all.iter().filter(|it| !is_shown(it.who.tid)) {
        let key = (waiter.wait, &waiter.detail, &waiter.owner, &waiter.stack);
        groups.entry(key).or_default().push(waiter);
    }
    groups.sort_by_cached_key(|_, waiters| (rank(waiters[0]), std::cmp::Reverse(waiters.len())));
    let subject = |waiters: &[&Waiter]| {
        let mut names =
            Vec::from_iter(waiters.iter().take(NAMED).map(|it| thread(&it.who))).join(", ");
        if let more @ 1.. = waiters.len().saturating_sub(NAMED) {
            names += &format!(" and {more} more");
        }
        format!(
            "{names} {}{}",
            state(waiters[0], waiters.len() > 1),
            place(&waiters[0].stack)
        )
    };
    match groups.first() {
        _ if all.is_empty() => put!(out, "No thread passes the filters.\n"),
        Some((_, first)) if deadlocks.is_empty() => {
            let count = counted(all.len() as u64, "thread");
            let is_blind = |it: &Waiter| it.wait == Some(Wait::Lock) && it.owner.is_none();
            let doubt = match all.iter().any(is_blind) {
                true => ", but there may be one: the holder of a lock is not known",
                false => "",
            };
            put!(
                out,
                "{}.\nNo deadlock was found among {count}{doubt}.\n\n",
                subject(first)
            );
        }
        _ => {}
    }
    for (index, waiters) in groups.values().enumerate() {
        let oldest = waiters
            .iter()
            .max_by_key(|it| it.age_ns)
            .unwrap_or(&waiters[0]);
        let over = if oldest.began_earlier { "over " } else { "" };
        let age = oldest.wait.map_or_else(String::new, |_| {
            format!(", for {over}{}", time(oldest.age_ns))
        });
        put!(
            out,
            "{}{}{age}\n",
            if index > 0 { "\n" } else { "" },
            subject(waiters)
        );
        write_stack(out, INDENT, &oldest.stack);
    }
}
