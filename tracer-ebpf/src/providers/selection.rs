//! Which threads a tool reports on: the target's and its descendants', if they pass the filters.

use super::triggers::tracepoint;
use crate::build::Text;
use crate::ir::{Operand, Width};
use crate::kernel::access::Pointer;
use crate::kernel::task::Own;
use crate::lower::Generator;

/// The task storage that marks a descendant, even after its parent has exited.
const MARK: &str = "descendant";
/// Its values, besides 0 for a thread that has yet to be looked at.
const INSIDE: u32 = 1;
const OUTSIDE: u32 = 2;

/// 1 if the thread is selected, else 0. The tracer's own threads are not, or it would report its
/// reports. The task must be the current one or a tracepoint's argument.
pub fn of_thread(generator: &Generator, task: Pointer) -> Operand {
    let b = generator.b;
    passes(generator, task)
        .unwrap_or_else(|| b.truth(b.field(task, "tgid").differs(b.own(Own::Process))))
}

/// 1 if the thread passes the filters, else 0; or `None` if there are none.
pub fn passes(generator: &Generator, task: Pointer) -> Option<Operand> {
    let (b, target, filter) = (
        generator.b,
        generator.settings.target,
        &generator.settings.filter,
    );
    if target.is_none() && filter.comm.is_none() && filter.cgroup.is_none() {
        return None;
    }
    let result = b.var(0);
    b.block(|rejected| {
        if let Some(name) = &filter.comm {
            let name = Text::literal(name);
            b.block(|named| {
                b.block(|other| {
                    b.unless_text_equal(&b.task_name(task), &name, other);
                    b.goto(named);
                });
                let process = b.follow(task, "group_leader");
                b.unless_text_equal(&b.task_name(process), &name, rejected);
            });
        }
        match target {
            Some(target) => b.goto_if(is_descendant(generator, task, target).zero(), rejected),
            None => b.goto_if(b.field(task, "tgid").is(b.own(Own::Process)), rejected),
        }
        if let Some(id) = filter.cgroup {
            b.goto_if(b.in_cgroup(task, id.into()).zero(), rejected);
        }
        b.assign(result, 1);
    });
    Some(b.read(result))
}

fn is_descendant(generator: &Generator, task: Pointer, target: u32) -> Operand {
    let (b, result) = (generator.b, generator.b.var(1));
    b.block(|done| {
        b.goto_if(b.process_id(task).is(target), done);
        let was_running = generator.settings.launched.is_none();
        let mark = b.task_storage(MARK, 8, task.operand(), was_running);
        if !was_running {
            return b.when(mark.zero(), || b.assign(result, 0));
        }
        b.when(mark.nonzero(), || {
            let known = b.load(mark, 0, Width::W64);
            b.assign(result, b.and(known, INSIDE));
            b.goto_if(known.nonzero(), done);
        });
        // A process that was already running can have children that we never saw born. The
        // tracer can be one of them.
        b.assign(result, 0);
        b.when(b.field(task, "tgid").differs(b.own(Own::Process)), || {
            b.assign(result, b.descends_from(task, target.into()));
        });
        b.when(mark.nonzero(), || {
            b.store(mark, 0, Width::W64, b.sub(OUTSIDE, b.read(result)))
        });
    });
    b.read(result)
}

/// Marks descendants as they are born, if any code looks for the mark.
pub fn generate(generator: &Generator) {
    let b = generator.b;
    let Some(target) = generator.settings.target.filter(|_| b.has_map(MARK)) else {
        return;
    };
    // Unlike `sched_process_fork`, this also tells of io_uring's threads.
    generator.ungated_hook(tracepoint("task_newtask"), |context| {
        let (parent, child) = (
            b.current_task(),
            b.tracepoint_pointer(context, 0, "task_struct"),
        );
        b.when(is_descendant(generator, parent, target).nonzero(), || {
            let mark = b.task_storage(MARK, 8, child.operand(), true);
            b.either(
                mark.zero(),
                || b.lose(tracer_common::state::Loss::Probes),
                || b.store(mark, 0, Width::W64, INSIDE),
            );
        });
    });
}
