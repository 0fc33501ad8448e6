//! The causes of slow operations: a sentence, and then a tree of parts.

use tracer_common::value::Unit;

use crate::display::value;
use crate::escape::Escape;
use crate::model::causes::{Cause, Diagnosis, Group, Part, Stack, Wait, Who};
use crate::model::frames::past_scheduler;
use crate::notice::counted;
use crate::page::{put, repeat};
use crate::units::Human;

const MOST_CAUSES: usize = 8;
const MOST_DETAILS: usize = 5;
const MOST_STACKS: usize = 2;
const MOST_KERNEL_FRAMES: usize = 4;
const MOST_USER_FRAMES: usize = 12;
const LONGEST_ARGUMENTS: usize = 160;
/// Percentages: a smaller part is left out, and one below the second gets no chain or stack.
const SHOWN: u64 = 1;
const EXPLAINED: u64 = 5;
const INDENT: usize = 18;

pub fn time(ns: u64) -> Human {
    Human(ns.into(), Some(Unit::Nanoseconds))
}

pub fn thread(who: &Who) -> String {
    format!("{} ({})", Escape::one_line(&who.comm), who.tid)
}

/// Such as `, in main`; or nothing.
pub fn place(stack: &Stack) -> String {
    stack
        .place()
        .map_or_else(String::new, |it| format!(", in {}", Escape::one_line(it)))
}

pub fn write_stack(out: &mut Vec<u8>, indent: usize, stack: &Stack) {
    let most = if stack.user.is_empty() {
        MOST_USER_FRAMES
    } else {
        MOST_KERNEL_FRAMES
    };
    for (frames, most) in [
        (past_scheduler(&stack.kernel), most),
        (&stack.user, MOST_USER_FRAMES),
    ] {
        value::frames(out, indent, &frames[..frames.len().min(most)]);
        if frames.len() > most {
            put!(out, "{:indent$}...\n", "");
        }
    }
}

fn detail(part: &Part) -> String {
    let (detail, device) = (
        Escape::one_line(&part.detail),
        Escape::one_line(&part.device),
    );
    match (detail.is_empty(), device.is_empty()) {
        (false, false) => format!("{detail} on {device}"),
        _ => detail + &device,
    }
}

/// The start of its process's command line.
fn arguments(who: &Who) -> Option<String> {
    let all = Escape::one_line(who.arguments.trim_ascii());
    let shown = &all[..all.floor_char_boundary(LONGEST_ARGUMENTS)];
    let more = if shown.len() < all.len() { "..." } else { "" };
    (!all.is_empty()).then(|| format!("{shown}{more}"))
}

/// The one thread of a group, or how many there are of its name.
fn threads(group: &Group) -> String {
    let who = &group.largest().who;
    match group.split(|part| part.who.tid).len() {
        1 => thread(who),
        _ => Escape::one_line(&who.comm),
    }
}

/// Where there is no detail, what tells the parts apart is the command line.
fn by_detail<'p>(group: &Group<'p>) -> Vec<Group<'p>> {
    group.split(|part| {
        let arguments =
            (part.detail.is_empty() && part.device.is_empty()).then_some(&part.who.arguments);
        (&part.detail, &part.device, arguments)
    })
}

/// The command line that all of a group's threads have.
fn common_arguments(group: &Group) -> Option<String> {
    arguments(&group.largest().who).filter(|_| group.split(|part| &part.who.arguments).len() == 1)
}

/// What a person should know first.
fn sentence(group: &Group, share: f64) -> String {
    let details = by_detail(group);
    let named = details
        .iter()
        .find(|it| !detail(it.largest()).is_empty() && it.ns >= group.ns / 5);
    let part = named.unwrap_or(&details[0]).by_stack()[0].largest();
    let (mut who, detail) = (threads(group), detail(part));
    let with = |word: &str| {
        if detail.is_empty() {
            String::new()
        } else {
            format!("{word}{detail}")
        }
    };
    let is_another_process = part
        .chain
        .first()
        .is_some_and(|it| it.who.pid != part.who.pid);
    let command =
        common_arguments(group).filter(|it| it.contains(&Escape::one_line(&part.who.comm)));
    if let Some(arguments) = command.filter(|_| is_another_process) {
        who = format!("`{arguments}` ({})", part.who.tid);
    }
    let mostly = match arguments(&part.who) {
        Some(arguments)
            if details.len() > 1 && detail.is_empty() && common_arguments(group).is_none() =>
        {
            format!(", longest as `{arguments}`")
        }
        _ => String::new(),
    };
    let what = match part.cause {
        Cause::Running => "running".into(),
        Cause::Runnable => format!("waiting for a CPU{}", with(" ")),
        Cause::Throttled => format!("held back by the CPU quota{}", with(" of the cgroup ")),
        Cause::Disk => format!("waiting for the disk{}", with(", for ")),
        Cause::Network => format!("waiting for the network{}", with(", for ")),
        Cause::Timer => "sleeping until a timer".into(),
        Cause::Memory => format!("waiting for memory ({detail})"),
        Cause::Lock if detail == "deadlock" => "deadlocked".into(),
        Cause::Lock => format!("waiting for a lock{}", with(", ")),
        Cause::Outside | Cause::Unknown => {
            return format!("{share:.0}% of the time cannot be followed past {who}: {detail}.");
        }
    };
    let through = match part.chain.last() {
        Some(last) if last.wait == Wait::Lock => {
            format!(
                ", while it held a lock that {} wanted",
                Escape::one_line(&last.who.comm)
            )
        }
        Some(_) => format!(
            ", while {} waited for it",
            Escape::one_line(&part.chain[0].who.comm)
        ),
        None => String::new(),
    };
    format!(
        "{share:.0}% of the time, {who} was {what}{}{through}{mostly}.",
        place(&part.stack)
    )
}

