//! How long an operation waited for a disk.
//!
//! A thread that has operated on a file has two clocks: one runs while it sleeps for I/O, and one
//! while it sleeps uninterruptibly for any reason. A sync goes by the second, because the kernel
//! does not count a wait for the journal as I/O. Nor does it count XFS's waits for its metadata,
//! so the first sleep after the thread has submitted a bio is taken to be for that. An asynchronous
//! request has no thread that waits, so it goes by its bios.

use super::facts::OpFact::*;
use super::facts::{Operation, UNKNOWN};
use super::notes::{Note, Notes};
use super::{Operations, Probe, aio};
use crate::build::{Builder, Label};
use crate::ir::{MapKind, Operand};
use crate::lower::tracepoint;
use crate::providers::io;
use crate::read::access::Pointer;
use crate::read::task::TASK_UNINTERRUPTIBLE;

/// Also a part of `O_SYNC`.
const O_DSYNC: u32 = 0o10000;
/// The handle of each libaio request's operation. The kernel reuses requests, so none is removed.
const HANDLES: &str = "aio_handles";
const REQUESTS: u32 = 1 << 17;

pub fn note_call(b: &Builder, notes: Notes) {
    notes.set(b, Note::HasSubmitted, 0);
    wake(b, notes);
    notes.set(b, Note::CallIoClock, notes.get(b, Note::IoClock));
    notes.set(b, Note::CallBlockedClock, notes.get(b, Note::BlockedClock));
}

pub fn note_fault(b: &Builder, notes: Notes) {
    notes.set(b, Note::HasSubmitted, 0);
    wake(b, notes);
    notes.set(b, Note::FaultIoClock, notes.get(b, Note::IoClock));
}

/// Nonzero for a write to a file that was opened with these flags, if it waits until it is durable.
pub fn is_durable(b: &Builder, kind: Operand, flags: Operand) -> Operand {
    b.select(kind.is(Probe::Write), b.and(flags, O_DSYNC), 0)
}

/// `syncs` is nonzero for a call that makes data durable.
pub fn of_call(b: &Builder, notes: Notes, syncs: Operand) -> Operand {
    let is_sync = syncs.nonzero();
    let blocked = b.sub(
        notes.get(b, Note::BlockedClock),
        notes.get(b, Note::CallBlockedClock),
    );
    let for_io = b.sub(notes.get(b, Note::IoClock), notes.get(b, Note::CallIoClock));
    let counts = b.or(b.truth(is_sync), notes.get(b, Note::SleepIsForIo));
    b.add(
        b.select(is_sync, blocked, for_io),
        b.mul(counts, asleep(b, notes)),
    )
}

pub fn of_fault(b: &Builder, notes: Notes) -> Operand {
    let past = b.sub(
        notes.get(b, Note::IoClock),
        notes.get(b, Note::FaultIoClock),
    );
    b.add(
        past,
        b.mul(notes.get(b, Note::SleepIsForIo), asleep(b, notes)),
    )
}

/// The length so far of a sleep that is going on, or whose end the kernel did not report.
fn asleep(b: &Builder, notes: Notes) -> Operand {
    let start = notes.get(b, Note::SleepStart);
    b.choose(start.nonzero(), || b.sub(b.now(), start), 0)
}

fn wake(b: &Builder, notes: Notes) {
    b.when(notes.get(b, Note::SleepStart).nonzero(), || {
        let time = asleep(b, notes);
        let advance = |clock, by| notes.set(b, clock, b.add(notes.get(b, clock), by));
        advance(Note::BlockedClock, time);
        advance(Note::IoClock, b.mul(time, notes.get(b, Note::SleepIsForIo)));
        notes.set(b, Note::SleepStart, 0);
    });
}

