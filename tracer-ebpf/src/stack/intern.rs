//! Interning stacks: reduces a stack to a 64-bit handle, and sends its frames to the consumer the
//! first time that it is seen.
//!
//! The kernel keeps no frames, and so allocates nothing: only a cache of the 128-bit hashes that it
//! has sent. The handle is half of the hash. Two stacks that share it differ in the other half, so
//! both are sent, and the consumer sees the collision.

use tracer_common::loss::{Loss, LossKind};
use tracer_common::stack::stack_message::{FRAMES, HANDLE, SHAPE};
use tracer_common::stack::{LOST, MAX_USER_FRAMES, RING};

use crate::build::Builder;
use crate::ir::{MapKind, Operand, helpers};

const TOO_FAST: Loss = Loss::new(
    LossKind::Stacks,
    "stack[s]",
    "dropped: new stacks came faster than tracer could store them; take fewer frames",
);

const RING_SIZE: u32 = 4 << 20;
/// `BPF_RB_NO_WAKEUP`; one more is `BPF_RB_FORCE_WAKEUP`.
const NO_WAKEUP: u32 = 1;

/// Words hashed in each turn of the loop.
const STRIDE: u32 = 4;
const MULTIPLIERS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];
const CACHE_LINES: u32 = 1 << 13;
const WAYS: u32 = 4;
const WAY_SIZE: u32 = 16;

pub const FRAMES_OFFSET: u32 = 8 * FRAMES as u32;
/// The bytes of a message under construction.
pub const MESSAGE_SIZE: u32 = FRAMES_OFFSET + 8 * (MAX_USER_FRAMES + STRIDE);

fn ring(b: &Builder) -> Operand {
    b.map(RING, MapKind::RingBuffer, 0, 0, RING_SIZE)
}

/// Yields 0 or an error. The consumer is woken if `urgent` is 1, and not if it is 0.
pub fn send(b: &Builder, message: Operand, size: Operand, urgent: Operand) -> Operand {
    let flags = b.add(urgent, NO_WAKEUP);
    b.call(helpers::RINGBUF_OUTPUT, &[ring(b), message, size, flags])
}

/// The handle of the `count` frames in `message`, which is in scratch memory.
pub fn handle(b: &Builder, message: Operand, count: Operand, shape: Operand) -> Operand {
    let arguments = [message, count, shape];
    b.routine("intern", arguments, |[message, count, shape]| {
        let message = b.scratch_at(message, MESSAGE_SIZE);
        b.tally(&TOO_FAST);
        let count = b.bound(count, MAX_USER_FRAMES);
        let [handle, check] = hash(b, b.add(message, FRAMES_OFFSET), count, shape);
        let handle = b.or(handle, LOST + 1);

        let line = b.and(b.lshr(handle, 32), CACHE_LINES - 1);
        let cache = b.section("stack_cache", CACHE_LINES * WAYS * WAY_SIZE);
        let line = b.add(cache, b.mul(line, WAYS * WAY_SIZE));
        for way in (0..WAYS).map(|way| way * WAY_SIZE) {
            b.when(b.load_word(line, way).is(handle), || {
                b.return_if(b.load_word(line, way + 8).is(check), handle);
            });
        }

        b.store_word(message, 8 * HANDLE as u32, handle);
        b.store_word(message, 8 * SHAPE as u32, shape);
        let waiting = b.call(helpers::RINGBUF_QUERY, &[ring(b), 0.into()]);
        let urgent = b.truth(waiting.above(RING_SIZE / 16));
        let size = b.add(b.shl(b.bound(count, MAX_USER_FRAMES), 3), FRAMES_OFFSET);
        b.when(send(b, message, size, urgent).nonzero(), || {
            b.lose(&TOO_FAST);
            b.ret(LOST);
        });
        let victim = b.and(b.call(helpers::GET_PRANDOM_U32, &[]), WAYS - 1);
        let way = b.add(line, b.mul(victim, WAY_SIZE));
        b.store_word(way, 0, handle);
        b.store_word(way, 8, check);
        handle
    })
}

fn hash(b: &Builder, frames: Operand, count: Operand, shape: Operand) -> [Operand; 2] {
    let mix = |lane: usize, state: Operand, word: Operand| {
        let product = b.mul(b.xor(state, word), MULTIPLIERS[lane]);
        b.xor(product, b.lshr(product, [32, 29][lane]))
    };
    b.zero(b.add(frames, b.shl(count, 3)), 8 * (STRIDE - 1));
    let seed = b.or(b.shl(shape, 16), count);
    let lanes = [0, 1].map(|lane| b.cell(mix(lane, seed, MULTIPLIERS[1 - lane].into())));
    b.repeat(b.udiv(b.add(count, STRIDE - 1), STRIDE), |turn| {
        let first = b.bound(turn.index, MAX_USER_FRAMES / STRIDE);
        let words = b.add(frames, b.mul(first, 8 * STRIDE));
        let mut states = lanes.map(|lane| b.get(lane));
        for index in 0..STRIDE {
            let word = b.load_word(words, 8 * index);
            states = [0, 1].map(|lane| mix(lane, states[lane], word));
        }
        for (lane, state) in lanes.into_iter().zip(states) {
            b.set(lane, state);
        }
    });
    lanes.map(|lane| b.get(lane))
}
