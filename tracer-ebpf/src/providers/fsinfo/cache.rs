//! The data in the page cache that has been fetched, and not read since. The first read of it is a
//! miss, unless a write has replaced it. What leaves the cache or the trace still unread was fetched in vain.
//!
//! A *chunk* covers 32 pages of a file, with a word for each page and a bit for each 64th of one.
//! A bit is cleared by the read that reaches its last byte, so reads of any size add up.

use tracer_common::loss::{Loss, LossKind};
use tracer_common::manifest::Trigger;

use super::facts::OpFact::{self, *};
use super::facts::{Operation, Route};
use super::notes::{Note, Notes};
use super::{Operations, Probe};
use crate::build::{Builder, Cell, Label, Test};
use crate::cgroups;
use crate::ir::{AtomicOp, MapKind, Operand, Width};
use crate::lower::tracepoint;
use crate::providers::io::{self, pages_of};
use crate::read::access::Pointer;
use crate::read::file::Tag;
use crate::read::inode::BLOCK_DEVICE_MAGIC;
use crate::subject::Trait;

const TABLE: &str = "unread_pages";
const CHUNKS: u32 = 1 << 19;
const CHUNK_SHIFT: u32 = 5;
const PAGES: u32 = 1 << CHUNK_SHIFT;
/// After a chunk's pages: how many have bits, or [`DYING`]; and the process that last fetched any.
const LIVE: u32 = 8 * PAGES;
const FETCHER: u32 = LIVE + 8;
const FETCHER_FACTS: [OpFact; 8] = OpFact::OF_THREAD;
const SIZE: u32 = FETCHER + 8 * FETCHER_FACTS.len() as u32;
/// A chunk that one CPU is about to remove must get no new bits from another.
const DYING: i64 = i64::MIN;
const ATTEMPTS: u32 = 64;
const MOST_TURNS: u32 = 1 << 23;
/// ext4's, XFS's and that of block devices. Their bios show just what they fetch. For any other
/// file system, a page counts as fetched when it enters the cache, even if it is a hole.
const FETCHING_BY_BIO: [u32; 3] = [0xef53, 0x5846_5342, BLOCK_DEVICE_MAGIC];
/// sysfs, the two versions of cgroups, resctrl and configfs have a cache's methods, and no cache.
const WITH_UNUSED_METHODS: [u32; 5] =
    [0x6265_6572, 0x27_e0eb, 0x6367_7270, 0x765_5821, 0x6265_6570];
/// By inode, the path that a read of it last missed through: its mount, dentry and that's inode.
const PATHS: &str = "read_paths";
const MOST_PATHS: u32 = 1 << 16;
const PATH_FACTS: [OpFact; 3] = [Mount, Dentry, Inode];
const NO_ROOM: Loss = Loss::new(
    LossKind::Probes,
    "page[s] fetched into the cache",
    "will count as [a hit|hits]: tracer had no room to note [it|them]",
);

fn with_key<T>(
    b: &Builder,
    inode: Cell,
    chunk: Cell,
    body: impl FnOnce(Operand, Operand) -> T,
) -> T {
    b.stack_scope(|| {
        let key = b.stack(16);
        b.store_word(key, 0, b.get(inode));
        b.store_word(key, 8, b.get(chunk));
        body(b.map(TABLE, MapKind::Hash, 16, SIZE, CHUNKS), key)
    })
}

fn part_shift(b: &Builder) -> u32 {
    b.page_shift() - 6
}

/// The address of the inode whose cache a file is read through, or 0 if it has none.
pub fn inode_of(b: &Builder, file: Pointer) -> Operand {
    b.stable_routine("cache_inode", [b.address(file)], |[file]| {
        let inode = b.pointer(b.data_inode(b.file_ref(file, Tag::Open)), "inode");
        let methods = ["read_folio", "write_begin"]
            .map(|it| b.field(inode, &format!("i_mapping->a_ops->{it}")));
        b.return_if(b.or(methods[0], methods[1]).zero(), 0);
        b.select(is_on(b, inode, &WITH_UNUSED_METHODS), 0, b.address(inode))
    })
}

