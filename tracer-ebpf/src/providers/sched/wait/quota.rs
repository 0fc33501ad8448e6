//! How much of a wait for a CPU was because the thread's cgroup had used up its quota. Each of the
//! scheduler's queues adds up the time for which it, or one above it, has been throttled.

use super::notes::{Note, Notes};
use crate::build::Builder;
use crate::ir::Operand;
use crate::read::access::Pointer;

/// `RUNTIME_INF`
const NO_QUOTA: i64 = -1;
const DEEPEST: u32 = 64;

fn has_quotas(b: &Builder) -> bool {
    b.kernel.has("cfs_rq", "throttle_count")
}

/// The queue's total so far.
fn total(b: &Builder, queue: Operand) -> Operand {
    b.routine("throttled_total", [queue], |[queue]| {
        let queue = b.pointer(queue, "cfs_rq");
        let field = |name| b.field(queue, name);
        if b.kernel.has("cfs_rq", "throttled_clock_self") {
            let (finished, since) = (
                field("throttled_clock_self_time"),
                field("throttled_clock_self"),
            );
            b.return_if(since.zero(), finished);
            // The queue's own CPU may be idle, with a clock that has stopped.
            let now = b.field(b.current_task(), "se.cfs_rq->rq->clock");
            return b.add(finished, b.sub(now, since));
        }
        // Before Linux 6.6 the only total is on the clock for tracking load.
        let finished = field("throttled_clock_pelt_time");
        b.return_if(field("throttle_count").zero(), finished);
        let now = b.sub(field("rq->clock_pelt"), field("rq->lost_idle_time"));
        b.add(finished, b.sub(now, field("throttled_clock_pelt")))
    })
}

/// As a thread becomes runnable.
pub fn note(b: &Builder, task: Pointer, notes: Notes) {
    if has_quotas(b) {
        let queue = b.field(task, "se.cfs_rq");
        notes.set(b, Note::Queue, queue);
        notes.set(b, Note::Throttled, total(b, queue));
    }
}

/// Of a wait of this length.
pub fn throttled(b: &Builder, notes: Notes, length: Operand) -> Operand {
    if !has_quotas(b) {
        return 0.into();
    }
    b.stable_routine("throttled", [notes.0, length], |[notes, length]| {
        let [queue, before] = [Note::Queue, Note::Throttled].map(|it| Notes(notes).get(b, it));
        b.return_if(queue.zero(), 0);
        let time = b.sub(total(b, queue), before);
        b.return_if(time.less(0), 0);
        b.select(time.above(length), length, time)
    })
}

/// The address of the nearest cgroup, from the thread's own upwards, whose quota has ever run out.
pub fn cgroup(b: &Builder, task: Pointer) -> Operand {
    if !has_quotas(b) {
        return 0.into();
    }
    b.stable_routine(
        "limiting_cgroup",
        [b.field(task, "sched_task_group")],
        |[own]| {
            let (next, found) = (
                b.cell(own),
                b.cell(b.field(b.pointer(own, "task_group"), "css.cgroup")),
            );
            b.repeat(DEEPEST, |turn| {
                let group = b.pointer(b.get(next), "task_group");
                b.goto_if(b.is_null(group), turn.stop);
                b.set(next, b.field(group, "parent"));
                b.goto_if(
                    b.field(group, "cfs_bandwidth.quota").is(NO_QUOTA),
                    turn.next,
                );
                b.goto_if(
                    b.field(group, "cfs_bandwidth.nr_throttled").zero(),
                    turn.next,
                );
                b.set(found, b.field(group, "css.cgroup"));
                b.goto(turn.stop);
            });
            b.get(found)
        },
    )
}
