//! Resolves a user address to an *image* and an offset in it, at the moment that the probe fires.
//! An image is a mapped file, the vDSO, or one process's JIT-compiled code.

use tracer_common::stack::{ImageKind, MAX_IMAGES, TABLES, Table, UserFrame, image_message};

use super::intern;
use crate::build::Builder;
use crate::ir::{AtomicOp, MapKind, Operand, Width};
use crate::read::access::Pointer;
use crate::read::vma::{self, VM_EXEC, VM_SHARED};

/// A map from an image's identity to its number, and to the last process that announced it.
pub(super) const NUMBERS: &str = "stack_images";
const IDENTITY_SIZE: u32 = 32;
const NUMBER: u32 = 0;
const ANNOUNCED_BY: u32 = 8;
const ENTRY_SIZE: u32 = 16;

/// The vDSO of a 32-bit process is below this, and is not the one that the consumer has.
const COMPAT_LIMIT: u64 = 1 << 32;

/// What is known of a mapping, in scratch memory.
#[derive(Clone, Copy)]
pub(super) struct Mapping(pub Operand);

#[derive(Clone, Copy)]
pub(super) enum MappingField {
    Start,
    Length,
    /// Added to an address, it gives a [`UserFrame`].
    Bias,
    Table,
}

impl Mapping {
    pub const SIZE: u32 = 32;

    pub fn get(self, b: &Builder, field: MappingField) -> Operand {
        b.load_word(self.0, 8 * field as u32)
    }