impl Operations<'_> {
    /// For an asynchronous operation that has ended. A read through the page cache has no bios of
    /// its own: it waited until its end if it missed, and otherwise not at all.
    pub fn disk_time_of_request(&self, op: Operation) -> Operand {
        let b = self.b;
        let [start, first, last] = [Start, DiskStart, DiskEnd].map(|fact| self.fact(op, fact));
        let time = b.var(UNKNOWN);
        b.when(self.fact(op, Cached).nonzero(), || {
            let has_missed = self.fact(op, Missed).nonzero();
            b.assign(time, b.select(has_missed, b.sub(b.now(), start), 0));
        });
        b.when(last.nonzero(), || {
            // The journal and the flush come after the data.
            let [kind, flags] = [Kind, Flags].map(|fact| self.fact(op, fact));
            let goes_on = b
                .mul(is_durable(b, kind, flags), self.fact(op, Direct))
                .nonzero();
            b.assign(time, b.sub(b.select(goes_on, b.now(), last), first));
        });
        b.read(time)
    }
}

pub fn generate(ops: &Operations) {
    if ops.asks(DiskTime) {
        follow_sleeps(ops);
        follow_bios(ops);
    }
}

fn follow_sleeps(ops: &Operations) {
    let (b, generator) = (ops.b, ops.generator);
    generator.hook(tracepoint("sched_switch"), |context| {
        let [is_preempted, state] = [0, 3].map(|at| b.tracepoint_argument(context, at));
        b.block(|other| {
            b.goto_if(b.and(is_preempted, 1).nonzero(), other);
            b.goto_if(b.and(state, TASK_UNINTERRUPTIBLE).zero(), other);
            let task = b.tracepoint_pointer(context, 1, "task_struct");
            let notes = Notes::find(b, task, other);
            wake(b, notes);
            let is_for_io = b.or(b.field(task, "in_iowait"), notes.get(b, Note::HasSubmitted));
            notes.set(b, Note::SleepIsForIo, is_for_io);
            notes.set(b, Note::HasSubmitted, 0);
            notes.set(b, Note::SleepStart, b.now());
        });
    });
    generator.hook(tracepoint("sched_wakeup"), |context| {
        let task = b.tracepoint_pointer(context, 0, "task_struct");
        b.block(|other| wake(b, Notes::find(b, task, other)));
    });
}

fn follow_bios(ops: &Operations) {
    let (b, generator, table) = (ops.b, ops.generator, &ops.pending.table);
    let handles = || b.map(HANDLES, MapKind::Hash, 8, 8, REQUESTS);
    // io_uring's request starts with its `kiocb`, whose address is therefore the handle.
    let entry_of = |request: Operand, none: Label| {
        let entry = b.var(table.find(request));
        b.when(b.read(entry).zero(), || {
            let handle = b.with_key(request, |key| b.lookup(handles(), key));
            b.goto_if(handle.zero(), none);
            b.assign(entry, table.find(b.load_word(handle, 0)));
        });
        let entry = b.read(entry);
        b.goto_if(entry.zero(), none);
        entry
    };
    let note_end = |bio: Pointer, none: Label| {
        let entry = entry_of(io::asynchronous_request(b, bio, none), none);
        b.goto_if(table.load(entry, DiskStart).zero(), none);
        table.store(entry, DiskEnd, b.now());
    };
    generator.hook(tracepoint("block_bio_queue"), |context| {
        b.block(|none| Notes::find(b, b.current_task(), none).set(b, Note::HasSubmitted, 1));
        b.block(|none| {
            let request =
                io::asynchronous_request(b, b.tracepoint_pointer(context, 0, "bio"), none);
            if let Some(handle) = aio::handle_of_request(b, request) {
                b.when(table.find(handle).nonzero(), || {
                    b.with_key(handle, |value| {
                        b.with_key(request, |key| b.update(handles(), key, value))
                    });
                });
            }
            let entry = entry_of(request, none);
            b.goto_if(table.load(entry, DiskStart).nonzero(), none);
            table.store(entry, DiskStart, b.now());
        });
    });
    generator.hook(tracepoint("block_rq_complete"), |context| {
        let next = b.cell(b.field(b.tracepoint_pointer(context, 0, "request"), "bio"));
        b.repeat(io::BIOS_PER_REQUEST, |turn| {
            let bio = b.pointer(b.get(next), "bio");
            b.goto_if(b.is_null(bio), turn.stop);
            b.set(next, b.field(bio, "bi_next"));
            note_end(bio, turn.next);
        });
    });
    generator.hook(tracepoint("block_bio_complete"), |context| {
        b.block(|none| note_end(b.tracepoint_pointer(context, 1, "bio"), none));
    });
}
