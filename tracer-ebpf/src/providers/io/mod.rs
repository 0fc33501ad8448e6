//! Block and NFS I/O. One block I/O is one bio as it was submitted: `start` and `done` fire once
//! each for it, with the same size and sector, however it is split or merged on its way.
//!
//! The D library asks for an I/O's [`facts`] by name. Only those asked for are worked out, and only
//! those asked for after the start are kept in the table of I/O in flight.

mod bio;
pub mod bypass;
mod cached;
mod completion;
mod dirty;
mod facts;
mod file;
mod nfs;
mod origin;
mod requester;
mod shares;
mod stacking;
mod stuck;
mod throttle;
mod unfinished;
mod wait;

use std::cell::Cell;

use tracer_common::glob;
use tracer_common::probe::{ProbeName, UNFINISHED};
use tracer_lang::env::ArgumentType;

use super::{Descriptor, Found, Hooks, Listed, Named, Provider, Trial, pattern, translated};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::{Cause, tracepoint};
pub(super) use bio::operation;
pub(super) use completion::BIOS_PER_REQUEST;
pub(super) use dirty::holds_metadata;
use facts::{Facts, Flight, IoFact};
pub(super) use file::{asynchronous_request, each_fetched_range, pages_of, word as file_of};
pub(super) use origin::{Attribute, attribute_of};
use stacking::Stacking;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Start,
    Done,
    WaitStart,
    WaitDone,
    Share,
    Unfinished,
    CacheFill,
    LeftDirty,
    DroppedDirty,
    NfsStart,
    NfsDone,
}

const BLOCK: [(&str, Probe); 9] = [
    ("start", Probe::Start),
    ("done", Probe::Done),
    ("wait-start", Probe::WaitStart),
    ("wait-done", Probe::WaitDone),
    (pattern::SHARE, Probe::Share),
    (UNFINISHED, Probe::Unfinished),
    (pattern::CACHE_FILL, Probe::CacheFill),
    (pattern::LEFT_DIRTY, Probe::LeftDirty),
    (pattern::DROPPED_DIRTY, Probe::DroppedDirty),
];
const NFS: [(&str, Probe); 2] = [("start", Probe::NfsStart), ("done", Probe::NfsDone)];

#[derive(Default)]
pub struct Io;

impl Provider for Io {
    const DESCRIPTOR: Descriptor = Descriptor {
        library: Some(library!("io.d")),
        facts: IoFact::NAMES,
        ..Descriptor::new("io", Trial::Enable("io:::done"))
    };
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Vec::from(BLOCK.map(|(name, it)| Self::DESCRIPTOR.list(["vmlinux", "", name], it)))
    }

    fn discover(&mut self, kernel: &mut Kernel, description: &ProbeName) -> Found<Probe> {
        let is_named = |(name, _): &(&str, Probe)| glob::matches(&description.name, name);
        if !Self::DESCRIPTOR.matches(description) || !BLOCK.iter().any(is_named) {
            return Ok(Vec::new());
        }
        kernel.load_module("btrfs");
        kernel.load_module("nfs");
        let probes = NFS.map(|(name, it)| Self::DESCRIPTOR.list(["nfs", "", name], it));
        let probes = probes.into_iter().filter(|it| it.matches(description));
        match nfs::is_present(kernel) {
            true => Ok(probes.collect()),
            false if description.module == "nfs" => {
                Err("the kernel's NFS client is not loaded".into())
            }
            false => Ok(Vec::new()),
        }
    }

    fn arguments(&self, _: &Kernel, _: &Probe) -> Vec<ArgumentType> {
        vec![
            translated(0, "struct bio *", "bufinfo_t *"),
            translated(1, "struct block_device *", "devinfo_t *"),
            translated(2, "struct __file *", "fileinfo_t *"),
        ]
    }

    fn cause(probe: &Probe) -> Cause {
        match probe {
            Probe::Unfinished => Cause::Report,
            _ => Cause::Other,
        }
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let (b, generator, flight) = (
            hooks.b,
            hooks.generator,
            Flight::new(hooks.b, "io", "I/O[s]"),
        );
        let done = hooks.any(&[Probe::Done, Probe::Share]);
        let waits = hooks.any(&[Probe::WaitStart, Probe::WaitDone]);
        let follows_both = waits || hooks.any(&[Probe::Share, Probe::Unfinished]);
        let follows_bios = done || follows_both;
        let follows_nfs =
            hooks.any(&[Probe::NfsDone]) || (follows_both && nfs::is_present(b.kernel));
        let shows_dirty = hooks.any(&[Probe::LeftDirty, Probe::DroppedDirty]);
        let sees_bios = follows_bios || shows_dirty || hooks.any(&[Probe::Start]);
        // Under a filter, what a stacked device passes down needs the processes of the I/O above.
        let follows_stacked = follows_bios || (sees_bios && generator.settings.selects_threads());

        // What happens after the start is built first: it decides what the start must save.
        if follows_stacked {
            completion::generate(hooks, &flight, follows_bios);
        }
        if follows_bios {
            unfinished::generate(hooks, &flight, follows_nfs);
        }
        if follows_nfs {
            nfs::generate_ends(hooks, &flight);
        }
        if waits {
            wait::generate(hooks, &flight);
        }
        let follow = |io: Facts| {
            flight.start(b, io);
            if waits {
                wait::note_submission(b, &flight, io);
            }
        };
        let (followed, stacked) = (follows_stacked.then_some(&flight), Cell::new(false));
        let start_bio = |context: Operand, bio| {
            let stacking = Stacking::new(b, bio, followed);
            let io = |fact| bio::fact(generator, bio, &stacking, fact);
            hooks.fire_io(Probe::Start, context, None, &io);
            if follows_bios {
                follow(&io);
            } else if follows_stacked {
                b.rarely(stacking::is_stacked(b, bio), || follow(&io));
            }
            throttle::count_unknowns(generator, &io, &|| requester::of(b, bio), follows_bios);
            if !done {
                dirty::note_written(hooks, || file::origin(b, bio));
            }
            stacked.set(stacking.finish() || stacked.get());
        };
        if sees_bios {
            let gate = throttle::gate(b);
            generator.ungated_hook(tracepoint("block_bio_queue"), |context| {
                let bio = b.tracepoint_pointer(context, 0, "bio");
                if gate.is_some() {
                    throttle::release(b, bio, followed);
                }
                generator.while_tracing(|| {
                    start_bio(context, bio);
                    b.ret(0);
                });
                // A bio that is used again after the stop would pass for one in flight.
                if done {
                    flight.remove_unreported(b.address(bio));
                }
            });
            if let Some(gate) = gate {
                generator.hook(gate, |context| {
                    let bio = b.tracepoint_pointer(context, 0, "bio");
                    throttle::admit(b, bio);
                    start_bio(context, bio);
                });
            }
            bypass::count_as_lost(generator);
        }
        if hooks.any(&[Probe::NfsStart])
            || follows_nfs
            || (shows_dirty && nfs::is_present(b.kernel))
        {
            nfs::generate_starts(generator, |context, io| {
                hooks.fire_io(Probe::NfsStart, context, None, io);
                if follows_nfs {
                    follow(io);
                }
                if !hooks.any(&[Probe::NfsDone, Probe::Share]) {
                    dirty::note_written(hooks, || shares::origin_of(io));
                }
            });
        }
        flight.finish();
        if waits {
            wait::finish(b, &flight);
        }
        if stacked.get() {
            stacking::generate(generator, followed);
        }
        cached::generate_fills(hooks);
        dirty::generate(hooks);
    }
}
