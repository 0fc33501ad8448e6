//! Operations on files, as they complete, by whichever route the program asked for them.
//!
//! Each route has a module that knows where the kernel keeps the [`facts`] of an operation. Only
//! the facts that the script reads are worked out, and the start of an operation is looked at only
//! if its end needs something from then. So the programs for ends are built first.

mod aio;
mod cache;
mod disk_time;
mod facts;
mod faults;
mod mapped;
mod names;
mod notes;
mod pending;
mod syscalls;
mod uring;

use tracer_common::probe::{ProbeId, UNFINISHED};
use tracer_lang::env::ArgumentType;

use self::facts::OpFact;
use self::names::SavedNames;
use self::pending::Pending;
use super::{Descriptor, Hooks, Listed, Named, Provider, Trial, native, pattern, translated};
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::{Cause, Generator, tracepoint};
use crate::read::access::Pointer;
use crate::selection;

/// In the order of `__op_name` in `fsinfo.d`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Read,
    Write,
    Open,
    Close,
    Sync,
    Truncate,
    Rename,
    Remove,
    Stat,
    Unused,
    Unfinished,
}

/// Each probe's name, and what Solaris calls it.
const PROBES: [(Probe, &str, &[&str]); 11] = [
    (Probe::Read, "read", &[]),
    (Probe::Write, "write", &[]),
    (Probe::Open, "open", &[]),
    (Probe::Close, "close", &[]),
    (Probe::Sync, "sync", &["fsync"]),
    (Probe::Truncate, "truncate", &["space"]),
    (Probe::Rename, "rename", &[]),
    (Probe::Remove, "remove", &[]),
    (Probe::Stat, "stat", &["getattr"]),
    (Probe::Unused, pattern::UNUSED, &[]),
    (Probe::Unfinished, UNFINISHED, &[]),
];

#[rustfmt::skip]
const LACKS: &[(&[&str], &str)] = &[
    (&["getpage", "putpage"], "a fault on a mapped file fires `read` or `write`, with `args[2]->fo_route == \"mmap\"`"),
    (&["create", "lookup"], "`open` and `stat` fire for the calls that create a file or look one up"),
    (&["rmdir"], "`remove` fires for folders too"),
    (&["mkdir", "readdir", "link", "symlink", "readlink", "access", "setattr", "seek", "map", "ioctl"],
        "use the `syscall` provider, with `fds[arg0]` for the file of a descriptor"),
];

#[derive(Default)]
pub struct Fsinfo;

impl Provider for Fsinfo {
    const DESCRIPTOR: Descriptor = Descriptor {
        library: Some(library!("fsinfo.d")),
        facts: OpFact::NAMES,
        builtins: names::BUILTINS,
        lacks: LACKS,
        replaces: &[(&["vfs"], "`fsinfo`, or `fbt::vfs_*:entry`")],
        ..Descriptor::new("fsinfo", Trial::Enable("fsinfo:::read"))
    };
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Vec::from(PROBES.map(|(probe, name, aliases)| Listed {
            aliases,
            ..Self::DESCRIPTOR.list(["vmlinux", "", name], probe)
        }))
    }

    fn arguments(&self, _: &Kernel, _: &Probe) -> Vec<ArgumentType> {
        vec![
            translated(2, "struct __operation *", "fileinfo_t *"),
            native(1, "bytes_t"),
            translated(2, "struct __operation *", "fsopinfo_t *"),
        ]
    }

    fn cause(probe: &Probe) -> Cause {
        match probe {
            Probe::Unfinished => Cause::Report,
            _ => Cause::Other,
        }
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        if hooks.enabled.is_empty() {
            return;
        }
        let ops = Operations::new(hooks);
        let calls = syscalls::Calls::new(&ops);
        pending::generate_unfinished(&ops);
        calls.generate_unfinished();
        faults::generate_ends(&ops);
        uring::generate_ends(&ops);
        aio::generate_process_exit(&ops);
        ops.on_syscalls(
            "sys_exit",
            &[&|context| calls.leave(context), &|context| {
                aio::leave(&ops, context)
            }],
            |context| calls.leave_late(context),
        );
        disk_time::generate(&ops);
        ops.on_syscalls(
            "sys_enter",
            &[&|context| calls.enter(context), &|context| {
                aio::enter(&ops, context)
            }],
            |_| calls.enter_late(),
        );
        faults::generate_starts(&ops);
        uring::generate_starts(&ops);
        cache::generate(&ops);
        ops.pending.finish();
    }
}

