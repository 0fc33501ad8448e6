//! Bytes read and written at the system call, by the calls that `/proc/PID/io` counts.
//!
//! `arg0` is the bytes moved by a call that succeeded, and `arg1` its descriptor.

use tracer_lang::env::ArgumentType;

use super::triggers::tracepoint;
use super::{Enabled, Probe, Provider, native};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Generator};

/// Calls, and which of their arguments is the descriptor.
type Calls = &'static [(&'static [&'static str], u32)];

const PROBES: [(&str, Calls); 2] = [
    (
        "readch",
        &[
            (&["read", "pread64", "readv", "preadv", "preadv2"], 0),
            (&["copy_file_range"], 0),
            (&["sendfile", "sendfile64"], 1),
        ],
    ),
    (
        "writech",
        &[
            (&["write", "pwrite64", "writev", "pwritev", "pwritev2"], 0),
            (&["copy_file_range"], 2),
            (&["sendfile", "sendfile64"], 0),
        ],
    ),
];

#[derive(Default)]
pub struct Sysinfo {}

impl Provider for Sysinfo {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        PROBES
            .map(|(name, _)| Probe::new("sysinfo", "vmlinux", "", name))
            .into()
    }

    fn arguments(&self, _: &Kernel, _: &Probe) -> Vec<ArgumentType> {
        vec![native(0, "bytes_t"), native(1, "int")]
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        if enabled.0.is_empty() {
            return;
        }
        let b = generator.b;
        generator.hook(tracepoint("sys_exit"), |context| {
            let registers = b.tracepoint_pointer(context, 0, "pt_regs");
            let (number, bytes) = (
                b.syscall_number(registers),
                b.tracepoint_argument(context, 1),
            );
            for (name, calls) in PROBES {
                let Some(probe) = enabled.named(name) else {
                    continue;
                };
                b.block(|other| {
                    b.goto_if(bytes.less(0), other);
                    let descriptor =
                        b.argument_of_syscalls((number, registers), calls, other, |word| {
                            b.bits(word, 0, 32, true)
                        });
                    let arguments = [bytes, descriptor];
                    generator.fire_one(Some(probe), context, &Arguments(&arguments));
                });
            }
        });
    }
}
