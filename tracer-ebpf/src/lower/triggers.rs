//! What kind of program each trigger needs.

use tracer_common::loss::{Loss, LossKind};
use tracer_common::manifest::{Trampoline, Trigger, Visit};

use crate::kernel::Kernel;
use crate::kernel::btf::{BtfKind, Type};

/// How a program's firings can overlap others on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    /// The consumer runs it while no probe fires.
    Alone,
    /// It can be interrupted, or on Linux 7 preempted, but not by itself.
    Ordinary,
    /// It also interrupts other programs at any instruction.
    Interrupting,
    /// Another thread can preempt it and run it too.
    Preemptible,
}

/// A word for the program's name, its ELF section, and how it nests.
pub fn describe(kernel: &Kernel, trigger: &Trigger) -> (String, String, Nesting) {
    let run = |name: &str| (name.into(), format!("raw_tp/{name}"), Nesting::Alone);
    match trigger {
        Trigger::Control => run("control"),
        Trigger::Begin => run("begin"),
        Trigger::Stopped => run("stopped"),
        Trigger::End => run("end"),
        Trigger::Tracepoint { name } => {
            // A module's tracepoint is attached by name, and its arguments are plain numbers.
            let module = kernel.tracepoint_type(name).map_or("vmlinux", Type::module);
            let kind = if module == "vmlinux" {
                "tp_btf"
            } else {
                "raw_tp"
            };
            (name.clone(), format!("{kind}/{name}"), Nesting::Ordinary)
        }
        Trigger::Tasks { .. } => ("threads".into(), "iter/task".into(), Nesting::Ordinary),
        Trigger::Unfinished(visit) => {
            let section = match visit {
                Visit::Once => "raw_tp/unfinished",
                Visit::Threads => "iter/task",
            };
            ("unfinished".into(), section.into(), Nesting::Ordinary)
        }
        Trigger::Timer { .. } => ("timer".into(), "perf_event".into(), Nesting::Interrupting),
        Trigger::Counter(_) => ("counter".into(), "perf_event".into(), Nesting::Interrupting),
        // A kernel function can be one that another program's helper calls.
        Trigger::Trampoline(Trampoline { returning, .. }) => {
            let kind = if *returning { "fexit" } else { "fentry" };
            let section = format!("{kind}/function");
            (kind.into(), section, Nesting::Interrupting)
        }
        Trigger::Kprobes(_) => ("kprobe".into(), "kprobe".into(), Nesting::Interrupting),
        Trigger::KprobeMisses => run("misses"),
        Trigger::Uprobes(_) | Trigger::LateUprobes { .. } | Trigger::Hold { .. } => {
            ("uprobe".into(), "uprobe".into(), Nesting::Preemptible)
        }
    }
}

/// What is lost when the kernel skips a program, as it does rather than let one interrupt itself.
pub fn skipped(trigger: &Trigger) -> Option<Loss> {
    const NESTED: &str = "[was|were] skipped by the kernel: an earlier one on the same CPU had been \
        interrupted or preempted";
    const BUSY: &str = "[was|were] skipped by the kernel: the CPU was running other eBPF code";
    let (things, fate) = match trigger {
        Trigger::Tracepoint { name } => (format!("firing[s] of the tracepoint {name}"), NESTED),
        Trigger::Timer { .. } => ("firing[s] of a timer".into(), BUSY),
        Trigger::Counter(counter) => (format!("sample[s] of {}", counter.event), BUSY),
        Trigger::Trampoline(it) => (format!("firing[s] of probes on {}", it.function), NESTED),
        Trigger::Kprobes(_) => (
            "firing[s] of probes on kernel functions".into(),
            "[was|were] skipped by the kernel: a probe was already running on that CPU, or too many \
             calls were in progress; probe fewer functions",
        ),
        Trigger::Uprobes(_) | Trigger::LateUprobes { .. } => {
            ("firing[s] of probes in a process".into(), NESTED)
        }
        _ => return None,
    };
    Some(Loss::worded(LossKind::Probes, things, fate))
}

/// Whether a program's firings are counted, so that a loss can say "of how many". That would add to
/// the cost of every system call, and only a kernel that preempts tracepoints skips those.
pub fn is_tallied(trigger: &Trigger) -> bool {
    !matches!(trigger, Trigger::Tracepoint { name } if name == "sys_enter" || name == "sys_exit")
}

/// The BTF ID of what a program with a typed context attaches to.
pub fn type_id(kernel: &Kernel, trigger: &Trigger) -> Option<u32> {
    let ty = match trigger {
        Trigger::Tracepoint { name } => kernel.tracepoint_type(name),
        _ if trigger.visits_threads() => kernel.btf.find(BtfKind::Function, "bpf_iter_task"),
        Trigger::Trampoline(trampoline) => return Some(trampoline.type_id),
        _ => None,
    };
    ty.map(Type::kernel_id)
}

pub fn tracepoint(name: &str) -> Trigger {
    Trigger::Tracepoint { name: name.into() }
}