/// A range of a file, in cells so that loops need no stack for it. A *part* is a 64th of a page.
#[derive(Clone, Copy)]
struct Range {
    inode: Cell,
    start: Cell,
    end: Cell,
}

impl Range {
    fn new(b: &Builder, inode: Operand, start: Operand, end: Operand) -> Self {
        let [inode, start, end] = [inode, start, end].map(|it| b.cell(it));
        Self { inode, start, end }
    }

    /// The first and the last.
    fn parts(self, b: &Builder) -> [Operand; 2] {
        [b.get(self.start), b.sub(b.get(self.end), 1)].map(|at| b.lshr(at, part_shift(b)))
    }

    /// The bits of a page for the parts that the range touches.
    fn bits(self, b: &Builder, page: Operand) -> Operand {
        let [first, last] = self.parts(b);
        b.xor(
            parts_before(b, page, first),
            parts_before(b, page, b.add(last, 1)),
        )
    }

    /// Runs `body` with the number of each chunk, the first and the last of the range's pages in
    /// it, and a label that goes on to the next.
    fn each_chunk(self, b: &Builder, body: impl FnOnce(Cell, [Cell; 2], Label)) {
        let pages = || self.parts(b).map(|part| b.lshr(part, 6));
        let [low, high] = pages().map(|page| b.lshr(page, CHUNK_SHIFT));
        b.repeat(b.bound(b.add(b.sub(high, low), 1), MOST_TURNS), |turn| {
            let [first, last] = pages();
            let chunk = b.add(b.lshr(first, CHUNK_SHIFT), turn.index);
            let (start, end) = (
                b.shl(chunk, CHUNK_SHIFT),
                b.or(b.shl(chunk, CHUNK_SHIFT), PAGES - 1),
            );
            let own = [
                b.select(first.above(start), first, start),
                b.select(last.below(end), last, end),
            ];
            body(b.cell(chunk), own.map(|it| b.cell(it)), turn.next);
        });
    }
}

/// Runs `body` with each of these pages of one chunk, and a pointer to its word.
fn each_page(
    b: &Builder,
    entry: Operand,
    [first, last]: [Cell; 2],
    body: impl FnOnce(Operand, Operand),
) {
    b.repeat(b.add(b.sub(b.get(last), b.get(first)), 1), |turn| {
        let page = b.add(b.get(first), turn.index);
        body(page, b.add(entry, b.shl(b.and(page, PAGES - 1), 3)));
    });
}

/// The bits of a page for the parts of the file before part `end`.
fn parts_before(b: &Builder, page: Operand, end: Operand) -> Operand {
    let count = b.sub(end, b.shl(page, 6));
    let some = b.select(count.greater(63), -1, b.sub(b.shl(1, count), 1));
    b.select(count.greater(0), some, 0)
}

fn with_path<T>(b: &Builder, inode: Operand, body: impl FnOnce(Operand, Operand) -> T) -> T {
    let table = b.map(
        PATHS,
        MapKind::Hash,
        8,
        8 * PATH_FACTS.len() as u32,
        MOST_PATHS,
    );
    b.with_key(inode, |key| body(table, key))
}

impl Operations<'_> {
    /// Notes that a read or a write has used `span` bytes of a file's cache. Yields how many of
    /// them a read has missed.
    pub fn use_cache(&self, op: Operation, inode: Operand, span: Operand) -> Operand {
        let b = self.b;
        let unread = b.cell(take(b, inode, self.fact(op, Offset), span, 0.into()));
        b.when(b.get(unread).nonzero(), || {
            // With io_uring or libaio, one kind of call can read ahead and later write.
            b.block(|none| Notes::find(b, b.current_task(), none).set(b, Note::AddedFile, 0));
            if self.hooks.any(&[Probe::Unused]) {
                let path = b.scratch(8 * PATH_FACTS.len() as u32);
                for (fact, at) in PATH_FACTS.into_iter().zip((0..).step_by(8)) {
                    b.store_word(path, at, self.fact(op, fact));
                }
                with_path(b, inode, |table, key| b.update(table, key, path));
            }
        });
        b.select(self.fact(op, Kind).is(Probe::Read), b.get(unread), 0)
    }
}

