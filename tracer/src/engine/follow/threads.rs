//! Moves a process's breakpoints when its first thread, to which the kernel ties them, has exited.

use tracer_common::clock::monotonic_ns;
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::manifest::Uprobes;
use tracer_common::value::Unit;
use tracer_process::proc;
use tracer_report::notice::Notices;
use tracer_report::units::Human;

use super::Message;
use crate::engine::attach::functions::{self, InFile};

const UNPROBED: Loss = Loss::new(
    LossKind::Probes,
    "process[es]",
    "ran unprobed after [its|their] first thread had exited, so calls may be missing: for ",
);

/// `is_replaced` says that the process is starting another program.
pub fn reattach(
    message: &Message,
    is_replaced: bool,
    attached: &mut Vec<InFile>,
    notices: &Notices,
) -> Option<Lost> {
    let mapped = proc::mapped_inodes(message.pid);
    let is_mapped = |it: &InFile| {
        it.uprobes
            .files
            .iter()
            .any(|(file, _)| mapped.contains(&file.inode))
    };
    // The breakpoints of a link of many go on firing, though no new mapping gets them.
    let is_dead = |it: &mut InFile| {
        it.uprobes.process == Some(message.pid)
            && (is_replaced || !it.uprobes.multi || !is_mapped(it))
    };
    let dead: Vec<_> = attached.extract_if(.., is_dead).collect();
    let again = dead.iter().map(|it| {
        (
            it.program.clone(),
            Uprobes {
                process: None,
                ..it.uprobes.clone()
            },
        )
    });
    let again: Vec<_> = again.collect();
    // The old links of many would fire again as soon as the new ones had put breakpoints in.
    let (first, last): (Vec<_>, Vec<_>) = dead.into_iter().partition(|it| it.uprobes.multi);
    functions::detach(first);
    let from = attached.len();
    for (program, uprobes) in &again {
        if let Err(error) = functions::user(program, uprobes, attached, None, notices) {
            notices.warn(format!("cannot probe the process again: {error:#}"));
        }
    }
    let gap = Human(
        monotonic_ns().saturating_sub(message.time_ns).into(),
        Some(Unit::Nanoseconds),
    );
    let mapped = [mapped, proc::mapped_inodes(message.pid)].concat();
    let was_in_use =
        |it: &InFile| mapped.is_empty() || mapped.contains(&it.uprobes.files[0].0.inode);
    let is_lost = attached[from..].iter().any(was_in_use);
    functions::detach(last);
    is_lost.then(|| Lost {
        detail: gap.to_string(),
        ..UNPROBED.times(1, None)
    })
}
