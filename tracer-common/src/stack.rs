//! Stacks: how the kernel side tells of them, and the tables that it unwinds with.
//!
//! A stack's handle is a hash of its frames, which are sent through [`RING`] when it is first
//! seen. A user frame is a [`UserFrame`]: a place in an *image*, which is a file, the vDSO or one
//! process's generated code. It therefore means the same in every process, and for ever.

/// The ring buffer of [`stack_message`]s and [`image_message`]s. Each is a run of `u64`s.
pub const RING: &str = "stack_messages";
/// An array with the [`Table`] of each image, which the consumer writes.
pub const TABLES: &str = "stack_tables";
/// A hash from a `u32` to a [`node`], which the consumer writes.
pub const NODES: &str = "stack_nodes";
/// For each CPU, [`COUNTS_STRIDE`] bytes that count its user stacks by [`Ending`].
pub const COUNTS: &str = ".bss.stack_counts";
pub const COUNTS_STRIDE: u32 = 64;
/// The control program answers here when its argument is an address. For one in the consumer's own
/// memory: the number of the image mapped there, or 0. For a kernel inode's: a path to it.
pub const ANSWER: &str = ".bss.stack_answer";

/// The most frames that the kernel's unwinder gives, and the default for user stacks too.
pub const MAX_KERNEL_FRAMES: u32 = 127;
pub const MAX_USER_FRAMES: u32 = 1023;
/// Images are numbered from 1 to below this.
pub const MAX_IMAGES: u32 = 1 << 14;
/// How many frames of tracing code can be on top of a kernel stack.
pub const TRACING_FRAMES: u32 = 8;

/// The handle of a stack with no frames, which is also that of an unset variable.
pub const EMPTY: u64 = 0;
/// The handle of a stack that could not be taken or sent.
pub const LOST: u64 = 1;

/// Whether a kernel function is part of the way from a probe's site to its program.
pub fn is_tracing_function(name: &str) -> bool {
    const PREFIXES: [&str; 12] = [
        "bpf_prog_",
        "bpf_get_stack",
        "bpf_get_task_stack",
        "__bpf_get_",
        "bpf_trace_run",
        "bpf_trampoline",
        "__bpf_trace_",
        "__traceiter_",
        "trace_call_bpf",
        "kprobe_perf_func",
        "kprobe_multi_link_",
        "ftrace_trampoline",
    ];
    PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Why a stack has no more frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// There are no more, or no more were asked for.
    Whole = 0,
    Incomplete = 1,
    /// It reached the limit on depth.
    Truncated = 2,
}

/// The words of a new stack.
pub mod stack_message {
    /// At least 2, which tells it from an [`super::image_message`].
    pub const HANDLE: usize = 0;
    /// Of a user stack, its [`super::Ending`]. Of a kernel stack, the most frames to show, and
    /// the flags below.
    pub const SHAPE: usize = 1;
    /// Innermost first, to the end of the message.
    pub const FRAMES: usize = 2;

    pub const DEPTH_MASK: u64 = 0xff;
    /// The script gave the depth, so a deeper stack is not marked as truncated.
    pub const CHOSEN_DEPTH: u64 = 1 << 8;
    /// The first frame is where an interrupt came, and no tracing code is above it.
    pub const SAMPLED: u64 = 1 << 9;
    pub const KERNEL: u64 = 1 << 10;
}

/// The words that say where an image was seen. Each process sends them until its [`Table`] is no
/// longer [`Table::WANTED`]. The first word is 0.
pub mod image_message {
    pub const IMAGE: usize = 1;
    /// A [`super::ImageKind`].
    pub const KIND: usize = 2;
    pub const PID: usize = 3;
    pub const UID: usize = 4;
    /// When the process started, in `CLOCK_BOOTTIME` nanoseconds.
    pub const STARTED: usize = 5;
    /// The bounds of the mapping.
    pub const START: usize = 6;
    pub const END: usize = 7;
    /// The address of a file's inode.
    pub const INODE: usize = 8;
    /// The last part of a file's path, to a NUL.
    pub const NAME: usize = 9;
    pub const WORDS: usize = NAME + 32;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageKind {
    File = 0,
    Vdso = 1,
    /// Code that a process made. Its offsets are the low bits of addresses.
    Generated = 2,
}

/// A place in user code: a frame of a stack, or the handle of a user symbol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct UserFrame(pub u64);

impl UserFrame {
    /// The offset in the image is below this bit, and the image's number from it up.
    pub const IMAGE_SHIFT: u32 = 40;
    /// The other bits are an address that is in no image.
    pub const BARE: u64 = 1 << 63;
    /// A return address: the call is just before it.
    pub const RETURN: u64 = 1 << 62;
    /// To be shown with its source line.
    pub const LINE: u64 = 1 << 61;

