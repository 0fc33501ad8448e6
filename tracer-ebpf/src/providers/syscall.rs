//! System calls. One program on entry and one on return serve them all, whatever the caller's ABI.

use std::ops::Range;

use tracer_common::probe::ProbeId;
use tracer_lang::env::ArgumentType;

use super::{Descriptor, Hooks, Listed, Provider, Trial, native};
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::kernel::arch::SYSCALL_LIMIT;
use crate::lower::tracepoint;
use crate::lower::{Cause, Event, Firing};
use crate::read::access::Pointer;

/// Stands for every number that has no name, so that totals are whole on a newer kernel.
const UNKNOWN: &str = "unknown";
/// With up to this many numbers enabled, others are turned away by comparisons alone.
const COMPARED_NUMBERS: usize = 6;
const MAX_ERRNO: i64 = 4095;
/// The kernel's own codes for an interrupted call. A caller sees `EINTR`, or a restart.
const RESTART_CODES: Range<i64> = 512..517;
const EINTR: i64 = 4;

/// Solaris's spellings. Some are also the names of calls that only 32-bit programs make.
const ALIASES: [(&str, &[&str]); 22] = [
    ("execve", &["exece", "exec"]),
    ("exit_group", &["rexit"]),
    ("exit", &["lwp_exit"]),
    ("fork", &["fork1", "forkall"]),
    ("pread64", &["pread"]),
    ("pwrite64", &["pwrite"]),
    ("open", &["open64"]),
    ("openat", &["openat64"]),
    ("creat", &["creat64"]),
    ("stat", &["stat64"]),
    ("lstat", &["lstat64"]),
    ("fstat", &["fstat64"]),
    ("newfstatat", &["fstatat", "fstatat64"]),
    ("lseek", &["llseek"]),
    ("mmap", &["mmap64"]),
    ("ppoll", &["pollsys"]),
    ("fdatasync", &["fdsync"]),
    ("waitid", &["waitsys"]),
    ("socket", &["so_socket"]),
    ("sendto", &["send"]),
    ("recvfrom", &["recv"]),
    ("sched_yield", &["yield"]),
];

#[rustfmt::skip]
const REPLACES: &[(&[&str], &str)] = &[
    (&["fsinfo", "vfs"], "`syscall` with `fds[arg0].fi_pathname`, or `fbt::vfs_*:entry`"),
    (&["plockstat"], "`syscall::futex:`, or `pid$target:libc:pthread_mutex_lock:`"),
];

pub struct Probe {
    call: &'static str,
    returning: bool,
}

#[derive(Default)]
pub struct Syscall;

impl Provider for Syscall {
    const DESCRIPTOR: Descriptor = Descriptor {
        replaces: REPLACES,
        ..Descriptor::new("syscall", Trial::Enable("syscall::getpid:entry"))
    };
    type Probe = Probe;

    fn probes(&self, kernel: &Kernel) -> Vec<Listed<Probe>> {
        let known = kernel.machine.architecture.syscalls.numbers();
        let pair = |call| {
            let aliases = ALIASES.iter().find(|(linux, _)| *linux == call);
            [("entry", false), ("return", true)].map(|(name, returning)| Listed {
                aliases: aliases.map_or(&[], |(_, aliases)| aliases),
                ..Self::DESCRIPTOR.list(["vmlinux", call, name], Probe { call, returning })
            })
        };
        known.into_keys().chain([UNKNOWN]).flat_map(pair).collect()
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let count = if probe.returning { 2 } else { 6 };
        (0..count).map(|index| native(index, "int64_t")).collect()
    }

    fn cause(_: &Probe) -> Cause {
        Cause::SystemCall
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let (b, generator) = (hooks.b, hooks.generator);
        for (returning, hook) in [(false, "sys_enter"), (true, "sys_exit")] {
            let calls = (hooks.enabled.iter()).filter(|(_, it)| it.returning == returning);
            let calls: Vec<_> = calls.map(|(id, probe)| (*id, probe.call)).collect();
            if calls.is_empty() {
                continue;
            }
            let probes: Vec<_> = calls.iter().map(|(id, _)| *id).collect();
            generator.hook(tracepoint(hook), |context| {
                let registers = b.tracepoint_pointer(context, 0, "pt_regs");
                let second = b.tracepoint_argument(context, 1);
                b.block(|other| {
                    let number = if returning {
                        b.syscall_number(registers)
                    } else {
                        second
                    };
                    let (id, compat) = identify(b, &calls, number, returning, other);
                    let event: &dyn Event = if returning {
                        &Return(second)
                    } else {
                        &Entry { registers, compat }
                    };
                    generator.fire(&Firing {
                        probes: &probes,
                        id,
                        event,
                        context: Some(context),
                    });
                });
            });
        }
    }
}

/// The probe for a call and whether the call is a 32-bit one. Goes to `other` if it has no
/// enabled probe.
fn identify(
    b: &Builder,
    calls: &[(ProbeId, &str)],
    number: Operand,
    returning: bool,
    other: Label,
) -> (Operand, Operand) {
    let known = b.arch().syscalls.numbers();
    let id_of = |name: &str| {
        let found = calls.iter().find(|(_, call)| *call == name);
        found.map_or(0, |(id, _)| id.0)
    };
    // For each ABI: an entry for -1, one for each number, and one for all that are higher.
    let row = SYSCALL_LIMIT as usize + 2;
    let mut table = vec![id_of(UNKNOWN); 2 * row];
    for (name, numbers) in &known {
        for (abi, number) in numbers.iter().enumerate() {
            if let Some(number) = number {
                table[abi * row + 1 + *number as usize] = id_of(name);
            }
        }
    }
    if returning {
        // Returning from a signal handler wipes out the call's number.
        let id = id_of("rt_sigreturn");
        (table[0], table[row]) = (id, id);
    }

    let position = b.add(number, 1);
    let wanted: Vec<_> = (0..row)
        .filter(|&at| table[at] != 0 || table[row + at] != 0)
        .collect();
    if wanted.len() <= COMPARED_NUMBERS {
        b.block(|possible| {
            wanted
                .iter()
                .for_each(|&at| b.goto_if(position.is(at), possible));
            b.goto(other);
        });
    }
    let compat = b.in_compat_syscall();
    let index = b.add(b.bound(position, row - 1), b.mul(compat, row));
    let id = b.table_entry(&table, index);
    if table.contains(&0) {
        b.goto_if(id.zero(), other);
    }
    match calls {
        [(only, _)] => (only.0.into(), compat),
        _ => (id, compat),
    }
}

struct Entry {
    registers: Pointer,
    compat: Operand,
}

impl Event for Entry {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        b.syscall_argument(self.registers, self.compat, index)
    }
}

/// The kernel's result: a value, or minus an error number.
struct Return(Operand);

impl Return {
    /// All ones if the call failed, else 0.
    fn failed(&self, b: &Builder) -> Operand {
        b.ashr(b.and(b.sub(-MAX_ERRNO - 1, self.0), self.0), 63)
    }
}

impl Event for Return {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        if index < 2 {
            b.or(self.failed(b), self.0)
        } else {
            0.into()
        }
    }

    fn errno(&self, b: &Builder) -> Option<Operand> {
        let code = b.and(b.sub(0, self.0), self.failed(b));
        let Range { start, end } = RESTART_CODES;
        Some(b.select(b.sub(code, start).below(end - start), EINTR, code))
    }
}
