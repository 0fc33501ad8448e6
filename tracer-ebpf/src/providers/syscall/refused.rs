//! Calls that seccomp refuses, or hands to a supervisor. The kernel reports only their returns, so
//! `entry` fires then, just before `return`.
//!
//! To know such a call, a thread that has a filter is marked at each entry, and unmarked at each
//! return.

use tracer_common::loss::{Loss, LossKind};

use super::Calls;
use crate::build::Label;
use crate::ir::Operand;

const NO_MARK: Loss = Loss::new(
    LossKind::Probes,
    "system call[s] under seccomp",
    "may lack `entry`: the kernel had no memory at that moment to mark the thread",
);

/// A thread's mark is 0 until one of its calls has been seen to start or end.
const ENTERED: i64 = 1;
const RETURNED: i64 = 2;
/// `EPERM`, `EACCES` and `ENOSYS`, which are what filters give.
const REFUSALS: [i64; 3] = [-1, -13, -38];

pub struct Refusals<'r> {
    entries: &'r Calls<'r>,
}

impl<'r> Refusals<'r> {
    /// `None` if no call can be missed.
    pub fn new(entries: &'r Calls<'r>) -> Option<Self> {
        let has_seccomp = || {
            entries
                .generator
                .b
                .kernel
                .has("task_struct", "seccomp.mode")
        };
        (entries.any() && has_seccomp()).then_some(Self { entries })
    }

    /// A pointer to the current thread's mark, or goes to `none` if it has no filter.
    fn mark(&self, none: Label) -> Operand {
        let (b, task) = (
            self.entries.generator.b,
            self.entries.generator.b.current_task(),
        );
        b.goto_if(b.field(task, "seccomp.mode").zero(), none);
        let mark = b.task_storage("syscall_entered", 8, task.operand(), true);
        b.rarely(mark.zero(), || {
            b.lose(&NO_MARK);
            b.goto(none);
        });
        mark
    }

    pub fn note_entry(&self) {
        let b = self.entries.generator.b;
        b.block(|none| b.store_word(self.mark(none), 0, ENTERED));
    }

    /// `context` is that of `sys_exit`.
    pub fn fire_missing_entry(&self, context: Operand) {
        let b = self.entries.generator.b;
        b.block(|done| {
            let mark = self.mark(done);
            let before = b.load_word(mark, 0);
            b.store_word(mark, 0, RETURNED);
            b.rarely(before.differs(ENTERED), || {
                // With no mark, it may be a call that began before tracing did, or before the
                // thread or its filter existed. Then only the result can tell.
                b.block(|refused| {
                    b.goto_if(before.nonzero(), refused);
                    let result = b.tracepoint_argument(context, 1);
                    REFUSALS
                        .iter()
                        .for_each(|&it| b.goto_if(result.is(it), refused));
                    b.goto(done);
                });
                let registers = b.tracepoint_pointer(context, 0, "pt_regs");
                let number = b.syscall_number(registers);
                self.entries
                    .fire_with_arguments(context, None, registers, number);
            });
        });
    }
}
