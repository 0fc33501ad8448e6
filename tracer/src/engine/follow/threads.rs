//! Moves a process's breakpoints when its first thread, to which the kernel ties them, has exited.

use std::sync::Arc;

use tracer_common::clock::monotonic_ns;
use tracer_common::follow::Change;
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::manifest::Uprobes;
use tracer_common::value::Unit;
use tracer_process::proc;
use tracer_report::notice::Notices;
use tracer_report::units::Human;

use super::Message;
use crate::engine::attach::breakpoints::{self, Breakpoints, InFile};
use tracer_sys::trials;

const UNPROBED: Loss = Loss::new(
    LossKind::Probes,
    "process[es]",
    "ran unprobed after [its|their] first thread had exited, so calls may be missing: for ",
);

pub fn reattach(message: &Message, attached: &mut Breakpoints, notices: &Notices) -> Option<Lost> {
    let before = proc::mapped_inodes(message.pid);
    let is_its = |it: &InFile| it.uprobes.process == Some(message.pid);
    // A link of one breakpoint is dead. A link of many fires wherever there is a breakpoint, but no
    // longer gives a new mapping one, nor keeps its own when another tracer of that code leaves.
    let dead = Vec::from_iter(
        attached
            .files
            .extract_if(.., |it| is_its(it) && !it.uprobes.multi),
    );
    let living = attached.files.iter().filter(|it| is_its(it));
    let again = dead.iter().chain(living).map(|it| {
        let uprobes = Uprobes {
            process: None,
            family: None,
            ..it.uprobes.clone()
        };
        (it.program.clone(), uprobes)
    });
    let again = Vec::from_iter(again);
    for (program, uprobes) in &again {
        let program = if uprobes.multi {
            trials::idle_uprobe_program().map(Arc::new)
        } else {
            Ok(program.clone())
        };
        let outcome = program
            .map_err(Into::into)
            .and_then(|program| attached.add(&program, uprobes, None, notices));
        if let Err(error) = outcome {
            notices.warn(format!("cannot probe the process again: {error:#}"));
        }
    }
    let gap = Human(
        monotonic_ns().saturating_sub(message.time_ns).into(),
        Some(Unit::Nanoseconds),
    );
    let after = proc::mapped_inodes(message.pid);
    let was_unprobed = |(_, uprobes): &(_, Uprobes)| {
        let inode = uprobes.files[0].0.inode;
        if before.contains(&inode) {
            !uprobes.multi || message.is(Change::FirstThreadReplaced)
        } else {
            after.is_empty() || after.contains(&inode)
        }
    };
    breakpoints::detach(dead);
    again.iter().any(was_unprobed).then(|| Lost {
        detail: gap.to_string(),
        ..UNPROBED.times(1, None)
    })
}
