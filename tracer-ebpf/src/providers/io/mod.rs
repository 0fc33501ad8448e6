//! Block and NFS I/O. One block I/O is one bio as it was submitted: `start` and `done` fire once
//! each for it, with the same size and sector, however it is split or merged on its way.
//!
//! The D library asks for an I/O's [`facts`] by name. Only those asked for are worked out, and only
//! those asked for after the start are kept in the table of I/O in flight.

mod bio;
mod completion;
mod facts;
mod file;
mod nfs;
mod origin;
mod stacking;
mod unreported;
mod wait;

use tracer_common::glob;
use tracer_common::probe::ProbeName;
use tracer_lang::env::ArgumentType;

use super::{Descriptor, Found, Hooks, Listed, Named, Provider, Trial, translated};
use crate::kernel::Kernel;
use crate::lower::tracepoint;
pub(super) use bio::operation;
use facts::{Facts, Flight, IoFact};
pub(super) use file::word as file_of;
use stacking::Stacking;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probe {
    Start,
    Done,
    WaitStart,
    WaitDone,
    NfsStart,
    NfsDone,
}

const BLOCK: [(&str, Probe); 4] = [
    ("start", Probe::Start),
    ("done", Probe::Done),
    ("wait-start", Probe::WaitStart),
    ("wait-done", Probe::WaitDone),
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

    fn generate(&self, hooks: &Hooks<Probe>) {
        let (b, generator, flight) = (hooks.b, hooks.generator, Flight::new(hooks.b, "io"));
        let done = hooks.any(&[Probe::Done]);
        let waits = hooks.any(&[Probe::WaitStart, Probe::WaitDone]);

        // What happens after the start is built first: it decides what the start must save.
        let follows_bios = done || waits;
        let follows_nfs = hooks.any(&[Probe::NfsDone]) || (waits && nfs::is_present(b.kernel));
        if follows_bios {
            completion::generate(hooks, &flight);
        }
        if done {
            unreported::generate(generator, &flight, follows_nfs);
        }
        if follows_nfs {
            nfs::generate_ends(hooks, &flight);
        }
        if waits {
            wait::generate(hooks, &flight);
        }
        let begin = |probe, context, io: Facts, followed: bool| {
            hooks.fire_io(probe, context, None, io);
            if followed {
                flight.start(b, io);
                if waits {
                    wait::note_submission(b, &flight, io);
                }
            }
        };
        let mut stacked = false;
        if hooks.any(&[Probe::Start]) || follows_bios {
            generator.ungated_hook(tracepoint("block_bio_queue"), |context| {
                let bio = b.tracepoint_pointer(context, 0, "bio");
                generator.while_tracing(|| {
                    let stacking = Stacking::new(b, bio, follows_bios.then_some(&flight));
                    let io = |fact| bio::fact(generator, bio, &stacking, fact);
                    begin(Probe::Start, context, &io, follows_bios);
                    stacked = stacking.finish();
                    b.ret(0);
                });
                // A bio that is used again after the stop would pass for one in flight.
                if done {
                    flight.remove_unreported(b.address(bio));
                }
            });
        }
        if hooks.any(&[Probe::NfsStart]) || follows_nfs {
            nfs::generate_starts(generator, |context, io| {
                begin(Probe::NfsStart, context, io, follows_nfs)
            });
        }
        flight.finish();
        if stacked {
            stacking::generate(generator, follows_bios.then_some(&flight));
        }
        origin::generate(generator);
    }
}
