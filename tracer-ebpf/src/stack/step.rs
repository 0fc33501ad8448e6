//! One step from a frame to its caller's: by an unwind table, or by the frame pointer.

use tracer_common::stack::{Ending, NODES, Rule, Step, Table, UserFrame, node};

use super::copy;
use crate::build::Builder;
use crate::ir::{MapKind, Operand, Width, helpers};
use crate::kernel::arch::Unwinding;
use crate::read::access::Pointer;

/// The registers that are followed from frame to frame. The rest are known only in the first.
const FOLLOWED: u32 = 1 << Rule::BX | 1 << Rule::BP | 1 << Rule::SP;

/// The state of a walk, in scratch memory: the registers by their DWARF numbers, then the rest.
#[derive(Clone, Copy)]
pub struct Cursor(Operand, Memory);

/// Where a walk can find the stack.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Memory {
    /// In the process that is on this CPU.
    Current,
    /// There, or in a [`copy`].
    MaybeCopied,
}

impl Memory {
    /// The name of a routine that is built once for each.
    pub fn routine(self, name: &str) -> String {
        match self {
            Self::Current => name.into(),
            Self::MaybeCopied => format!("{name}_of_copy"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum CursorField {
    Bx = Rule::BX as isize,
    Bp = Rule::BP as isize,
    Sp = Rule::SP as isize,
    Pc = Rule::REGISTERS as isize,
    /// 1 if `Pc` is a return address, and 0 if the code was interrupted there.
    Returns,
    /// 1 if a frame pointer led here.
    Chained,
    /// 1 in a 32-bit process.
    Narrow,
    /// The stack pointer with which the process began.
    FirstSp,
    /// An [`Ending`], should the walk stop here.
    Ending,
    /// Not 0 once a frame pointer has stood in for rules that are missing.
    Guessed,
}

impl Cursor {
    const SIZE: u32 = 8 * (CursorField::Guessed as u32 + 1);

    /// At the place where `task` entered the kernel. `registers` is the address of a `pt_regs`.
    pub fn start(
        b: &Builder,
        arch: &Unwinding,
        task: Pointer,
        registers: Operand,
        memory: Memory,
    ) -> Self {
        let cursor = Self(b.scratch(Self::SIZE), memory);
        let saved = b.scratch(b.size_of("pt_regs"));
        b.read_kernel(saved, b.size_of("pt_regs"), registers);
        let register = |name, width| b.load(saved, b.offset_of("pt_regs", name), width);
        for (name, number) in arch.registers.into_iter().zip(0..) {
            b.store_word(cursor.0, 8 * number, register(name, Width::W64));
        }
        let pc = register(b.arch().program_counter, Width::W64);
        cursor.set(b, CursorField::Pc, pc);
        let (mode, compat) = arch.compat_register;
        let narrow = register(mode, Width::W16).is(compat);
        cursor.set(b, CursorField::Narrow, b.truth(narrow));
        let first_sp = b.field(task, "mm->start_stack");
        cursor.set(b, CursorField::FirstSp, first_sp);
        cursor.set(b, CursorField::Ending, Ending::Incomplete as u32);
        for field in [
            CursorField::Returns,
            CursorField::Chained,
            CursorField::Guessed,
        ] {
            cursor.set(b, field, 0);
        }
        cursor
    }

    pub fn get(self, b: &Builder, field: CursorField) -> Operand {
        b.load_word(self.0, 8 * field as u32)
    }

    pub fn set(self, b: &Builder, field: CursorField, value: impl Into<Operand>) {
        b.store_word(self.0, 8 * field as u32, value);
    }

    /// Returns 0 from the routine if this frame has lost the register.
    fn register(self, b: &Builder, number: Operand) -> Operand {
        let number = b.and(number, Rule::REGISTERS - 1);
        let followed = b.and(b.lshr(FOLLOWED, number), 1);
        b.return_if(followed.below(self.get(b, CursorField::Returns)), 0);
        b.load_word(b.add(self.0, b.shl(number, 3)), 0)
    }

    /// Returns 0 from the routine, at the end of a whole stack.
    fn finish(self, b: &Builder) {
        self.set(b, CursorField::Ending, Ending::Whole as u32);
        b.ret(0);
    }

    fn arrive(self, b: &Builder, pc: Operand, sp: Operand, chained: u32) {
        self.set(b, CursorField::Pc, pc);
        self.set(b, CursorField::Sp, sp);
        self.set(b, CursorField::Returns, 1);
        self.set(b, CursorField::Chained, chained);
    }

    /// Returns 0 from the routine if the memory is not resident.
    fn read(self, b: &Builder, to: Operand, size: impl Into<Operand>, address: Operand) {
        let size = size.into();
        let directly = || {
            let error = b.call(helpers::PROBE_READ_USER, &[to, size, address]);
            b.return_if(error.nonzero(), 0);
        };
        match self.1 {
            Memory::Current => directly(),
            Memory::MaybeCopied => b.either(copy::length(b).zero(), directly, || {
                copy::read(b, to, size, address)
            }),
        }
    }

    fn read_word(self, b: &Builder, address: Operand) -> Operand {
        let word = b.scratch(8);
        self.read(b, word, 8, address);
        b.load_word(word, 0)
    }
}

/// Moves the cursor and yields 1, or yields 0.
pub fn by_frame_pointer(b: &Builder, cursor: Cursor) -> Operand {
    let memory = cursor.1;
    b.routine(
        &memory.routine("step_by_pointer"),
        [cursor.0],
        |[cursor]| {
            let cursor = Cursor(b.scratch_at(cursor, Cursor::SIZE), memory);
            let [bp, sp] = [CursorField::Bp, CursorField::Sp].map(|it| cursor.get(b, it));
            b.rarely(bp.below(sp), || {
                // The dynamic loader's entry point has no unwind information, and pushes nothing.
                let is_first = b.sub(cursor.get(b, CursorField::FirstSp), sp).below(16);
                b.when(is_first, || cursor.finish(b));
                b.return_if(bp.nonzero(), 0);
                b.return_if(cursor.get(b, CursorField::Chained).zero(), 0);
                cursor.finish(b);
            });
            let link = b.scratch(16);
            let follow = |width: Width| {
                let size = width as u32;
                b.return_if(b.and(bp, size - 1).nonzero(), 0);
                cursor.read(b, link, 2 * size, bp);
                cursor.set(b, CursorField::Bp, b.load(link, 0, width));
                cursor.arrive(b, b.load(link, size, width), b.add(bp, 2 * size), 1);
                b.ret(1);
            };
            b.rarely(cursor.get(b, CursorField::Narrow).nonzero(), || {
                follow(Width::W32)
            });
            follow(Width::W64);
            1.into()
        },
    )
}

/// As [`by_frame_pointer`], by what `table` says of the code at the [`UserFrame`] `place`.
pub fn by_table(
    b: &Builder,
    arch: &Unwinding,
    cursor: Cursor,
    table: Operand,
    place: Operand,
) -> Operand {
    let arguments = [cursor.0, table, place];
    let memory = cursor.1;
    b.routine(
        &memory.routine("step_by_table"),
        arguments,
        |[cursor, table, place]| {
            let cursor = Cursor(b.scratch_at(cursor, Cursor::SIZE), memory);
            b.rarely(table.below(Table::NONE.0), || {
                cursor.set(b, CursorField::Guessed, 1);
            });
            let offset = b.bits(place, 0, UserFrame::IMAGE_SHIFT as u8, false);
            let rule = find_rule(b, table, offset);
            let byte = |index: u8| b.bits(rule, 8 * index, 8, false);
            let (step, distance) = (byte(0), b.ashr(rule, 32));
            let sp = || cursor.get(b, CursorField::Sp);
            let base = || b.add(cursor.register(b, byte(1)), distance);
            let cfa = b.cell(0);
            b.block(|known| {
                let on = |which: Step, body: &dyn Fn()| {
                    b.when(step.is(which as u32), || {
                        body();
                        b.goto(known);
                    });
                };
                on(Step::Offset, &|| b.set(cfa, base()));
                on(Step::FramePointer, &|| b.ret(by_frame_pointer(b, cursor)));
                on(Step::Guess, &|| {
                    let moved = by_frame_pointer(b, cursor);
                    let guessed = b.or(cursor.get(b, CursorField::Guessed), moved);
                    cursor.set(b, CursorField::Guessed, guessed);
                    b.ret(moved);
                });
                on(Step::Outermost, &|| cursor.finish(b));
                on(Step::Plt, &|| {
                    let pushed =
                        b.truth(!b.and(cursor.get(b, CursorField::Pc), 15).below(distance));
                    b.set(cfa, b.add(b.add(sp(), 8), b.shl(pushed, 3)));
                });
                on(Step::Indirect, &|| {
                    b.set(cfa, b.add(cursor.read_word(b, base()), 8));
                });
                on(Step::Realigned, &|| {
                    b.set(cfa, cursor.read_word(b, base()));
                    let bp = cursor.read_word(b, cursor.get(b, CursorField::Bp));
                    cursor.set(b, CursorField::Bp, bp);
                });
                on(Step::Popped, &|| {
                    cursor.arrive(b, cursor.register(b, byte(1)), b.add(sp(), distance), 0);
                    b.ret(1);
                });
                on(Step::Signal, &|| {
                    leave_signal_handler(b, arch, cursor);
                    b.ret(1);
                });
                b.ret(0);
            });
            b.return_if(!b.get(cfa).above(sp()), 0);
            pop_frame(b, cursor, b.get(cfa), [byte(2), byte(3)]);
            1.into()
        },
    )
}

/// Takes the return address and the saved `rbp` and `rbx` from below the CFA, in one read.
fn pop_frame(b: &Builder, cursor: Cursor, cfa: Operand, saved: [Operand; 2]) {
    let deepest = b.select(saved[0].above(saved[1]), saved[0], saved[1]);
    let bytes = |words| b.shl(b.and(words, Rule::MAX_SAVED), 3);
    let span = b.add(deepest, b.truth(deepest.zero()));
    let copy = b.scratch(8 * (u32::from(Rule::MAX_SAVED) + 1));
    cursor.read(b, copy, bytes(span), b.sub(cfa, bytes(span)));
    let word = |below: Operand| b.load(b.add(copy, bytes(b.sub(span, below))), 0, Width::W64);
    for (field, below) in [CursorField::Bp, CursorField::Bx].into_iter().zip(saved) {
        b.when(below.nonzero(), || cursor.set(b, field, word(below)));
    }
    cursor.arrive(b, word(1.into()), cfa, 0);
}

fn leave_signal_handler(b: &Builder, arch: &Unwinding, cursor: Cursor) {
    let count = u32::from(Rule::REGISTERS);
    let saved = b.scratch(8 * (count + 1));
    let context = b.add(cursor.get(b, CursorField::Sp), arch.signal_offset);
    cursor.read(b, saved, 8 * (count + 1), context);
    for (place, number) in arch.signal_order.into_iter().chain([count]).zip(0..) {
        let value = b.load_word(saved, 8 * place);
        b.store_word(cursor.0, 8 * number, value);
    }
    cursor.set(b, CursorField::Returns, 0);
    cursor.set(b, CursorField::Chained, 0);
}

/// The bits of the [`Rule`] for an offset in an image.
fn find_rule(b: &Builder, table: Operand, offset: Operand) -> Operand {
    b.routine("find_rule", [table, offset], |[table, offset]| {
        let uncovered = Rule::only(Step::FramePointer).bits();
        let levels = b.lshr(table, Table::LEVELS_SHIFT);
        b.return_if(levels.zero(), uncovered);
        b.return_if(!offset.below(u32::MAX), uncovered);
        let nodes = b.map(NODES, MapKind::Hash, 4, node::SIZE as u32, node::LIMIT);
        let mut value = table;
        for level in 1..=Table::MAX_LEVELS {
            let node = b.with_key(value, |key| b.lookup(nodes, key));
            b.return_if(node.zero(), Rule::only(Step::Unknown).bits());
            value = search(b, node, offset);
            b.return_if(levels.is(level), value);
        }
        value
    })
}

/// The value of a node's last entry that starts at or before `offset`: a binary search with no
/// branch, whose strides add up to the last index, so that the verifier sees it stay in bounds.
fn search(b: &Builder, node: Operand, offset: Operand) -> Operand {
    let (mut index, mut candidates) = (Operand::Imm(0), node::ENTRIES as u32);
    let after = b.add(offset, 1);
    while candidates > 1 {
        let stride = candidates / 2;
        let start = b.load(b.add(node, b.shl(index, 2)), 4 * stride, Width::W32);
        index = b.add(index, b.mul(b.lshr(b.sub(start, after), 63), stride));
        candidates -= stride;
    }
    let entry = b.add(node, b.shl(index, 3));
    b.load_word(entry, node::VALUES as u32)
}
