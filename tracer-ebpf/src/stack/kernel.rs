//! Kernel stacks, from the kernel's own unwinder.

use std::collections::HashMap;

use tracer_common::loss::{Loss, LossKind};
use tracer_common::process::KernelSymbol;
use tracer_common::stack::stack_message::{CHOSEN_DEPTH, KERNEL, SAMPLED, STRIPPED};
use tracer_common::stack::{EMPTY, LOST, MAX_KERNEL_FRAMES, TRACING_FRAMES, is_tracing_function};

use super::{Depth, intern};
use crate::build::Builder;
use crate::ir::{Operand, helpers};
use crate::kernel::Kernel;
use crate::lower::{Cause, Lowerer};

const NOT_TAKEN: Loss = Loss::new(
    LossKind::Stacks,
    "stack[s]",
    "dropped: the kernel was busy taking another",
);
const TOO_DEEP: Loss = Loss::new(
    LossKind::Stacks,
    "value[s] of `stackdepth`",
    "[is|are] too low: the kernel did not give the whole stack",
);

/// Whether the probes fire from an interrupt, whose registers the stack starts at.
fn is_sampled(l: &Lowerer) -> bool {
    let mut causes = l.probes.iter().map(|&it| l.generator.definitions.cause(it));
    causes.all(|cause| matches!(cause, Cause::Sample | Cause::Tick))
}

/// Writes up to `frames` addresses to `to`, then zeros. Yields their bytes, or an error.
fn take(l: &Lowerer, to: Operand, frames: u32) -> Operand {
    take_after(l, 0.into(), to, frames)
}

fn take_after(l: &Lowerer, skipped: Operand, to: Operand, frames: u32) -> Operand {
    let (b, task) = (l.b, l.inspected_thread("a stack"));
    let call = |helper, subject| b.call(helper, &[subject, to, (8 * frames).into(), skipped]);
    let Some(context) = l.firing.context else {
        return call(helpers::GET_TASK_STACK, task.operand());
    };
    let bytes = b.cell(0);
    b.either(
        b.address(task).is(b.address(b.current_task())),
        || b.set(bytes, call(helpers::GET_STACK, context)),
        || b.set(bytes, call(helpers::GET_TASK_STACK, task.operand())),
    );
    b.get(bytes)
}

/// Yields the stack's handle. The consumer strips the frames of tracing code, since it has their
/// names and the probe does not. But they say where in the script the stack was taken, so a script
/// that compares stacks pays to leave them out here.
pub fn handle(l: &Lowerer, depth: Depth) -> Operand {
    let (b, depth) = (l.b, depth.within(MAX_KERNEL_FRAMES));
    let flag = |set, flag| if set { flag } else { 0 };
    let is_compared = l.generator.compares_kernel_stacks;
    let strips = is_compared && !is_sampled(l);
    let shape = KERNEL
        | flag(strips, STRIPPED)
        | u64::from(depth.frames)
        | flag(depth.chosen, CHOSEN_DEPTH)
        | flag(is_sampled(l), SAMPLED);
    // One frame more tells that the stack is truncated.
    let spare = match is_compared {
        true => u32::from(!depth.chosen),
        false => TRACING_FRAMES + 1,
    };
    let frames = (depth.frames + spare).min(MAX_KERNEL_FRAMES);
    b.scope(|| {
        let message = b.scratch(intern::MESSAGE_SIZE);
        let to = b.add(message, intern::FRAMES_OFFSET);
        let bytes = if strips {
            take(l, to, TRACING_FRAMES);
            take_after(l, tracing_frames(l, to), to, frames)
        } else {
            take(l, to, frames)
        };
        if is_compared && frames > depth.frames {
            let unseen = b.load_word(to, 8 * depth.frames);
            b.store_word(to, 8 * depth.frames, b.truth(unseen.nonzero()));
        }
        let arguments = [message, bytes, shape.into()];
        b.routine("kernel_stack", arguments, |[message, bytes, shape]| {
            b.return_if(bytes.zero(), EMPTY);
            b.rarely(bytes.less(0), || {
                b.lose_unseen(&NOT_TAKEN);
                b.ret(LOST);
            });
            intern::handle(b, message, b.lshr(bytes, 3), shape)
        })
    })
}

