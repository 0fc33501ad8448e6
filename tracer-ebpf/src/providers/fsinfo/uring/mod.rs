//! io_uring. A request's submission and its completion pair by its address, and at the completion
//! it still has its file and its arguments. Only its paths are gone by then.
//!
//! The kernel reports no completion for a request that asks for none, and does not say which
//! request a completion belongs to if more are to follow, or if the program's ring is full.

mod opcodes;
mod request;

use tracer_common::loss::{Loss, LossKind};

use self::opcodes::{Form, opcodes};
use self::request::Request;
use super::Operations;
use super::facts::OpFact::*;
use super::facts::{Operation, UNKNOWN};
use crate::build::{Builder, Label};
use crate::ir::{MapKind, Operand, Width};
use crate::lower::tracepoint;

/// `IOSQE_*`, which are also the low bits of a request's flags.
const BUFFER_SELECT: u32 = 1 << 5;
const SKIP_SUCCESS: u32 = 1 << 6;
/// `IORING_CQE_F_BUFFER`
const HAS_BUFFER: u32 = 1;
/// The requests that may complete many times, by their ring and the program's own word.
const REPEATING: &str = "uring_repeating";
const MOST_REPEATING: u32 = 1 << 16;
const SEARCHED: u32 = 256;
/// `IORING_MAX_CQ_ENTRIES`
const LARGEST_BATCH: u32 = 1 << 16;

const FELL_SHORT: Loss = Loss::new(
    LossKind::Probes,
    "request[s] to io_uring",
    "asked for no completion, [was|were] counted in full, and then failed or fell short",
);
const NO_REQUEST: Loss = Loss::new(
    LossKind::Probes,
    "request[s] to io_uring",
    "completed and [is|are] not shown: the kernel did not say which [it was|they were]",
);

fn with_repeating<T>(
    b: &Builder,
    [ring, word]: [Operand; 2],
    body: impl FnOnce(Operand, Operand) -> T,
) -> T {
    b.stack_scope(|| {
        let key = b.stack(16);
        b.store_word(key, 0, ring);
        b.store_word(key, 8, word);
        body(b.map(REPEATING, MapKind::Hash, 16, 8, MOST_REPEATING), key)
    })
}

/// Returns from a routine with the first request in a list that has the program's `word`.
fn return_if_listed(b: &Builder, first: Operand, link: &str, word: Operand) {
    let (next, found) = (b.cell(first), b.cell(0));
    b.repeat(SEARCHED, |turn| {
        let node = b.get(next);
        b.goto_if(node.zero(), turn.stop);
        b.set(next, b.peek(node, 0, Width::W64));
        let request = b.container(node, "io_kiocb", link);
        b.goto_if(b.field(request, "cqe.user_data").differs(word), turn.next);
        b.set(found, b.address(request));
        b.goto(turn.stop);
    });
    b.return_if(b.get(found).nonzero(), b.get(found));
}

/// The request that a completion belongs to which is one of many, or 0. One that was submitted
/// before tracing began is found where the kernel looks to cancel it.
fn find_repeating(b: &Builder, ring: Operand, word: Operand) -> Operand {
    const GOLDEN_RATIO: u64 = 0x61c8_8646_80b5_83eb;
    b.routine("uring_repeating", [ring, word], |[ring, word]| {
        let noted = with_repeating(b, [ring, word], |table, key| b.lookup(table, key));
        b.when(noted.nonzero(), || {
            let request = b.pointer(b.load_word(noted, 0), "io_kiocb");
            let differs = b.or(
                b.xor(b.field(request, "ctx"), ring),
                b.xor(b.field(request, "cqe.user_data"), word),
            );
            b.return_if(differs.zero(), b.address(request));
        });
        for name in ["cancel_table", "cancel_table_locked"] {
            if b.kernel.has("io_ring_ctx", name) {
                let table = b.inside(b.pointer(ring, "io_ring_ctx"), name);
                let index = b.lshr(
                    b.mul(word, GOLDEN_RATIO),
                    b.sub(64, b.field(table, "hash_bits")),
                );
                let bucket = b.add(
                    b.field(table, "hbs"),
                    b.mul(index, b.size_of("io_hash_bucket")),
                );
                return_if_listed(
                    b,
                    b.field(b.pointer(bucket, "io_hash_bucket"), "list.first"),
                    "hash_node",
                    word,
                );
            }
        }
        0.into()
    })
}

/// The request whose completion has found the program's ring full, or 0. Either one of the kernel's
/// workers has just served it, or it is in a batch, after those that have ended already.
fn find_overflowed(ops: &Operations, ring: Operand, word: Operand) -> Operand {
    let b = ops.b;
    b.routine("uring_overflowed", [ring, word], |[ring, word]| {
        let worker = b.pointer(b.field(b.current_task(), "worker_private"), "io_worker");
        let served = b.container(b.field(worker, "cur_work"), "io_kiocb", "work");
        b.when(b.field(served, "ctx").is(ring), || {
            b.return_if(b.field(served, "cqe.user_data").is(word), b.address(served))
        });
        // The search goes on from this CPU's last find, or else each would cost more than the last.
        let cpus = b.kernel.machine.cpus.next_power_of_two();
        let last = b.add(
            b.section("uring_overflow", 8 * cpus),
            b.shl(b.and(b.cpu(), cpus - 1), 3),
        );
        let first = b.field(
            b.pointer(ring, "io_ring_ctx"),
            "submit_state.compl_reqs.first",
        );
        let (next, found) = (b.cell(0), b.cell(0));
        for (start, most) in [(b.load_word(last, 0), SEARCHED), (first, LARGEST_BATCH)] {
            let is_open = b.cell(0);
            b.set(next, start);
            b.set(found, 0);
            b.repeat(most, |turn| {
                let request = b.container(b.get(next), "io_kiocb", "comp_list");
                b.goto_if(b.get(next).zero(), turn.stop);
                b.set(next, b.field(request, "comp_list.next"));
                b.goto_if(b.field(request, "cqe.user_data").differs(word), turn.next);
                b.goto_if(b.field(request, "ctx").differs(ring), turn.next);
                b.set(found, b.address(request));
                b.goto_if(ops.pending.table.find(b.address(request)).zero(), turn.next);
                b.set(is_open, 1);
                b.goto(turn.stop);
            });
            b.when(b.get(is_open).nonzero(), || {
                b.store_word(last, 0, b.get(next));
                b.ret(b.get(found));
            });
        }
        b.get(found)
    })
}

