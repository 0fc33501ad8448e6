//! Seeing a bio end.
//!
//! A request's completion does not say which bios it ends: a request can hold many, or one piece
//! of one. So each bio's bytes are counted down, and `done` fires when none are left.
//!
//! Entries are still removed after tracing stops, and then the I/O was [`unfinished`] at the stop.

use tracer_common::loss::{Loss, LossKind};

use super::bio::flag;
use super::facts::{Flight, IoFact};
use super::{Probe, shares, unfinished};
use crate::build::{Builder, Cell, Label};
use crate::ir::{AtomicOp, MapKind, Operand, Width};
use crate::lower::tracepoint;
use crate::providers::Hooks;
use crate::providers::in_flight::{ERROR, REMAINING};
use crate::read::access::Pointer;

const NO_ISSUE_TIME: Loss = Loss::new(
    LossKind::Probes,
    "request[s] to a driver",
    "[has its|have their] time in the queue counted as time in the device: there was no room to note when [it|each] was issued",
);

/// How many times a piece of a bio may itself have been split.
const SPLIT_DEPTH: u32 = 3;
pub const BIOS_PER_REQUEST: u32 = 1 << 16;
/// `RQF_FLUSH_SEQ`, on kernels where it is a macro.
const FLUSH_SEQUENCE_BIT: i64 = 4;
/// When each request was last handed to its driver. Requests come from fixed pools, so entries
/// are reused and never removed.
const ISSUE_TIMES: &str = "issue_times";
const REQUESTS: u32 = 1 << 18;

/// The error number of each `blk_status_t`. The last is also that of any later one.
fn error_numbers(b: &Builder) -> Vec<u32> {
    const EIO: u32 = 5;
    let start = [0, 95, 110, 28, 67, 121, 52, 61, 84, 12, EIO, 78, 11, 16];
    // Zone write plugging did away with a status, and the later ones moved up.
    let rest = match b.kernel.btf.enumerator("BIO_ZONE_WRITE_PLUGGING") {
        Some(_) => [109, 75, 19, 62, EIO, 22, EIO],
        None => [EIO, 109, 75, 19, 62, 22, EIO],
    };
    [&start[..], &rest].concat()
}

