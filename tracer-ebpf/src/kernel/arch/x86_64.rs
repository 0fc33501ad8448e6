//! x86-64, with 32-bit x86 processes.

use syscalls::{x86, x86_64};

use super::{
    Architecture, CallingConvention, PageFaults, PreemptCount, SyscallAbi, Syscalls, Unwinding,
};

pub const X86_64: Architecture = Architecture {
    name: "x86_64",
    library: LIBRARY,
    program_counter: "ip",
    stack_pointer: "sp",
    calls: CallingConvention {
        arguments: &["di", "si", "dx", "cx", "r8", "r9"],
        result: "ax",
        pushed: 8,
        result_address_is_argument: true,
    },
    syscalls: Syscalls {
        abis: [
            SyscallAbi {
                name_of: |number| Some(x86_64::Sysno::new(number as usize)?.name()),
                arguments: ["di", "si", "dx", "r10", "r8", "r9"],
                function_prefix: "__x64_",
            },
            SyscallAbi {
                name_of: |number| Some(x86::Sysno::new(number as usize)?.name()),
                arguments: ["bx", "cx", "dx", "si", "di", "bp"],
                function_prefix: "__ia32_",
            },
        ],
        number: "orig_ax",
        // `-ENOSYS`
        in_progress: Some(("ax", -38)),
        // `TS_COMPAT`
        compat_flag: ("thread_info.status", 1),
    },
    unwinding: Some(Unwinding {
        registers: [
            "ax", "dx", "cx", "bx", "si", "di", "bp", "sp", "r8", "r9", "r10", "r11", "r12", "r13",
            "r14", "r15",
        ],
        signal_offset: 40,
        signal_order: [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7],
        // `__USER32_CS`
        compat_register: ("cs", 0x23),
    }),
    page_faults: Some(PageFaults {
        in_user: "page_fault_user",
        in_kernel: "page_fault_kernel",
        present: 1,
        writing: 2,
    }),
    preempt_count: PreemptCount::PerCpu {
        variable: "__preempt_count",
        or_member: ("pcpu_hot", "preempt_count"),
    },
    kernel_code_prefix: Some(u32::MAX),
    vdso_member: "context.vdso",
    byte_array_struct: Some("irq_stack"),
};

const LIBRARY: &str = "
/* A register's number is its place in pt_regs. */
inline int R_R15 = 0;
inline int R_R14 = 1;
inline int R_R13 = 2;
inline int R_R12 = 3;
inline int R_RBP = 4;
inline int R_RBX = 5;
inline int R_R11 = 6;
inline int R_R10 = 7;
inline int R_R9 = 8;
inline int R_R8 = 9;
inline int R_RAX = 10;
inline int R_RCX = 11;
inline int R_RDX = 12;
inline int R_RSI = 13;
inline int R_RDI = 14;
inline int R_ORIG_RAX = 15;
inline int R_RIP = 16;
inline int R_CS = 17;
inline int R_RFL = 18;
inline int R_RSP = 19;
inline int R_SS = 20;

/* The names that mean the same on every processor. */
inline int R_PC = R_RIP;
inline int R_SP = R_RSP;
inline int R_FP = R_RBP;
inline int R_PS = R_RFL;
inline int R_R0 = R_RAX;
inline int R_R1 = R_RDX;

inline int O_DIRECT = 040000;
inline int O_LARGEFILE = 0100000;
inline int O_DIRECTORY = 0200000;
inline int O_NOFOLLOW = 0400000;
";