pub fn depth(l: &Lowerer) -> Operand {
    let b = l.b;
    b.scope(|| {
        let frames = b.scratch(8 * MAX_KERNEL_FRAMES);
        let count = b.ashr(take(l, frames, MAX_KERNEL_FRAMES), 3);
        // The stack could not be taken, or may have more frames than the kernel gives.
        b.tally(&TOO_DEEP);
        b.rarely(!count.below(MAX_KERNEL_FRAMES), || b.lose(&TOO_DEEP));
        let depth = b.sub(count, tracing_frames(l, frames));
        b.select(depth.less(0), 0, depth)
    })
}

pub fn caller(l: &Lowerer) -> Operand {
    let b = l.b;
    b.scope(|| {
        let frames = b.scratch(8 * (TRACING_FRAMES + 2));
        take(l, frames, TRACING_FRAMES + 2);
        let first = b.bound(tracing_frames(l, frames), TRACING_FRAMES);
        b.load_word(b.add(frames, b.shl(first, 3)), 8)
    })
}

/// How many of the first `frames` are in tracing code.
fn tracing_frames(l: &Lowerer, frames: Operand) -> Operand {
    let b = l.b;
    if is_sampled(l) {
        return 0.into();
    }
    b.routine("tracing_frames", [frames], |[frames]| {
        let frames = b.scratch_at(frames, 8 * TRACING_FRAMES);
        let ((base, edges), count) = (ordinary_code(b.kernel), b.cell(0));
        b.repeat(TRACING_FRAMES, |turn| {
            let index = b.bound(turn.index, TRACING_FRAMES - 1);
            let address = b.load_word(b.add(frames, b.shl(index, 3)), 0);
            let offset = b.sub(address, base);
            b.goto_if(b.lshr(offset, 32).nonzero(), turn.next);
            b.when(is_between(b, &edges, offset).nonzero(), || {
                b.set(count, index);
                b.goto(turn.stop);
            });
        });
        b.get(count)
    })
}

/// 1 if an odd number of the sorted `edges` are below the low half of `address`, else 0.
fn is_between(b: &Builder, edges: &[u32], address: Operand) -> Operand {
    let mut table = vec![0];
    table.extend(edges);
    table.resize(table.len().next_power_of_two(), u32::MAX);
    let (address, mut position) = (b.low_u32(address), Operand::Imm(0));
    for bit in (0..table.len().ilog2()).rev() {
        let edge = b.table_entry(&table, b.add(position, 1 << bit));
        position = b.add(position, b.shl(b.lshr(b.sub(edge, address), 63), bit));
    }
    b.and(position, 1)
}

/// Where the kernel's and the modules' code starts and stops, less the tracing functions: an address,
/// and distances from it. Modules are within 2 GiB of the kernel, on either side.
fn ordinary_code(kernel: &Kernel) -> (u64, Vec<u32>) {
    let start = kernel.symbols().find(|it| it.name == "_stext");
    let base = start.map_or(0, |it| it.address).wrapping_sub(1 << 31);
    let is_in_code =
        |it: &KernelSymbol| it.address != 0 && it.address.wrapping_sub(base) >> 32 == 0;
    let mut symbols: Vec<_> = kernel.symbols().filter(is_in_code).collect();
    symbols.sort_by_key(|symbol| symbol.address);
    let last: HashMap<_, _> = symbols.iter().map(|s| (s.module, s.address)).collect();
    let mut edges = Vec::new();
    for symbol in symbols {
        let ordinary = !is_tracing_function(symbol.name) && last[symbol.module] != symbol.address;
        if ordinary == edges.len().is_multiple_of(2) {
            edges.push(symbol.address.wrapping_sub(base) as u32);
        }
    }
    (base, edges)
}
