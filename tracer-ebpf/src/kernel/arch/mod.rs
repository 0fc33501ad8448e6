//! What differs between processors, as plain data. The rest of the compiler names no register.
//!
//! Registers are named as the members of the kernel's `struct pt_regs` are. Where a part is `None`,
//! a script that needs it is refused.

mod x86_64;

use std::collections::BTreeMap;

use tracer_common::stack::Rule;

const ALL: &[Architecture] = &[x86_64::X86_64];

/// No system call of any ABI has a number this high.
pub const SYSCALL_LIMIT: u32 = 1024;

#[derive(Clone, Copy)]
pub struct Architecture {
    /// As `uname -m` prints it.
    pub name: &'static str,
    /// D constants whose values are its own, such as `R_PC` and `O_DIRECT`.
    pub library: &'static str,
    pub program_counter: &'static str,
    pub stack_pointer: &'static str,
    pub calls: CallingConvention,
    pub syscalls: Syscalls,
    pub unwinding: Option<Unwinding>,
    pub page_faults: Option<PageFaults>,
    pub preempt_count: PreemptCount,
    /// The upper half of every address of the kernel's and its modules' code, if they all have the
    /// same.
    pub kernel_code_prefix: Option<u32>,
    /// Where `struct mm_struct` has the address of the vDSO.
    pub vdso_member: &'static str,
    /// A kernel struct whose only member is a long array of bytes. Without one, kernel memory is
    /// read through a helper, which is slower.
    pub byte_array_struct: Option<&'static str>,
}

/// How a C function is called.
#[derive(Clone, Copy)]
pub struct CallingConvention {
    /// Where its first arguments are. The rest are on the stack.
    pub arguments: &'static [&'static str],
    pub result: &'static str,
    /// The bytes of return address that a call pushes, or 0 if it goes in a register.
    pub pushed: u32,
    /// Whether the address for a large result takes the first argument's register.
    pub result_address_is_argument: bool,
}

#[derive(Clone, Copy)]
pub struct Syscalls {
    /// For 64-bit callers, and for 32-bit ones.
    pub abis: [SyscallAbi; 2],
    /// The saved register that still has the call's number when the call returns.
    pub number: &'static str,
    /// A saved register, and the value that it has from the start of a call until there is a result.
    /// With no call under way, the number is negative or this register is different.
    pub in_progress: Option<(&'static str, i64)>,
    /// A member of `struct task_struct`, and the bit of it that is set during a 32-bit call.
    pub compat_flag: (&'static str, u8),
}

#[derive(Clone, Copy)]
pub struct SyscallAbi {
    pub name_of: fn(u32) -> Option<&'static str>,
    pub arguments: [&'static str; 6],
    /// What comes before `sys_` in the names of the kernel functions that serve the calls.
    pub function_prefix: &'static str,
}

/// What it takes to walk a user stack by frame pointers, or by a table of [`Rule`]s. Both find the
/// return address on the stack.
#[derive(Clone, Copy)]
pub struct Unwinding {
    /// In the order of DWARF's numbers.
    pub registers: [&'static str; Rule::REGISTERS as usize],
    /// Where a `ucontext_t` has its general registers. The program counter follows them.
    pub signal_offset: u32,
    /// Each register's place there.
    pub signal_order: [u32; Rule::REGISTERS as usize],
    /// A saved register of 16 bits, and its value in a 32-bit process.
    pub compat_register: (&'static str, u32),
}

/// The tracepoints that report page faults. Their arguments are the address, the saved registers
/// and an error code.
#[derive(Clone, Copy)]
pub struct PageFaults {
    pub in_user: &'static str,
    pub in_kernel: &'static str,
    /// The error code's flags for a page that was present, and for a write.
    pub present: u32,
    pub writing: u32,
}

/// Where the kernel counts the interrupts that a CPU is serving.
#[derive(Clone, Copy)]
pub enum PreemptCount {
    /// In a per-CPU variable; or, in kernels that lack it, in a member of a per-CPU struct.
    PerCpu {
        variable: &'static str,
        or_member: (&'static str, &'static str),
    },
    /// In this member of `struct task_struct`.
    InTask(&'static str),
}

impl Architecture {
    pub fn named(name: &str) -> Option<Self> {
        ALL.iter().find(|it| it.name == name).copied()
    }
}

impl Syscalls {
    /// Each call's number in each ABI that has it.
    pub fn numbers(&self) -> BTreeMap<&'static str, [Option<u32>; 2]> {
        let mut all = BTreeMap::<_, [Option<u32>; 2]>::new();
        for number in 0..SYSCALL_LIMIT {
            for (index, abi) in self.abis.iter().enumerate() {
                if let Some(name) = (abi.name_of)(number) {
                    all.entry(name.trim_start_matches("r#")).or_default()[index] = Some(number);
                }
            }
        }
        all
    }
}
