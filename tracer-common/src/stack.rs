//! Stacks: how the kernel side tells of them, and the tables that it unwinds with.
//!
//! A stack's handle is a hash of its frames, which are sent through [`RING`] when it is first
//! seen. A user frame is a [`UserFrame`]: a place in an *image*, which is a file, the vDSO or one
//! process's generated code. It therefore means the same in every process, and for ever.

/// The ring buffer of [`stack_message`]s, [`image_message`]s and [`copy_message`]s. Each is a run
/// of `u64`s.
pub const RING: &str = "stack_messages";
/// The hashes of the stacks that have been sent. The consumer can fill it with zeros.
pub const CACHE: &str = ".bss.stack_cache";
/// A hash from an image's identity to a value that starts with its number. The consumer deletes
/// those that it has no more room for.
pub const NUMBERS: &str = "stack_images";
/// A hash from an image's number to [`Table::owned_by`], which the consumer writes.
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
/// How many images can have numbers at one time.
pub const MAX_IMAGES: u32 = 1 << 14;
/// Images are numbered from 1 to below this, and no number is given twice.
pub const IMAGE_NUMBERS: u32 = 1 << 27;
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
    /// At least 2, which tells it from the other messages.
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
    /// It is no stack. Its two words are the handle of a user symbol, and the address that it was
    /// made from. So the consumer hears of every place in an image that it may have to name.
    pub const SYMBOL: u64 = 1 << 11;
    /// The frames of tracing code are already left out.
    pub const STRIPPED: u64 = 1 << 12;
    /// It has frames that can be named only while their process lives, so the consumer is woken.
    pub const PERISHABLE: u64 = 1 << 13;
    /// From this bit up, a serial number if a [`super::copy_message`] is to follow, or else 0.
    pub const COPY_SHIFT: u32 = 16;
}

/// A piece of a copy of a user stack, whose walk met an image with no [`Table`] yet. Its words are
/// `TAG`, the stack's handle, an address, and the page that is there.
pub mod copy_message {
    pub const TAG: u64 = 1;
    pub const HEADER_WORDS: usize = 3;
    /// Each address of code in a page has been replaced by its [`super::UserFrame`] and this mark.
    pub const CODE: u64 = 0b101 << 61;
    pub const CODE_MASK: u64 = 0b111 << 61;

    /// The place that a word of a page stands for, if it is an address of code.
    pub fn code(word: u64) -> Option<super::UserFrame> {
        (word & CODE_MASK == CODE).then_some(super::UserFrame(word & !CODE_MASK))
    }

    /// The address of the last piece, which has the words below in place of a page.
    pub const LAST: u64 = 0;
    /// How many words of the stack are right. The rest of these words are as at the last of them.
    pub const KEPT: usize = 0;
    /// The most frames to take, and whether the script asked for that depth.
    pub const LIMIT: usize = 1;
    pub const CHOSEN: usize = 2;
    /// Whether a frame pointer led there, and whether one has stood in for missing rules.
    pub const CHAINED: usize = 3;
    pub const GUESSED: usize = 4;
    /// The stack pointer with which the process began.
    pub const FIRST_SP: usize = 5;
    /// By their slots.
    pub const REGISTERS: usize = 6;
    pub const STATE_WORDS: usize = REGISTERS + super::Rule::REGISTERS as usize;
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
    pub const IMAGE_SHIFT: u32 = 34;
    /// The offsets of generated code count from the start of its mapping, rounded down by this.
    pub const BASE_MASK: u64 = u64::MAX << (Self::IMAGE_SHIFT - 1);
    /// The other bits are an address that is in no image.
    pub const BARE: u64 = 1 << 63;
    /// A return address: the call is just before it.
    pub const RETURN: u64 = 1 << 62;
    /// To be shown with its source line.
    pub const LINE: u64 = 1 << 61;

    /// The image and the offset in it, or else the address.
    pub fn place(self) -> Result<(u32, u64), u64> {
        let image = (self.0 >> Self::IMAGE_SHIFT) as u32 % IMAGE_NUMBERS;
        match self.0 >> 62 {
            // A kernel address has these bits of its own.
            3 => Err(self.0),
            2 => Err(self.0 & !(Self::BARE | Self::LINE)),
            _ if image == 0 => Err(0),
            _ => Ok((image, self.0 % (1 << Self::IMAGE_SHIFT))),
        }
    }

    /// 1 for a return address, and otherwise 0.
    pub fn after_call(self) -> u64 {
        (self.0 & Self::RETURN != 0).into()
    }

    /// The image, and an offset within the instruction that is running: for a caller, its call.
    pub fn instruction(self) -> Option<(u32, u64)> {
        let (image, offset) = self.place().ok()?;
        Some((image, offset.saturating_sub(self.after_call())))
    }
}

