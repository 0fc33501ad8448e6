//! System calls. One program on entry and one on return serve them all, whatever the caller's ABI.

use tracer_common::probe::ProbeId;
use tracer_lang::env::ArgumentType;

use super::triggers::tracepoint;
use super::{Enabled, Probe, Provider, native};
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::kernel::arch::SYSCALL_LIMIT;
use crate::lower::{Event, Firing, Generator};
use crate::read::access::Pointer;

/// Stands for every number that has no name, so that totals are whole on a newer kernel.
const UNKNOWN: &str = "unknown";
/// With up to this many numbers enabled, others are turned away by comparisons alone.
const COMPARED_NUMBERS: usize = 6;
const MAX_ERRNO: i64 = 4095;
/// The kernel's own codes for an interrupted call. A caller sees `EINTR`, or a restart.
const RESTART_CODES: std::ops::Range<i64> = 512..517;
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

pub struct Syscall;

impl Provider for Syscall {
    fn probes(&self, kernel: &Kernel) -> Vec<Probe> {
        let known = kernel.machine.architecture.syscalls.numbers();
        let calls: Vec<_> = known.into_keys().chain([UNKNOWN]).collect();
        let probe = |call: &str, name| Probe {
            aliases: ALIASES
                .iter()
                .find(|(linux, _)| *linux == call)
                .map_or(&[], |(_, aliases)| aliases),
            ..Probe::new("syscall", "vmlinux", call, name)
        };
        calls
            .iter()
            .flat_map(|call| [probe(call, "entry"), probe(call, "return")])
            .collect()
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        (0..if probe.name.name == "entry" { 6 } else { 2 })
            .map(|index| native(index, "int64_t"))
            .collect()
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let b = generator.b;
        for (name, hook) in [("entry", "sys_enter"), ("return", "sys_exit")] {
            let calls = enabled
                .0
                .iter()
                .filter(|(_, probe)| probe.name.name == name);
            let calls: Vec<_> = calls
                .map(|(id, probe)| (*id, probe.name.function.as_str()))
                .collect();
            if calls.is_empty() {
                continue;
            }
            let probes: Vec<_> = calls.iter().map(|(id, _)| *id).collect();
            generator.hook(tracepoint(hook), |context| {
                let (registers, second) = (
                    b.tracepoint_pointer(context, 0, "pt_regs"),
                    b.tracepoint_argument(context, 1),
                );
                b.block(|other| {
                    let returning = name == "return";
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
        calls
            .iter()
            .find(|(_, call)| *call == name)
            .map_or(0, |(id, _)| id.0)
    };
    // For each ABI: an entry for -1, one for each number, and one for all that are higher.
    let row = SYSCALL_LIMIT as usize + 2;
    let mut table = vec![id_of(UNKNOWN); 2 * row];
    for (name, numbers) in &known {
        let id = id_of(name);
        numbers.iter().enumerate().for_each(|(abi, number)| {
            number
                .iter()
                .for_each(|&n| table[abi * row + 1 + n as usize] = id)
        });
    }
    if returning {
        // Returning from a signal handler wipes out the call's number.
        [0, row]
            .into_iter()
            .for_each(|start| table[start] = id_of("rt_sigreturn"));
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
    let id = b.table_entry(
        &table,
        b.add(b.bound(position, row - 1), b.mul(compat, row)),
    );
    if table.contains(&0) {
        b.goto_if(id.zero(), other);
    }
    (
        if let [(only, _)] = calls {
            only.0.into()
        } else {
            id
        },
        compat,
    )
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

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        (name == "errno").then(|| {
            let code = b.and(b.sub(0, self.0), self.failed(b));
            b.select(
                b.sub(code, RESTART_CODES.start)
                    .below(RESTART_CODES.end - RESTART_CODES.start),
                EINTR,
                code,
            )
        })
    }
}