    /// The image and the offset in it, or else the address.
    pub fn place(self) -> Result<(u32, u64), u64> {
        let image = (self.0 >> Self::IMAGE_SHIFT) as u32 % MAX_IMAGES;
        match self.0 >> 62 {
            // A kernel address has these bits of its own.
            3 => Err(self.0),
            2 => Err(self.0 & !(Self::BARE | Self::LINE)),
            _ if image == 0 => Err(0),
            _ => Ok((image, self.0 % (1 << Self::IMAGE_SHIFT))),
        }
    }
}

/// How far the consumer has got with an image, or the root of its tree of [`node`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table(pub u64);

impl Table {
    pub const WANTED: Self = Self(0);
    /// It has no table yet, or one that could not be built.
    pub const MISSING: Self = Self(1);
    /// Frame pointers are all that there is to go by.
    pub const NONE: Self = Self(2);
    pub const LEVELS_SHIFT: u32 = 32;
    pub const MAX_LEVELS: u32 = 3;

    pub fn tree(root: u32, levels: u32) -> Self {
        Self(u64::from(levels) << Self::LEVELS_SHIFT | u64::from(root))
    }
}

/// A node of a search tree: sorted `u32` offsets in an image, padded with `u32::MAX`, then a `u64`
/// for each. That is the number of a child or, in a leaf, the [`Rule`] from that offset on.
pub mod node {
    /// The kernel allocates no element of more than a page, its own header included.
    pub const ENTRIES: usize = 334;
    pub const VALUES: usize = 4 * ENTRIES;
    pub const SIZE: usize = 12 * ENTRIES;
    /// 128 MiB of them.
    pub const LIMIT: u32 = 1 << 15;
}

/// How to get from a frame to its caller's. The CFA is the caller's stack pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rule {
    pub step: Step,
    /// By its DWARF number.
    pub register: u8,
    /// How many words below the CFA the caller's `rbp` is saved, or 0 if it is unchanged.
    pub saved_bp: u8,
    pub saved_bx: u8,
    pub offset: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Step {
    /// The table does not cover this code.
    #[default]
    FramePointer = 0,
    /// The CFA is `register + offset`.
    Offset = 1,
    /// The CFA is the word at `rbp + offset`, and the caller's `rbp` is the word at `rbp`.
    Realigned = 2,
    /// The CFA is 8 more than the word at `register + offset`.
    Indirect = 3,
    /// A 16-byte PLT entry, which has pushed a word from its byte `offset` on.
    Plt = 4,
    /// The CFA is `rsp + offset`, and the return address is in `register`.
    Popped = 5,
    /// The return from a signal handler: `rsp` points to a `ucontext_t`.
    Signal = 6,
    Outermost = 7,
    Unknown = 8,
    /// As `FramePointer`, in code that shows no sign of keeping one.
    Guess = 9,
}

impl Rule {
    /// The most that `saved_bp` and `saved_bx` can be.
    pub const MAX_SAVED: u8 = 63;
    pub const BX: u8 = 3;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
    pub const REGISTERS: u8 = 16;

    pub fn only(step: Step) -> Self {
        Self {
            step,
            ..Self::default()
        }
    }

    /// The fields in order, from the lowest byte.
    pub fn bits(self) -> u64 {
        let low = [self.step as u8, self.register, self.saved_bp, self.saved_bx];
        (self.offset as u64) << 32 | u64::from(u32::from_le_bytes(low))
    }
}
