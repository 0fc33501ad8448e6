//! What is kept with each thread between the start of an operation and its end.

use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::read::access::Pointer;

#[derive(Clone, Copy)]
pub enum Note {
    /// When its system call began, or 0; and its two [clocks](super::disk_time) then.
    CallStart,
    CallIoClock,
    CallBlockedClock,
    /// A `struct path` for the root of the mount where the file is that it is closing.
    ClosedMount,
    ClosedRoot,
    ClosedIsStored,
    IoClock,
    BlockedClock,
    /// When it began to sleep, or 0; and whether for I/O.
    SleepStart,
    SleepIsForIo,
    /// 1 if it has submitted a bio since it last slept.
    HasSubmitted,
    /// The last run of folios that it added to the page cache: their inode, or 0; the number of the
    /// system call that it was in; and their range.
    AddedFile,
    AddedBy,
    AddedStart,
    AddedEnd,
    /// Its fault on a mapped file. The address is 0 if there is none.
    FaultAddress,
    FaultStart,
    FaultIoClock,
    FaultFile,
    FaultKind,
    FaultIsCode,
    /// Bit 0 is set if it writes, and bit 1 if its mapping is shared.
    FaultAccess,
    FaultIsPresent,
    /// The page of the file that it is at, and the first and last that its mapping covers.
    FaultPage,
    MappingFirst,
    MappingLast,
    /// The first page that it mapped, the distance to the end of the last, and their number.
    MappedFirst,
    MappedSpan,
    MappedCount,
    /// From here on, how often each of the pages around it was [mapped](super::mapped) before.
    MapCounts,
}

const SIZE: u32 = 8 * (Note::MapCounts as u32 + super::mapped::SAMPLES);

#[derive(Clone, Copy)]
pub struct Notes(Operand);

impl Notes {
    /// Goes to `none` if the thread has none.
    pub fn find(b: &Builder, task: Pointer, none: Label) -> Self {
        Self::open(b, task, false, none)
    }

    /// Goes to `none` if the kernel has no memory for them.
    pub fn make(b: &Builder, none: Label) -> Self {
        Self::open(b, b.current_task(), true, none)
    }

    /// The thread's notes, or zeros that must not be written to.
    pub fn or_zeros(b: &Builder, task: Pointer) -> Self {
        let notes = b.var(b.zeros(SIZE));
        b.block(|none| b.assign(notes, Self::find(b, task, none).0));
        Self(b.read(notes))
    }

    fn open(b: &Builder, task: Pointer, create: bool, none: Label) -> Self {
        let notes = b.task_storage("file_notes", SIZE, task.operand(), create);
        b.goto_if(notes.zero(), none);
        Self(notes)
    }

    pub fn get(self, b: &Builder, note: Note) -> Operand {
        b.load_word(self.0, 8 * note as u32)
    }

    pub fn set(self, b: &Builder, note: Note, value: impl Into<Operand>) {
        b.store_word(self.0, 8 * note as u32, value);
    }

    /// A pointer to a note.
    pub fn place(self, b: &Builder, note: Note) -> Operand {
        b.add(self.0, 8 * note as u32)
    }
}