/// Unless `follows_all`, the table has only bios for stacked devices, which take no requests.
pub fn generate(hooks: &Hooks<Probe>, flight: &Flight, follows_all: bool) {
    let (b, generator) = (hooks.b, hooks.generator);
    let issue_times = || b.map(ISSUE_TIMES, MapKind::Hash, 8, 8, REQUESTS);
    let note_status = |entry, status: Operand| {
        b.rarely(status.nonzero(), || {
            b.store_word(entry, ERROR, b.table_entry(&error_numbers(b), status))
        });
    };
    let finish = |context, bio: Operand, entry: Operand, request: Option<Operand>, ended: Label| {
        let io = |fact| match (fact, request) {
            (IoFact::Done, _) => Some(1.into()),
            (IoFact::IssueTime, Some(request)) => {
                let time = b.with_key(request, |key| b.lookup(issue_times(), key));
                Some(b.choose(time.nonzero(), || b.load_word(time, 0), 0))
            }
            _ => flight.saved(b, entry, fact),
        };
        flight.end(bio, entry, ended, || {
            b.either(
                generator.has_stopped(),
                || unfinished::fire(hooks, flight, context, entry),
                || shares::fire_done(hooks, Probe::Done, context, &io),
            );
        });
    };

    let on_request = |context| {
        let request = b.tracepoint_pointer(context, 0, "request");
        let status = b.cell(b.and(b.tracepoint_argument(context, 1), 0xff));
        let left = b.cell(b.low_u32(b.tracepoint_argument(context, 2)));
        // A write that needs a flush completes twice: its data, and then, empty, the whole.
        let bit = b.kernel.btf.enumerator("__RQF_FLUSH_SEQ");
        let bit = bit.unwrap_or(FLUSH_SEQUENCE_BIT);
        let flushing = b.cell(b.and(b.field(request, "rq_flags"), 1i64 << bit));
        let (next, whole) = (b.cell(b.field(request, "bio")), b.cell(0));
        let request = b.cell(b.address(request));
        b.repeat(BIOS_PER_REQUEST, |turn| {
            let piece = b.pointer(b.get(next), "bio");
            b.goto_if(b.is_null(piece), turn.stop);
            let (size, available) = (b.field(piece, "bi_iter.bi_size"), b.get(left));
            let bytes = b.cell(available);
            b.set(next, 0);
            b.when(size.below(available), || {
                b.set(bytes, size);
                b.set(next, b.field(piece, "bi_next"));
                b.set(left, b.sub(available, size));
            });
            let bytes = b.get(bytes);

            let entry = entry_of_piece(b, flight, piece, whole, turn.next);
            note_status(entry, b.get(status));
            unfinished::note_progress(hooks, flight, entry, bytes);
            // If these are its last bytes, no other CPU can be counting it down.
            b.either(
                b.load_word(entry, REMAINING).is(bytes),
                || b.store_word(entry, REMAINING, 0),
                || {
                    let before =
                        b.atomic(AtomicOp::Add, entry, REMAINING, Width::W64, b.sub(0, bytes));
                    b.goto_if(before.greater(bytes), turn.next);
                },
            );
            b.goto_if(b.get(flushing).nonzero(), turn.next);
            let (bio, request) = (b.get(whole), b.get(request));
            finish(context, bio, entry, Some(request), turn.next);
        });
    };
    if follows_all {
        generator.ungated_hook(tracepoint("block_rq_complete"), on_request);
    }

    // Drivers that take bios and not requests, such as device mapper, report each whole.
    generator.ungated_hook(tracepoint("block_bio_complete"), |context| {
        let bio = b.tracepoint_pointer(context, 1, "bio");
        b.block(|skip| {
            let entry = flight.find(b.address(bio));
            b.goto_if(entry.zero(), skip);
            // Multipath NVMe reports a request's first bio early, before it has a status.
            if follows_all {
                b.when(flag(b, bio, "DRV").nonzero(), || {
                    let takes_bios = b.field(bio, "bi_bdev->bd_disk->fops->submit_bio");
                    b.goto_if(b.or(takes_bios, b.field(bio, "bi_status")).zero(), skip);
                });
            }
            note_status(entry, b.field(bio, "bi_status"));
            finish(context, b.address(bio), entry, None, skip);
        });
    });

    if b.has_map(ISSUE_TIMES) {
        generator.hook(tracepoint("block_rq_issue"), |context| {
            b.tally(&NO_ISSUE_TIME);
            b.with_key(b.tracepoint_argument(context, 0), |key| {
                let time = b.lookup_or_insert(issue_times(), key, 8, || {
                    b.lose(&NO_ISSUE_TIME);
                    b.ret(0);
                });
                b.store_word(time, 0, b.now());
            });
        });
    }
}

/// The entry of the bio that `piece` is or was split from, whose address goes in `whole`.
fn entry_of_piece(
    b: &Builder,
    flight: &Flight,
    piece: Pointer,
    whole: Cell,
    none: Label,
) -> Operand {
    let entry = b.var(0);
    b.set(whole, b.address(piece));
    b.block(|found| {
        for _ in 0..=SPLIT_DEPTH {
            b.assign(entry, flight.find(b.get(whole)));
            b.goto_if(b.read(entry).nonzero(), found);
            // A piece is chained to the rest of its bio, and shares its device and its pages.
            let child = b.pointer(b.get(whole), "bio");
            let parent = b.pointer(b.field(child, "bi_private"), "bio");
            let differs = |member| b.field(parent, member).differs(b.field(child, member));
            b.goto_if(differs("bi_io_vec"), none);
            // Multipath NVMe gives each piece the device of its own path.
            b.when(differs("bi_bdev"), || {
                b.goto_if(flag(b, child, "DRV").zero(), none)
            });
            b.set(whole, b.address(parent));
        }
        b.goto(none);
    });
    b.read(entry)
}