/// The reference to a file by the path that it was last read through, if that is still there.
fn named(b: &Builder, inode: Operand) -> Operand {
    let (file, saved) = (
        b.var(inode),
        with_path(b, inode, |table, key| b.lookup(table, key)),
    );
    b.block(|unknown| {
        b.goto_if(saved.zero(), unknown);
        let path = b.pointer(b.scalar(saved), "path");
        b.goto_if(b.load_word(saved, 16).zero(), unknown);
        b.goto_if(
            b.field(path, "dentry->d_inode")
                .differs(b.load_word(saved, 16)),
            unknown,
        );
        b.goto_if(
            b.field(path, "dentry->d_sb")
                .differs(b.field(path, "mnt->mnt_sb")),
            unknown,
        );
        b.assign(file, b.file_ref(b.address(path), Tag::Path));
    });
    b.read(file)
}

/// Marks a range of a file as read, and yields how many of its bytes were not. Unless `fetcher` is
/// 0, it is a place in scratch memory for [`FETCHER_FACTS`].
fn take(b: &Builder, inode: Operand, offset: Operand, bytes: Operand, fetcher: Operand) -> Operand {
    b.routine(
        "take_unread",
        [inode, offset, bytes, fetcher],
        |[inode, offset, bytes, fetcher]| {
            b.return_if(b.or(offset, b.sub(bytes, 1)).less(0), 0);
            let (shift, missed, fetcher) = (part_shift(b), b.cell(0), b.cell(fetcher));
            let range = Range::new(b, inode, offset, b.add(offset, bytes));
            let is_at_end = !b
                .get(range.end)
                .less(b.field(b.pointer(inode, "inode"), "i_size"));
            let finished = b.cell(b.select(
                is_at_end,
                b.add(range.parts(b)[1], 1),
                b.lshr(b.get(range.end), shift),
            ));
            range.each_chunk(b, |chunk, pages, next| {
                let entry = with_key(b, range.inode, chunk, |table, key| b.lookup(table, key));
                b.goto_if(entry.zero(), next);
                b.when(b.get(fetcher).nonzero(), || {
                    b.copy(
                        b.scratch_at(b.get(fetcher), SIZE - FETCHER),
                        b.add(entry, FETCHER),
                        SIZE - FETCHER,
                    )
                });
                each_page(b, entry, pages, |page, word| {
                    b.when(b.load_word(word, 0).nonzero(), || {
                        let touched = range.bits(b, page);
                        let kept =
                            b.xor(b.and(touched, parts_before(b, page, b.get(finished))), -1);
                        let old = b.atomic(AtomicOp::And, word, 0, Width::W64, kept);
                        let is_emptied =
                            b.and(b.truth(b.and(old, kept).zero()), b.truth(old.nonzero()));
                        b.when(is_emptied.nonzero(), || b.atomic_add(entry, LIVE, -1));
                        let unread = b.and(old, touched);
                        b.set(
                            missed,
                            b.add(b.get(missed), b.shl(b.count_ones(unread), shift)),
                        );
                        // The range may start late in its first part, and end early in its last.
                        for edge in 0..2 {
                            let part = range.parts(b)[edge];
                            b.when(b.lshr(part, 6).is(page), || {
                                let outside =
                                    [b.get(range.start), b.sub(0, b.get(range.end))][edge];
                                let is_unread = b.and(b.lshr(unread, b.and(part, 63)), 1);
                                let excess = b.mul(is_unread, b.and(outside, (1u32 << shift) - 1));
                                b.set(missed, b.sub(b.get(missed), excess));
                            });
                        }
                    });
                });
                b.goto_if(
                    b.compare_exchange(entry, LIVE, 0.into(), DYING.into())
                        .nonzero(),
                    next,
                );
                with_key(b, range.inode, chunk, |table, key| b.delete(table, key));
            });
            b.get(missed)
        },
    )
}