fn extent(diagnosis: &Diagnosis, total: u64) -> String {
    let name = Escape::one_line(&diagnosis.name);
    let more = if diagnosis.has_several_names {
        " and others"
    } else {
        ""
    };
    let (count, total, longest) = (
        diagnosis.operations,
        time(total),
        time(diagnosis.longest_ns),
    );
    let unfinished = match diagnosis.unfinished {
        0 => String::new(),
        count => format!(" {count} had not ended when tracing stopped."),
    };
    match diagnosis.seen.filter(|&seen| seen > count) {
        None if count == 1 && diagnosis.unfinished == 1 => {
            format!("{name} had not ended after {total}.")
        }
        None if count == 1 => format!("{name} took {total}."),
        None => format!(
            "{name}{more}: {count} times, {total} in all, the longest {longest}.{unfinished}"
        ),
        Some(seen) => format!(
            "{name}{more}: {count} slow of {seen}, {total} in all, the longest {longest}.{unfinished}"
        ),
    }
}

/// Yields the indent of what goes under it.
fn write_chain(out: &mut Vec<u8>, part: &Part) -> usize {
    let mut indent = INDENT + 2;
    for (at, link) in part.chain.iter().enumerate() {
        if part.omitted_links > 0 && at == part.chain.len() / 2 {
            put!(out, "{:indent$}... {} more\n", "", part.omitted_links);
        }
        let (who, object) = (thread(&link.who), link.wait.object());
        put!(
            out,
            "{:indent$}{who} waits for {object}{}\n",
            "",
            place(&link.stack)
        );
        indent += 2;
    }
    indent
}

pub fn write(out: &mut Vec<u8>, diagnosis: &Diagnosis) {
    let total: u64 = diagnosis.parts.iter().map(|part| part.ns).sum();
    let percent = |ns: u64| 100.0 * ns as f64 / total as f64;
    let is_over = |group: &&Group, least: u64| percent(group.ns) >= least as f64;
    let line = |out: &mut Vec<u8>, ns: u64, depth: usize, text: &str| {
        put!(out, "{:>5.1}%  {:>8}  ", percent(ns), time(ns).to_string());
        repeat(out, b' ', 2 * depth);
        put!(out, "{text}\n");
    };
    let causes = Group::all(&diagnosis.parts, |part| (part.cause, &part.who.comm));
    let Some(first) = causes.first() else {
        return match diagnosis.seen {
            Some(seen @ 1..) => put!(
                out,
                "None of {} was slow enough to explain.\n",
                counted(seen, "operation")
            ),
            _ => put!(out, "There was no operation to explain.\n"),
        };
    };
    put!(
        out,
        "{}\n{}\n",
        sentence(first, percent(first.ns)),
        extent(diagnosis, total)
    );

    let shown = causes
        .iter()
        .take(MOST_CAUSES)
        .take_while(|it| is_over(it, SHOWN))
        .count()
        .max(1);
    for group in &causes[..shown] {
        let part = group.largest();
        out.push(b'\n');
        line(
            out,
            group.ns,
            0,
            &format!("{}: {}", part.cause.name(), threads(group)),
        );
        let common = common_arguments(group);
        if let Some(arguments) = &common {
            put!(out, "{:INDENT$}  $ {arguments}\n", "");
        }
        let details = by_detail(group);
        for (index, one) in details.iter().take(MOST_DETAILS).enumerate() {
            let mut text = detail(one.largest());
            if text.is_empty() && common.is_none() {
                text.extend(arguments(&one.largest().who).map(|it| format!("$ {it}")));
            }
            if !text.is_empty() && (index == 0 || is_over(&one, SHOWN)) {
                line(out, one.ns, 1, &text);
            }
            let is_main = index == 0 && (is_over(&group, EXPLAINED) || std::ptr::eq(group, first));
            if !is_main && !is_over(&one, EXPLAINED) {
                continue;
            }
            let stacks = one.by_stack();
            let indent = write_chain(out, stacks[0].largest());
            for (at, same) in stacks.iter().take(MOST_STACKS).enumerate() {
                let stack = &same.largest().stack;
                if at > 0 && !is_over(&same, EXPLAINED) || stack.is_empty() {
                    break;
                }
                let heading = format!("{}{}", threads(same), place(stack));
                if stacks.len() > 1 {
                    line(out, same.ns, (indent - INDENT) / 2, &heading);
                } else if indent > INDENT + 2 {
                    put!(out, "{:indent$}{heading}\n", "");
                }
                write_stack(out, indent + 2, stack);
            }
        }
    }
    if shown < causes.len() {
        out.push(b'\n');
        let rest = causes[shown..].iter().map(|group| group.ns).sum();
        line(
            out,
            rest,
            0,
            &counted((causes.len() - shown) as u64, "smaller part"),
        );
    }
}