fn is_present(ops: &Operations) -> bool {
    ops.b.kernel.tracepoint_type("io_uring_complete").is_some() && !opcodes(ops).0.is_empty()
}

pub fn generate_ends(ops: &Operations) {
    let (b, table, opcodes) = (ops.b, &ops.pending.table, opcodes(ops));
    if !is_present(ops) {
        return;
    }
    let int = |word| b.bits(word, 0, 32, true);
    let end = |context, [address, result, is_last]: [Operand; 3], other: Label| {
        let request = Request::identify(ops, &opcodes, address, other);
        let entry = table.find(address);
        b.block(|counted| {
            b.when(entry.nonzero(), || {
                b.rarely(table.load(entry, Counted).nonzero(), || {
                    b.lose(&FELL_SHORT);
                    b.goto(counted);
                });
            });
            request.complete(context, |request, fact, half| {
                request.fact_at_end(fact, half, [entry, result])
            });
        });
        b.goto_if(is_last.zero(), other);
        ops.forget(address);
        request.forget_names();
        b.rarely(request.flag(BUFFER_SELECT).nonzero(), || {
            let key = ["ctx", "cqe.user_data"].map(|it| b.field(request.at, it));
            with_repeating(b, key, |table, key| b.delete(table, key));
        });
    };
    ops.generator
        .hook(tracepoint("io_uring_complete"), |context| {
            let argument = |index| b.tracepoint_argument(context, index);
            let count = b
                .kernel
                .tracepoint("io_uring_complete")
                .map_or(0, |it| it.len());
            let [word, result, flags] = match count {
                3 => ["user_data", "res", "flags"]
                    .map(|it| b.field(b.pointer(argument(2), "io_uring_cqe"), it)),
                _ => [2, 3, 4].map(argument),
            };
            b.block(|other| {
                let request = b.var(argument(1));
                b.when(argument(1).zero(), || {
                    b.goto_if(b.and(flags, HAS_BUFFER).zero(), other);
                    b.assign(request, find_repeating(b, argument(0), word));
                    b.rarely(b.read(request).zero(), || {
                        ops.unless_of_interest(b.current_task(), other);
                        b.lose(&NO_REQUEST);
                        b.goto(other);
                    });
                });
                end(context, [b.read(request), int(result), argument(1)], other);
            });
        });
    ops.generator
        .hook(tracepoint("io_uring_cqe_overflow"), |context| {
            let [ring, word, result] = [0, 1, 2].map(|index| b.tracepoint_argument(context, index));
            b.block(|other| {
                ops.unless_followed(b.current_task(), other);
                let request = find_overflowed(ops, ring, word);
                b.rarely(request.zero(), || {
                    ops.unless_of_interest(b.current_task(), other);
                    b.lose(&NO_REQUEST);
                    b.goto(other);
                });
                end(context, [request, int(result), 1.into()], other);
            });
        });
}

pub fn generate_starts(ops: &Operations) {
    let (b, table, opcodes) = (ops.b, &ops.pending.table, opcodes(ops));
    if !is_present(ops) {
        return;
    }
    let names = ["io_uring_submit_req", "io_uring_submit_sqe"];
    let name = names[usize::from(b.kernel.tracepoint_type(names[0]).is_none())];
    ops.generator.hook(tracepoint(name), |context| {
        b.block(|other| {
            let request =
                Request::identify(ops, &opcodes, b.tracepoint_argument(context, 0), other);
            let (handle, is_silent) = (request.handle(), request.flag(SKIP_SUCCESS));
            let earlier = table.find(handle);
            b.rarely(earlier.nonzero(), || {
                b.when(table.load(earlier, Counted).nonzero(), || {
                    ops.forget(handle)
                });
                table.remove_unreported(handle);
            });
            ops.unless_followed(request.task(), other);
            b.tally(&FELL_SHORT);
            b.apart(|ignored| {
                ops.unless_of_interest(request.task(), ignored);
                request.save_names();
            });
            b.rarely(is_silent.nonzero(), || {
                request.complete(context, |request, fact, half| match fact {
                    Error => Some(UNKNOWN),
                    _ => request.fact_at_start(fact, half),
                });
                request.forget_names();
            });
            b.rarely(request.flag(BUFFER_SELECT).nonzero(), || {
                let key = ["ctx", "cqe.user_data"].map(|it| b.field(request.at, it));
                b.with_key(handle, |value| {
                    with_repeating(b, key, |table, key| b.update(table, key, value))
                });
            });
            // What is saved of a splice is its write, whose descriptor the kernel overwrites.
            let half = b.truth(request.is(&[Form::Splice]));
            let facts = |fact| match fact {
                Counted => Some(is_silent),
                _ => request.fact_at_start(fact, half),
            };
            let op = Operation {
                task: Some(request.task()),
                ..Operation::new(&facts)
            };
            ops.begin(handle, op);
        });
    });
}