/// Notes that the current thread has a range of a file fetched.
fn note_fetched(ops: &Operations, inode: Operand, offset: Operand, bytes: Operand) {
    let b = ops.b;
    b.routine(
        "note_fetched",
        [inode, offset, bytes],
        |[inode, offset, bytes]| {
            let size = b.field(b.pointer(inode, "inode"), "i_size");
            let end = b.add(offset, bytes);
            let end = b.select(end.less(size), end, size);
            b.return_if(!offset.less(end), 0);
            let range = Range::new(b, inode, offset, end);
            let fetcher = b.scratch(SIZE - FETCHER);
            for (fact, at) in FETCHER_FACTS.into_iter().zip((0..).step_by(8)) {
                b.store_word(fetcher, at, ops.fact(Operation::new(&|_| None), fact));
            }
            if Trait::Cgroup.is_needed(ops.generator) && ops.hooks.any(&[Probe::Unused]) {
                cgroups::keep(b, cgroups::key_of(b, b.current_task()));
            }
            range.each_chunk(b, |chunk, pages, _| {
                let left = b.cell(b.add(b.sub(b.get(pages[1]), b.get(pages[0])), 1));
                b.tally_many(&NO_ROOM, b.get(left));
                b.repeat(ATTEMPTS, |attempt| {
                    let entry = with_key(b, range.inode, chunk, |table, key| {
                        b.lookup_or_insert(table, key, SIZE, || b.goto(attempt.next))
                    });
                    // Counting every page at first keeps the chunk from being removed meanwhile.
                    let live = b.atomic(AtomicOp::Add, entry, LIVE, Width::W64, b.get(left));
                    b.goto_if(live.less(0), attempt.next);
                    b.copy(b.add(entry, FETCHER), fetcher, SIZE - FETCHER);
                    each_page(b, entry, pages, |page, word| {
                        let old = b.atomic(AtomicOp::Or, word, 0, Width::W64, range.bits(b, page));
                        b.when(old.nonzero(), || b.atomic_add(entry, LIVE, -1));
                    });
                    b.set(left, 0);
                    b.goto(attempt.stop);
                });
                b.rarely(b.get(left).nonzero(), || b.lose_many(&NO_ROOM, b.get(left)));
            });
            0.into()
        },
    );
}

fn is_on(b: &Builder, inode: Pointer, file_systems: &[u32]) -> Test {
    b.is_among(b.field(inode, "i_sb->s_magic"), file_systems)
        .nonzero()
}

/// A folio's file, and the offset and the size of its data.
fn range_of(b: &Builder, folio: Pointer) -> (Pointer, [Operand; 2]) {
    (
        b.follow(folio, "mapping->host"),
        pages_of(b, folio).map(|it| b.shl(it, b.page_shift())),
    )
}

fn fire_unused(ops: &Operations, context: Operand, [inode, offset, bytes, fetcher]: [Operand; 4]) {
    let b = ops.b;
    let facts = |fact| match fact {
        Kind => Some(Probe::Unused.into()),
        Way => Some(Route::ReadAhead.into()),
        File => Some(named(b, inode)),
        Data => Some(inode),
        Offset => Some(offset),
        Bytes => Some(bytes),
        Stored => Some(1.into()),
        _ => {
            let position = FETCHER_FACTS.iter().position(|&it| it == fact)?;
            Some(b.load_word(fetcher, 8 * position as u32))
        }
    };
    ops.fire(&[Probe::Unused], context, Operation::new(&facts));
}

