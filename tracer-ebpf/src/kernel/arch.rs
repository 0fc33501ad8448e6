//! Everything that is particular to x86-64.

use std::collections::BTreeMap;

use super::access::Pointer;
use crate::build::Builder;
use crate::ir::{Operand, Width};

pub const PAGE_SHIFT: u32 = 12;
/// A struct whose only member is a long array of bytes.
pub const BYTE_ARRAY_STRUCT: &str = "irq_stack";
/// No system call of either ABI has a number this high.
pub const SYSCALL_LIMIT: u32 = 1024;
/// `TS_COMPAT` in `thread_info.status`: the system call under way is a 32-bit one.
const COMPAT_BIT: u8 = 1;
/// Where each argument of a system call is, for 64-bit and for 32-bit callers.
const SYSCALL_REGISTERS: [(&str, &str); 6] = [
    ("di", "bx"),
    ("si", "cx"),
    ("dx", "dx"),
    ("r10", "si"),
    ("r8", "di"),
    ("r9", "bp"),
];

/// Where a C function's first arguments are. The rest follow the return address on the stack.
pub const ARGUMENT_REGISTERS: [&str; 6] = ["di", "si", "dx", "cx", "r8", "r9"];
pub const RESULT_REGISTER: &str = "ax";
pub const STACK_POINTER: &str = "sp";

/// A system call's number in the 64-bit ABI and in the 32-bit one.
pub type SyscallNumbers = [Option<u32>; 2];

pub fn syscalls() -> BTreeMap<&'static str, SyscallNumbers> {
    let mut all = BTreeMap::<_, SyscallNumbers>::new();
    for number in 0..SYSCALL_LIMIT {
        let names = [
            syscalls::x86_64::Sysno::new(number as usize).map(|call| call.name()),
            syscalls::x86::Sysno::new(number as usize).map(|call| call.name()),
        ];
        for (abi, name) in names.into_iter().enumerate() {
            if let Some(name) = name {
                all.entry(name.trim_start_matches("r#")).or_default()[abi] = Some(number);
            }
        }
    }
    all
}

impl Builder<'_> {
    /// 1 if the task is in a 32-bit system call, else 0.
    pub fn in_compat_syscall(&self, task: Pointer) -> Operand {
        self.and(
            self.lshr(self.field(task, "thread_info.status"), COMPAT_BIT),
            1,
        )
    }

    /// The number of the system call that `registers` were saved for.
    pub fn syscall_number(&self, registers: Pointer) -> Operand {
        self.field(registers, "orig_ax")
    }

    pub fn syscall_argument(&self, registers: Pointer, compat: Operand, index: u32) -> Operand {
        let Some(&(wide, narrow)) = SYSCALL_REGISTERS.get(index as usize) else {
            return 0.into();
        };
        let narrow = self.low_u32(self.field(registers, narrow));
        self.blend(self.sub(0, compat), narrow, self.field(registers, wide))
    }

    /// Where a perf event interrupted: the kernel's and the user's program counter, one of them 0.
    pub fn sampled_counters(&self, context: Operand) -> [Operand; 2] {
        let counter = self.load_stable(context, self.offset_of("pt_regs", "ip"), Width::W64);
        let in_kernel = self.ashr(counter, 63);
        [
            self.and(counter, in_kernel),
            self.and(counter, self.xor(in_kernel, -1)),
        ]
    }
}
