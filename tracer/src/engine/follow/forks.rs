//! Extends a process's breakpoints to its descendants, when it starts the first.

use tracer_common::clock::monotonic_ns;
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::manifest::Uprobes;
use tracer_common::value::Unit;
use tracer_report::notice::Notices;
use tracer_report::units::Human;

use super::Message;
use crate::engine::attach::breakpoints::{self, Breakpoints, InFile};

const UNPROBED: Loss = Loss::new(
    LossKind::Probes,
    "process[es]",
    "started a first child, and calls may be missing from the time taken to probe that too: ",
);

pub fn extend(message: &Message, attached: &mut Breakpoints, notices: &Notices) -> Option<Lost> {
    let pid = Some(message.pid);
    attached.has_forked.insert(message.pid);
    let is_narrow = |it: &mut InFile| it.uprobes.family == pid && it.uprobes.process == pid;
    let narrow = Vec::from_iter(attached.files.extract_if(.., is_narrow));
    let wide = Vec::from_iter(narrow.iter().map(|it| {
        let uprobes = Uprobes {
            process: None,
            ..it.uprobes.clone()
        };
        (it.program.clone(), uprobes)
    }));
    // First, or calls would count twice.
    breakpoints::detach(narrow);
    for (program, uprobes) in &wide {
        if let Err(error) = attached.add(program, uprobes, None, notices) {
            notices.warn(format!("cannot probe the process again: {error:#}"));
        }
    }
    let gap = monotonic_ns().saturating_sub(message.time_ns);
    (!wide.is_empty()).then(|| Lost {
        detail: Human(gap.into(), Some(Unit::Nanoseconds)).to_string(),
        ..UNPROBED.times(1, None)
    })
}