pub fn generate(ops: &Operations) {
    let (b, generator) = (ops.b, ops.generator);
    if !ops.follows_cache {
        return;
    }
    let folio_in = |context| b.pointer(b.tracepoint_argument(context, 0), "folio");
    let current_call = || {
        let registers = b.scalar(b.user_registers(b.current_task()));
        b.syscall_number(b.pointer(registers, "pt_regs"))
    };
    generator.hook(tracepoint("mm_filemap_delete_from_page_cache"), |context| {
        let (inode, [offset, size]) = range_of(b, folio_in(context));
        let fetcher = b.scratch(SIZE - FETCHER);
        let unread = take(b, b.address(inode), offset, size, fetcher);
        b.when(unread.nonzero(), || {
            fire_unused(ops, context, [b.address(inode), offset, unread, fetcher])
        });
        // This is a file's last folio, unless they go in a batch. Then its path is left behind.
        if ops.hooks.any(&[Probe::Unused]) {
            let pages = b.field(inode, "i_mapping->nrpages");
            b.when(!pages.above(b.lshr(size, b.page_shift())), || {
                with_path(b, b.address(inode), |table, key| b.delete(table, key))
            });
        }
    });
    generator.hook(tracepoint("mm_filemap_add_to_page_cache"), |context| {
        let (inode, [offset, size]) = range_of(b, folio_in(context));
        b.block(|other| {
            b.goto_if(is_on(b, inode, &FETCHING_BY_BIO), other);
            b.goto_if(b.field(inode, "i_mapping->a_ops->read_folio").zero(), other);
            b.goto_if(io::holds_metadata(b, inode).nonzero(), other);
            note_fetched(ops, b.address(inode), offset, size);
            let (notes, call) = (Notes::make(b, other), current_call());
            b.when(notes.get(b, Note::AddedBy).differs(call), || {
                notes.set(b, Note::AddedFile, 0);
                notes.set(b, Note::AddedBy, call);
            });
            let gap = b.or(
                b.xor(notes.get(b, Note::AddedFile), b.address(inode)),
                b.xor(notes.get(b, Note::AddedEnd), offset),
            );
            b.when(gap.nonzero(), || notes.set(b, Note::AddedStart, offset));
            notes.set(b, Note::AddedFile, b.address(inode));
            notes.set(b, Note::AddedEnd, b.add(offset, size));
        });
    });
    // A write adds folios too, one or several, and then dirties them. btrfs can drop them again
    // before it ends.
    generator.hook(tracepoint("writeback_dirty_folio"), |context| {
        b.block(|other| {
            let notes = Notes::find(b, b.current_task(), other);
            let (inode, [offset, size]) = range_of(b, folio_in(context));
            let note = |note| notes.get(b, note);
            b.goto_if(note(Note::AddedFile).differs(b.address(inode)), other);
            b.goto_if(offset.below(note(Note::AddedStart)), other);
            b.goto_if(!offset.below(note(Note::AddedEnd)), other);
            b.goto_if(note(Note::FaultAddress).nonzero(), other);
            b.goto_if(note(Note::AddedBy).differs(current_call()), other);
            take(b, b.address(inode), offset, size, 0.into());
        });
    });
    generator.hook(tracepoint("block_bio_queue"), |context| {
        io::each_fetched_range(
            b,
            b.tracepoint_pointer(context, 0, "bio"),
            |inode, [offset, size], other| {
                b.goto_if(!is_on(b, inode, &FETCHING_BY_BIO), other);
                note_fetched(ops, b.address(inode), offset, size);
            },
        );
    });
    if ops.hooks.any(&[Probe::Unused]) {
        generator.ungated_hook(Trigger::Stopped, |context| {
            let table = b.map(TABLE, MapKind::Hash, 16, SIZE, CHUNKS);
            b.each_element(table, |key, entry| {
                let parts = b.cell(0);
                each_page(b, entry, [0, PAGES - 1].map(|it| b.cell(it)), |_, word| {
                    b.set(
                        parts,
                        b.add(b.get(parts), b.count_ones(b.load_word(word, 0))),
                    );
                });
                let (inode, offset) = (
                    b.load_word(key, 0),
                    b.shl(b.load_word(key, 8), CHUNK_SHIFT + b.page_shift()),
                );
                let bytes = b.shl(b.get(parts), part_shift(b));
                b.when(bytes.nonzero(), || {
                    fire_unused(ops, context, [inode, offset, bytes, b.add(entry, FETCHER)])
                });
            });
        });
    }
}
