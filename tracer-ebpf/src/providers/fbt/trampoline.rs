//! A program of its own for one function's entry or return: fentry and fexit.

use tracer_common::manifest::{Trampoline, Trigger};

use super::{Programs, Wanted};
use crate::build::Builder;
use crate::ir::{Operand, helpers};
use crate::kernel::arch::SyscallAbi;
use crate::lower::Event;

/// The verifier refuses these: the trampoline itself calls them, or they never return.
const REFUSED: [&str; 11] = [
    "__module_put_and_kthread_exit",
    "__rcu_read_",
    "do_exit",
    "do_group_exit",
    "do_task_dead",
    "kthread_complete_and_exit",
    "kthread_exit",
    "make_task_dead",
    "migrate_",
    "preempt_count_",
    "rcu_read_unlock_strict",
];

/// The answer is the same for a function's entry and its return, so that `callframe` is too.
pub fn suits(b: &Builder, probe: &Wanted) -> bool {
    let name = &probe.function.name;
    let exits = |abi: &SyscallAbi| name.starts_with(&format!("{}sys_exit", abi.function_prefix));
    probe.function.unique
        && probe.signature.plain
        && !REFUSED.iter().any(|start| name.starts_with(start))
        && !b.arch().syscalls.abis.iter().any(exits)
}

pub fn generate(programs: &Programs, probe: &Wanted) {
    let (generator, function) = (programs.generator, probe.function);
    let Some(ty) = function.ty else { return };
    let trigger = Trigger::Trampoline(Trampoline {
        function: function.name.clone(),
        module: Some(function.module.clone()).filter(|module| module != "vmlinux"),
        type_id: generator.b.kernel.btf.get(ty).kernel_id(),
        returning: probe.returning,
    });
    programs.add(trigger, &[probe], |context, _| Call { probe, context });
}

struct Call<'c> {
    probe: &'c Wanted<'c>,
    context: Operand,
}

impl Event for Call<'_> {
    /// The verifier turns these helpers into loads. Unlike a load, they accept every type.
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        let Wanted {
            returning,
            ref signature,
            ..
        } = *self.probe;
        if returning && (index != 1 || signature.returns_nothing) {
            return if index == 0 { -1 } else { 0 }.into();
        }
        let word = b.with_key(0, |word| {
            if returning {
                b.call(helpers::GET_FUNC_RET, &[self.context, word]);
            } else {
                b.call(helpers::GET_FUNC_ARG, &[self.context, index.into(), word]);
            }
            b.load_word(word, 0)
        });
        b.narrow(word, signature.int_type(returning, index))
    }

    /// The context is in the trampoline's stack frame, which lasts from entry to return.
    fn call_frame(&self, b: &Builder) -> Option<Operand> {
        Some(b.scalar(self.context))
    }
}
