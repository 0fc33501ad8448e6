//! Which threads a tool reports on: the target's and its descendants', if they pass the filters.

use super::triggers::tracepoint;
use crate::build::Text;
use crate::ir::Operand;
use crate::kernel::access::Pointer;
use crate::kernel::task::Own;
use crate::lower::Generator;

/// The task storage that marks a descendant, even after its parent has exited.
const MARK: &str = "descendant";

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
        b.goto_if(
            b.task_storage(MARK, 8, task.operand(), false).nonzero(),
            done,
        );
        b.assign(result, 0);
        // A process that was already running can have children that we never saw born. The
        // tracer can be one of them.
        if generator.settings.launched.is_none() {
            b.goto_if(b.field(task, "tgid").is(b.own(Own::Process)), done);
            b.assign(result, b.descends_from(task, target.into()));
        }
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
            b.rarely(mark.zero(), || b.lose(tracer_common::state::Loss::Probes));
        });
    });
}