    pub fn set(self, b: &Builder, field: MappingField, value: impl Into<Operand>) {
        b.store_word(self.0, 8 * field as u32, value);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// Only executable memory will do.
    Code,
    Symbol,
    /// The consumer itself is asking, so the image need not be announced to it.
    Query,
}

/// The [`UserFrame`] of an address in a task's memory.
pub fn frame_of(b: &Builder, task: Pointer, address: Operand) -> Operand {
    place(b, task, address, Purpose::Symbol)
}

/// The same for a variable. Those that start as zeros lie past the end of their file's last mapping,
/// in memory that has no file.
pub fn frame_of_variable(b: &Builder, task: Pointer, address: Operand) -> Operand {
    let mapping = b.pointer(vma::find(b, b.field(task, "mm"), address), "vm_area_struct");
    let before = b.sub(b.field(mapping, "vm_start"), 1);
    let inside = b.select(b.field(mapping, "vm_file").zero(), before, address);
    // Shared memory holds no variable, and its file is no program.
    let is_private = b.and(b.field(mapping, "vm_flags"), VM_SHARED).zero();
    let frame = b.choose(is_private, || frame_of(b, task, inside), -1);
    let distance = b.sub(address, inside);
    let is_far = b.or(b.truth(frame.less(0)), b.lshr(distance, 32));
    b.select(
        is_far.nonzero(),
        b.or(address, UserFrame::BARE),
        b.add(frame, distance),
    )
}

/// The number of the image at an address, or 0.
pub(super) fn number_at(b: &Builder, task: Pointer, address: Operand) -> Operand {
    let frame = place(b, task, address, Purpose::Query);
    b.select(frame.less(0), 0, b.lshr(frame, UserFrame::IMAGE_SHIFT))
}

fn place(b: &Builder, task: Pointer, address: Operand, purpose: Purpose) -> Operand {
    let arguments = [b.address(task), address, (purpose as u32).into()];
    b.routine("user_frame", arguments, |[task, address, purpose]| {
        let mapping = Mapping(b.scratch(Mapping::SIZE));
        let found = locate(b, [task, address, purpose], mapping);
        b.return_if(found.zero(), b.or(address, UserFrame::BARE));
        b.add(address, mapping.get(b, MappingField::Bias))
    })
}

/// Given a task, an address and a [`Purpose`], fills in `mapping` and yields 1, or yields 0.
pub(super) fn locate(b: &Builder, given: [Operand; 3], mapping: Mapping) -> Operand {
    // One after the other, the two routines need less stack than one inside the other.
    let found = vma::find(
        b,
        b.field(b.pointer(given[0], "task_struct"), "mm"),
        given[1],
    );
    let arguments = [given[0], found, given[2], mapping.0];
    b.routine("locate", arguments, |[task, found, purpose, mapping]| {
        let task = b.pointer(task, "task_struct");
        b.return_if(found.zero(), 0);
        let vma = b.pointer(found, "vm_area_struct");
        b.when(b.and(b.field(vma, "vm_flags"), VM_EXEC).zero(), || {
            b.return_if(purpose.is(Purpose::Code as u32), 0);
            b.return_if(b.field(vma, "vm_file").zero(), 0);
        });
        let mapping = Mapping(b.scratch_at(mapping, Mapping::SIZE));
        let start = b.field(vma, "vm_start");
        mapping.set(b, MappingField::Start, start);
        let length = b.sub(b.field(vma, "vm_end"), start);
        mapping.set(b, MappingField::Length, length);

        let identity = b.scratch(IDENTITY_SIZE);
        let kind = identify(b, task, vma, identity, mapping);
        let unnumbered = || {
            mapping.set(b, MappingField::Bias, UserFrame::BARE);
            mapping.set(b, MappingField::Table, Table::MISSING.0);
            b.ret(1);
        };
        let end = b.add(b.field(vma, "vm_end"), mapping.get(b, MappingField::Bias));
        b.rarely(end.above(1u64 << UserFrame::IMAGE_SHIFT), unnumbered);
        let entry = entry(b, identity, unnumbered);
        let number = b.load_word(entry, NUMBER);
        let first = b.shl(number, UserFrame::IMAGE_SHIFT);
        let bias = b.add(mapping.get(b, MappingField::Bias), first);
        mapping.set(b, MappingField::Bias, bias);

        let tables = b.map(TABLES, MapKind::Array, 4, 8, MAX_IMAGES);
        let table = b.with_key(number, |key| b.lookup(tables, key));
        b.rarely(table.zero(), unnumbered);
        let table = b.load_word(table, 0);
        mapping.set(b, MappingField::Table, table);
        b.rarely(table.is(Table::WANTED.0), || {
            let process = b.field(task, "tgid");
            b.return_if(purpose.is(Purpose::Query as u32), 1);
            b.return_if(b.load_word(entry, ANNOUNCED_BY).is(process), 1);
            b.when(announce(b, task, vma, number, kind).zero(), || {
                b.store_word(entry, ANNOUNCED_BY, process);
            });
        });
        1.into()
    })
}

/// Writes what tells this image from any other, and the bias from addresses to offsets in it.
/// Yields its [`ImageKind`].
fn identify(b: &Builder, task: Pointer, vma: Pointer, to: Operand, mapping: Mapping) -> Operand {
    let kind = b.cell(0);
    let start = b.field(vma, "vm_start");
    let pair = |high, low| b.or(b.shl(high, 32), b.low_u32(low));
    b.block(|done| {
        let is = |which: ImageKind, words: [Operand; 4], bias: Operand| {
            for (word, offset) in words.into_iter().zip((0..).step_by(8)) {
                b.store_word(to, offset, word);
            }
            mapping.set(b, MappingField::Bias, bias);
            b.set(kind, which as u32);
            b.goto(done);
        };
        let file = b.follow(vma, "vm_file");
        b.block(|no_file| {
            b.goto_if(b.is_null(file), no_file);
            // Shared code is a JIT compiler's, which writes to it through another mapping.
            let flags = b.and(b.field(vma, "vm_flags"), VM_SHARED | VM_EXEC);
            b.goto_if(flags.is(VM_SHARED | VM_EXEC), no_file);
            let inode = b.follow(file, "f_inode");
            let device = b.field(inode, "i_sb->s_dev");
            let identity = [
                b.field(inode, "i_size"),
                b.field(inode, "i_ino"),
                pair(device, b.field(inode, "i_generation")),
                pair(
                    b.field(inode, "i_mtime_sec|__i_mtime.tv_sec|i_mtime.tv_sec"),
                    b.field(inode, "i_mtime_nsec|__i_mtime.tv_nsec|i_mtime.tv_nsec"),
                ),
            ];
            let offset = b.shl(b.field(vma, "vm_pgoff"), b.page_shift());
            is(ImageKind::File, identity, b.sub(offset, start));
        });
        // No file has a negative size.
        b.block(|generated| {
            b.goto_if(start.below(COMPAT_LIMIT), generated);
            let vdso = b.field(b.follow(vma, "vm_mm"), b.arch().vdso_member);
            b.goto_if(start.differs(vdso), generated);
            is(ImageKind::Vdso, [Operand::Imm(-1); 4], b.sub(0, start));
        });
        let base = b.and(start, -1i64 << UserFrame::IMAGE_SHIFT);
        let identity = [
            Operand::Imm(-2),
            base,
            pair(b.field(task, "tgid"), b.field(task, "self_exec_id")),
            started(b, task),
        ];
        is(ImageKind::Generated, identity, b.sub(0, base));
    });
    b.get(kind)
}

fn started(b: &Builder, task: Pointer) -> Operand {
    b.field(task, "group_leader->start_boottime")
}

/// The image's entry in [`NUMBERS`], made if it is new. `full` must jump away.
fn entry(b: &Builder, identity: Operand, full: impl Fn()) -> Operand {
    let kind = MapKind::PreallocatedHash;
    let numbers = b.map(NUMBERS, kind, IDENTITY_SIZE, ENTRY_SIZE, MAX_IMAGES);
    let entry = b.var(b.lookup(numbers, identity));
    b.rarely(b.read(entry).zero(), || {
        let last = b.section("stack_images", 8);
        let number = b.add(b.atomic(AtomicOp::Add, last, 0, Width::W64, 1), 1);
        b.when(!number.below(MAX_IMAGES), &full);
        let new = b.scratch(ENTRY_SIZE);
        b.store_word(new, NUMBER, number);
        b.store_word(new, ANNOUNCED_BY, 0);
        b.insert(numbers, identity, new);
        b.assign(entry, b.lookup(numbers, identity));
        b.when(b.read(entry).zero(), &full);
    });
    b.read(entry)
}

/// Tells the consumer where to find an image. Yields 0 or an error.
fn announce(b: &Builder, task: Pointer, vma: Pointer, number: Operand, kind: Operand) -> Operand {
    use image_message::*;
    let arguments = [b.address(task), b.address(vma), number, kind];
    b.routine("announce", arguments, |[task, vma, number, kind]| {
        let task = b.pointer(task, "task_struct");
        let vma = b.pointer(vma, "vm_area_struct");
        let message = b.scratch(8 * WORDS as u32);
        let put = |word: usize, value| b.store_word(message, 8 * word as u32, value);
        put(0, 0.into());
        put(IMAGE, number);
        put(KIND, kind);
        put(PID, b.process_id(task));
        put(UID, b.field(task, "real_cred->fsuid.val"));
        put(STARTED, started(b, task));
        put(START, b.field(vma, "vm_start"));
        put(END, b.field(vma, "vm_end"));
        let file = b.follow(vma, "vm_file");
        put(INODE, b.field(file, "f_inode"));
        let name = b.field(file, "f_path.dentry->d_name.name");
        b.read_kernel_string(b.add(message, 8 * NAME), 8 * (WORDS - NAME), name);
        intern::send(b, message, (8 * WORDS).into(), 1.into())
    })
}
