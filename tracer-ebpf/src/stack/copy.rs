//! A copy of the user stack of a thread that is asleep in another process. Only a program that may
//! sleep can read that memory, and not from within a routine. So it is copied before the walk.

use crate::build::{Builder, Label};
use crate::ir::{Operand, helpers};
use crate::read::access::Pointer;
use crate::read::vma;

const CHUNK: u32 = 4096;
const CHUNKS: u32 = 64;
/// Words: the address that the copy starts at, and its length. The bytes follow.
const START: u32 = 0;
const LENGTH: u32 = 8;
const BYTES: u32 = 16;

/// One is enough, since the consumer runs such programs one at a time.
fn buffer(b: &Builder) -> Operand {
    b.section("stack_copy", BYTES + CHUNK * CHUNKS)
}

/// 0 if there is no copy.
pub fn length(b: &Builder) -> Operand {
    b.load_word(buffer(b), LENGTH)
}

/// Copies from the stack pointer up, or leaves no copy.
pub fn take(b: &Builder, task: Pointer, registers: Operand) {
    b.store_word(buffer(b), LENGTH, 0);
    b.block(|none| {
        let mm = b.field(task, "mm");
        b.goto_if(mm.zero(), none);
        b.goto_if(mm.is(b.field(b.current_task(), "mm")), none);
        b.unless_memory_is_free(task, none);
        let before = b.cell(turn_off_cpu(b, task, none));
        let registers = b.pointer(b.scalar(registers), "pt_regs");
        let start = b.and(
            b.field(registers, b.arch().stack_pointer),
            -i64::from(CHUNK),
        );
        let mapping = vma::find(b, mm, start);
        b.goto_if(mapping.zero(), none);
        let end = b.cell(b.field(b.pointer(mapping, "vm_area_struct"), "vm_end"));
        let copied = b.cell(0);
        b.store_word(buffer(b), START, start);
        b.repeat(CHUNKS, |turn| {
            let offset = b.mul(b.bound(turn.index, CHUNKS - 1), CHUNK);
            let from = b.add(b.load_word(buffer(b), START), offset);
            b.goto_if(!from.below(b.get(end)), turn.stop);
            let to = b.add(b.add(buffer(b), BYTES), offset);
            let arguments = [to, CHUNK.into(), from, task.operand(), 0.into()];
            b.goto_if(
                b.call(helpers::COPY_FROM_USER_TASK, &arguments).nonzero(),
                turn.stop,
            );
            b.set(copied, b.add(offset, CHUNK));
        });
        // If it has run meanwhile, the copy may be of two different stacks.
        b.goto_if(turn_off_cpu(b, task, none).differs(b.get(before)), none);
        b.store_word(buffer(b), LENGTH, b.get(copied));
    });
}

/// A fresh count of the thread's switches. Goes to `running` if it is on a CPU.
fn turn_off_cpu(b: &Builder, task: Pointer, running: Label) -> Operand {
    let read = |member, size: u32| {
        b.with_key(0, |word| {
            let address = b.add(b.address(task), b.offset_of("task_struct", member));
            b.read_kernel(word, size, address);
            b.load_word(word, 0)
        })
    };
    b.goto_if(read("on_cpu", 1).nonzero(), running);
    b.add(read("nvcsw", 8), read("nivcsw", 8))
}

/// Reads the copy as if it were the memory itself. Returns 0 from the routine if it lacks that part.
pub fn read(b: &Builder, to: Operand, size: Operand, address: Operand) {
    let offset = b.sub(address, b.load_word(buffer(b), START));
    b.return_if(offset.above(length(b)), 0);
    b.return_if(b.add(offset, size).above(length(b)), 0);
    let from = b.add(b.add(b.scalar(buffer(b)), BYTES), offset);
    b.read_kernel(to, size, from);
}
