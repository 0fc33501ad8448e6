//! `sched:::unfinished`: the period that each thread is in.

use tracer_common::manifest::Visit;

use super::Plan;
use super::Probe::Unfinished;
use super::clock::{Boundary, State, UNFINISHED};
use super::event::Thread;
use super::lifetime::Found;
use super::wait::Wait;

pub fn generate(plan: &Plan) {
    let (generator, b) = (plan.generator, plan.generator.b);
    if !plan.any(&[Unfinished]) {
        return;
    }
    generator.visit_threads(Visit::Threads, |context, task| {
        b.block(|done| {
            b.goto_if(Boundary::Start.time(b).zero(), done);
            let found = Found::new(plan, context, task);
            let reading = found.clock(b, done).read(b);
            b.goto_if(reading.is(b, State::Gone), done);
            let (now, flags) = (b.var(b.now()), b.var(0));
            b.when(generator.has_stopped(), || {
                Boundary::End.note(b, b.read(now));
                b.assign(now, Boundary::End.time(b));
                b.assign(flags, UNFINISHED);
            });
            let period = reading.period(b, b.read(now));
            // The clocks stopped with the trace, and the thread may have moved on since.
            let is_blocked = reading.is(b, State::Blocked);
            let asleep = b.select(found.thread.state.zero(), INTERRUPTIBLE, found.thread.state);
            let thread = Thread {
                state: b.select(is_blocked, asleep, 0),
                ..found.thread
            };
            let is_running = b.truth(reading.is(b, State::Running));
            let partial = b.or(period.partial, b.read(flags));
            let wait = Some(Wait::Either(period.length));
            thread.fire_in(
                wait,
                None,
                Unfinished,
                &[period.length, partial, is_running],
            );
        });
    });
}

/// `TASK_INTERRUPTIBLE`
const INTERRUPTIBLE: u32 = 1;