/// How far the consumer has got with an image, or the root of its tree of [`node`]s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table(pub u64);

impl Table {
    /// The consumer has written nothing.
    pub const WANTED: Self = Self(0);
    pub const BUILDING: Self = Self(1);
    /// Its table could not be built.
    pub const MISSING: Self = Self(2);
    /// Frame pointers are all that there is to go by.
    pub const NONE: Self = Self(3);
    /// It is a JVM's code cache, and has a [layout](crate::runtime::LAYOUTS).
    pub const JAVA: Self = Self(4);
    pub const OWNER_SHIFT: u32 = 36;
    pub const LEVELS_SHIFT: u32 = 32;
    pub const MAX_LEVELS: u32 = 3;

    pub fn tree(root: u32, levels: u32) -> Self {
        Self(u64::from(levels) << Self::LEVELS_SHIFT | u64::from(root))
    }

    /// With its image's number, since a hash can reuse an element that a probe is about to read.
    pub fn owned_by(self, image: u32) -> u64 {
        u64::from(image) << Self::OWNER_SHIFT | self.0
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
    /// A slot. Each architecture says which of its registers is in each.
    pub register: u8,
    /// How many words below the CFA the caller's [`Self::BP`] is saved, or 0 if it is unchanged.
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
    /// The CFA is the word at `BP + offset`, and the caller's `BP` is the word at `BP`.
    Realigned = 2,
    /// The CFA is 8 more than the word at `register + offset`.
    Indirect = 3,
    /// A 16-byte PLT entry, which has pushed a word from its byte `offset` on.
    Plt = 4,
    /// The CFA is `SP + offset`, and the return address is in `register`.
    Popped = 5,
    /// The return from a signal handler: `SP` points to the saved registers.
    Signal = 6,
    Outermost = 7,
    Unknown = 8,
    /// As `FramePointer`, in code that shows no sign of keeping one.
    Guess = 9,
    /// Just after `clone`. The new thread has 0 in `AX` and no caller; the old one has no frame.
    Cloned = 10,
    /// As `FramePointer`, in code that may have moved to another stack, higher or lower.
    Switched = 11,
    /// Go has moved to the system's stack, and left the caller's stack pointer in the goroutine.
    /// `offset` is that of the current goroutine in the runtime's record of a thread.
    Goroutine = 12,
    /// The CFA is `register + offset`, and the return address is [`Rule::link`] words above `register`.
    Linked = 13,
    /// The same, with the caller's `BP` in the word before the return address.
    Recorded = 14,
}

impl Rule {
    /// The most that `saved_bp` and `saved_bx` can be.
    pub const MAX_SAVED: u8 = 63;
    /// The slots of a call's result, the link register if there is one, a register that calls
    /// preserve, the frame pointer and the stack pointer.
    pub const AX: u8 = 0;
    pub const LINK: u8 = 1;
    pub const BX: u8 = 3;
    pub const BP: u8 = 6;
    pub const SP: u8 = 7;
    /// The slot in which Go has its running goroutine.
    pub const GOROUTINE: u8 = 14;
    pub const REGISTERS: u8 = 16;

    pub fn only(step: Step) -> Self {
        Self {
            step,
            ..Self::default()
        }
    }

    pub fn linked(register: u8, offset: i32, link: u16, has_record: bool) -> Self {
        let [saved_bp, saved_bx] = link.to_le_bytes();
        Self {
            step: if has_record {
                Step::Recorded
            } else {
                Step::Linked
            },
            register,
            saved_bp,
            saved_bx,
            offset,
        }
    }

    /// For the two steps that have it, which keep it in place of `saved_bp` and `saved_bx`.
    pub fn link(self) -> u16 {
        u16::from_le_bytes([self.saved_bp, self.saved_bx])
    }

    /// The fields in order, from the lowest byte.
    pub fn bits(self) -> u64 {
        let low = [self.step as u8, self.register, self.saved_bp, self.saved_bx];
        (self.offset as u64) << 32 | u64::from(u32::from_le_bytes(low))
    }

    pub fn from_bits(bits: u64) -> Option<Self> {
        use Step::*;
        let steps = [
            FramePointer,
            Offset,
            Realigned,
            Indirect,
            Plt,
            Popped,
            Signal,
            Outermost,
            Unknown,
            Guess,
            Cloned,
            Switched,
            Goroutine,
            Linked,
            Recorded,
        ];
        let [step, register, saved_bp, saved_bx, ..] = bits.to_le_bytes();
        Some(Self {
            step: steps.into_iter().find(|&it| it as u8 == step)?,
            register,
            saved_bp,
            saved_bx,
            offset: (bits >> 32) as i32,
        })
    }
}
