//! What is particular to a processor: its instructions, its calling convention and its unwind
//! rules. Each has a folder here, and a line in [`of`]. A file's own header chooses among them.

mod x86_64;

use gimli::{EhFrame, EndianSlice, LittleEndian, UnwindTableRow};
use tracer_common::process::Location;
use tracer_common::stack::Rule;
use tracer_common::value::IntType;

use crate::elf::Elf;

/// The type of a USDT argument and where it is, as far as they are understood.
pub type MarkerArgument = (Option<IntType>, Option<Location>);

const ALL: [&Architecture; 1] = [&x86_64::ARCHITECTURE];

/// `None` for a file whose code we cannot probe or unwind, such as a 32-bit one.
pub fn of(file: &Elf) -> Option<&'static Architecture> {
    ALL.into_iter().find(|it| file.machine == Some(it.machine))
}

/// For messages.
pub fn names() -> String {
    ALL.map(|it| it.name).join(" or ")
}

pub type UnwindSection<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;
/// How far a variable is from a USDT probe, by its name.
pub type Distance<'a> = &'a dyn Fn(&str) -> Option<i64>;

pub struct Architecture {
    pub name: &'static str,
    /// ELF's `e_machine`.
    pub machine: u16,
    /// Where the dynamic linker looks last.
    pub library_folders: &'static str,
    /// The flags of this processor's libraries in `ld.so.cache`.
    pub cache_flags: u32,
    pub longest_instruction: u64,
    /// `None` if the bytes are cut short, or are no instruction.
    pub decode: fn(&[u8]) -> Option<Instruction>,
    /// For a jump through a pointer, where that pointer is. The program counter is the address of
    /// the jump itself.
    pub jump_pointer: fn(&[u8]) -> Option<Location>,
    pub program_counter: &'static str,
    /// What an instruction that only marks the target of an indirect jump looks like.
    pub landing_pad: &'static [u8],
    /// In `.eh_frame`, the rule for the caller's stack pointer where a function has no frame.
    pub no_frame: (u16, i64),
    /// Where a C function has an argument on entry, by its position from 0.
    pub c_argument: fn(usize) -> Location,
    pub go_argument: fn(usize) -> Location,
    pub result: Location,
    /// The type and the place of each argument in a USDT note; `None` where we cannot read it.
    pub marker_arguments: fn(&str, Distance) -> Vec<MarkerArgument>,
    /// `None` if the kernel side cannot follow the row.
    pub unwind_rule: fn(&UnwindTableRow<usize>, &UnwindSection) -> Option<Rule>,
    /// The instructions that set up a frame pointer.
    pub frame_pointer_prologues: &'static [&'static [u8]],
}

/// Where an instruction leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Call,
    Return,
    /// The distance is from the instruction's end.
    Jump {
        distance: i64,
        conditional: bool,
    },
    /// Through a table that is indexed on the spot, as `switch` does without position independence.
    JumpByTable,
    JumpByPointer,
    /// Loads an offset from a table, or the table's address. Followed by `AddRegisters` and
    /// `JumpByPointer`, it makes a position-independent `switch`.
    LoadOffset,
    AddRegisters,
    /// It traps, or is padding.
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub length: usize,
    pub flow: Flow,
    /// Whether the kernel can step over a breakpoint on it.
    pub probeable: bool,
}

impl Architecture {
    /// The instructions that make up `code`, by offset; `None` unless all of it is instructions.
    pub fn instructions(&self, code: &[u8]) -> Option<Vec<(u64, Instruction)>> {
        let (mut all, mut at) = (Vec::new(), 0);
        while at < code.len() {
            let instruction = (self.decode)(&code[at..])?;
            all.push((at as u64, instruction));
            at += instruction.length;
        }
        Some(all)
    }
}