/// What the routes share while their programs are built.
struct Operations<'o> {
    hooks: &'o Hooks<'o, Probe>,
    b: &'o Builder<'o>,
    generator: &'o Generator<'o>,
    pending: Pending<'o>,
    names: SavedNames,
    /// Whether the script needs to know what the page cache did. Then every read and write must be
    /// seen, whoever's.
    follows_cache: bool,
    /// Whether every clause turns away the threads that are not selected.
    is_filtered: bool,
}

impl<'o> Operations<'o> {
    fn new(hooks: &'o Hooks<'o, Probe>) -> Self {
        let (b, generator) = (hooks.b, hooks.generator);
        let is_own = |id: ProbeId| hooks.enabled.iter().any(|&(own, _)| own == id);
        let asks = |fact: OpFact| generator.uses_fact(&[fact.name()]);
        let follows_cache =
            hooks.any(&[Probe::Unused]) || asks(OpFact::Missed) || asks(OpFact::DiskTime);
        Self {
            hooks,
            b,
            generator,
            pending: Pending::new(b),
            names: SavedNames::default(),
            follows_cache,
            is_filtered: generator.requires_selected(is_own),
        }
    }

    fn asks(&self, fact: OpFact) -> bool {
        self.generator.uses_fact(&[fact.name()])
    }

    /// Whether operations of this kind must be seen. Alone, `unfinished` stands for all kinds.
    fn follows(&self, kind: Probe) -> bool {
        let is_alone = matches!(self.hooks.enabled[..], [(_, Probe::Unfinished)]);
        self.hooks.any(&[kind])
            || is_alone
            || (matches!(kind, Probe::Read | Probe::Write) && self.follows_cache)
    }

    /// Goes to `ignored` if no clause will look at this thread's operations.
    fn unless_of_interest(&self, task: Pointer, ignored: Label) {
        if self.is_filtered {
            let is_selected = selection::of_thread(self.generator, task);
            self.b.goto_if(is_selected.zero(), ignored);
        }
    }

    /// The same at the start of an operation that may use the page cache.
    fn unless_followed(&self, task: Pointer, ignored: Label) {
        if !self.follows_cache {
            self.unless_of_interest(task, ignored);
        }
    }

    /// Adds code to a tracepoint of every system call. `late` runs once tracing has stopped.
    fn on_syscalls(&self, name: &str, parts: &[&dyn Fn(Operand)], late: impl Fn(Operand)) {
        let (b, generator) = (self.b, self.generator);
        let ids = Vec::from_iter(self.hooks.enabled.iter().map(|&(id, _)| id));
        // One program is quicker, but the kernel limits its size and its stack.
        let is_deep = ["ustack", "jstack", "ustackdepth", "ucaller"]
            .iter()
            .any(|it| generator.uses(it));
        let each = if is_deep || generator.is_large(&ids) {
            1
        } else {
            parts.len()
        };
        for (index, parts) in parts.chunks(each).enumerate() {
            generator.ungated_hook(tracepoint(name), |context| {
                generator.while_tracing(|| {
                    parts.iter().for_each(|part| part(context));
                    b.ret(0);
                });
                if index == 0 && self.hooks.any(&[Probe::Unfinished]) {
                    b.when(generator.has_stopped(), || late(context));
                }
            });
        }
    }
}
