//! Bytes read and written at the system call, by the calls that `/proc/PID/io` counts.
//!
//! `arg0` is the bytes moved by a call that succeeded, and `arg1` its descriptor.

use tracer_lang::env::ArgumentType;

use super::hooks::AtReturn;
use super::{Descriptor, Hooks, Listed, Named, Provider, Trial, native};
use crate::kernel::Kernel;

named! {
    pub enum Probe {
        Readch = "readch",
        Writech = "writech",
    }
}

impl Probe {
    /// The calls that fire it, and which of their arguments is the descriptor.
    fn calls(self) -> [(&'static [&'static str], u32); 3] {
        match self {
            Self::Readch => [
                (&["read", "pread64", "readv", "preadv", "preadv2"], 0),
                (&["copy_file_range"], 0),
                (&["sendfile", "sendfile64"], 1),
            ],
            Self::Writech => [
                (&["write", "pwrite64", "writev", "pwritev", "pwritev2"], 0),
                (&["copy_file_range"], 2),
                (&["sendfile", "sendfile64"], 0),
            ],
        }
    }
}

#[derive(Default)]
pub struct Sysinfo;

impl Provider for Sysinfo {
    const DESCRIPTOR: Descriptor = Descriptor {
        lacks: &[(
            &["pswitch", "inv_swtch"],
            "`sched:::off-cpu` fires at each switch, and `sched:::preempt` at the forced ones",
        )],
        ..Descriptor::new("sysinfo", Trial::Enable("sysinfo:::readch"))
    };
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Self::DESCRIPTOR.list_all("vmlinux")
    }

    fn arguments(&self, _: &Kernel, _: &Probe) -> Vec<ArgumentType> {
        vec![native(0, "bytes_t"), native(1, "int")]
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let b = hooks.b;
        hooks.hook("sys_exit", Probe::ALL, |context| {
            let registers = b.tracepoint_pointer(context, 0, "pt_regs");
            let call = (b.syscall_number(registers), registers);
            let bytes = b.tracepoint_argument(context, 1);
            for &(_, &probe) in &hooks.enabled {
                b.block(|other| {
                    b.goto_if(bytes.less(0), other);
                    let to_int = |word| b.bits(word, 0, 32, true);
                    let descriptor = b.argument_of_syscalls(call, &probe.calls(), other, to_int);
                    hooks.fire(probe, context, &AtReturn::success([bytes, descriptor]));
                });
            }
        });
    }
}
