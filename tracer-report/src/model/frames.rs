//! Which frames of a stack tell a reader something.

use std::sync::Arc;

use tracer_common::frame::Frame;

/// The kernel functions that every sleep and every preemption ends in.
const SCHEDULER: [&str; 9] = [
    "__schedule",
    "schedule",
    "io_schedule",
    "preempt_schedule",
    "__cond_resched",
    "irqentry_exit",
    "exit_to_user_mode",
    "raw_irqentry_exit",
    "finish_task_switch",
];
/// The starts of the names of the files and functions of languages' runtimes.
const RUNTIME_FILES: [&str; 8] = [
    "[vdso]",
    "libc.",
    "libc-",
    "libpthread",
    "ld-",
    "libstdc++",
    "libc++",
    "libgomp",
];
const RUNTIME_FUNCTIONS: [&str; 11] = [
    "std::",
    "<std::",
    "core::",
    "<core::",
    "alloc::",
    "__gthread",
    "__gnu_cxx::",
    "runtime.",
    "syscall.",
    "internal/",
    "[",
];

fn starts_with_any(name: &Option<Arc<str>>, starts: &[&str]) -> bool {
    (name.as_deref()).is_some_and(|name| starts.iter().any(|start| name.starts_with(start)))
}

pub fn is_scheduler(frame: &Frame) -> bool {
    frame.module.as_deref() == Some("vmlinux") && starts_with_any(&frame.function, &SCHEDULER)
}

/// `frames` are innermost first.
pub fn past_scheduler(frames: &[Arc<Frame>]) -> &[Arc<Frame>] {
    &frames[frames.iter().take_while(|it| is_scheduler(it)).count()..]
}

/// The innermost function of Python or Java; if possible, one that did not come with the runtime.
fn interpreted_function(user: &[Arc<Frame>]) -> Option<&str> {
    let named = |it: &&Arc<Frame>| it.is_interpreted() && !starts_with_any(&it.function, &["["]);
    let is_standard = |it: &Frame| {
        let file = it.source.as_ref().map_or("", |it| &it.file);
        starts_with_any(&it.function, &["java.", "javax.", "jdk.", "sun."])
            || file.starts_with("<frozen ")
            || (file.contains("/python3.") && !file.contains("-packages/"))
    };
    let mut all = user.iter().filter(named);
    let first = all.clone().next();
    let own = all.find(|it| !is_standard(it));
    own.or(first)?.function.as_deref()
}

/// The innermost function that the program's authors wrote.
pub fn own_function(user: &[Arc<Frame>]) -> Option<&str> {
    if let found @ Some(_) = interpreted_function(user) {
        return found;
    }
    let is_own = |it: &&Arc<Frame>| {
        !starts_with_any(&it.module, &RUNTIME_FILES)
            && !starts_with_any(&it.function, &RUNTIME_FUNCTIONS)
    };
    // An inlined call has no offset. One that is followed by a runtime's frame is the runtime's.
    let functions = user.split_inclusive(|it| it.offset.is_some());
    let own = functions.filter(|calls| calls.last().is_some_and(|it| is_own(&it)));
    own.filter_map(|calls| calls.last()?.function.as_deref())
        .next()
}
