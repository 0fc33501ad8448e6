//! Block and NFS I/O. One block I/O is one bio as it was submitted: `start` and `done` fire once
//! each for it, with the same size and sector, however it is split or merged on its way.
//!
//! The D library asks for an I/O's facts by name. Only those asked for are worked out, and only
//! those asked for after the start are kept in the table of I/O in flight.

mod bio;
mod completion;
mod file;
mod flight;
mod nfs;
mod origin;
mod stacking;
mod unreported;
mod wait;

use tracer_common::glob;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use super::triggers::tracepoint;
use super::{Enabled, Probe, Provider, translated};
use crate::build::Builder;
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::{Event, Generator};
pub(super) use bio::operation;
pub(super) use file::word as file_of;
use flight::Flight;

const NAMES: [&str; 4] = ["start", "done", "wait-start", "wait-done"];

pub struct Io;

impl Provider for Io {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        NAMES
            .map(|name| Probe::new("io", "vmlinux", "", name))
            .into()
    }

    fn discover(
        &mut self,
        kernel: &mut Kernel,
        description: &ProbeName,
    ) -> Result<Vec<Probe>, String> {
        if !glob::matches(&description.provider, "io")
            || !NAMES
                .iter()
                .any(|name| glob::matches(&description.name, name))
        {
            return Ok(Vec::new());
        }
        kernel.load_module("btrfs");
        kernel.load_module("nfs");
        let probes = ["start", "done"].map(|name| Probe::new("io", "nfs", "", name));
        match nfs::is_present(kernel) {
            true => Ok(probes
                .into_iter()
                .filter(|probe| probe.matches(description))
                .collect()),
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

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let find = |module: &str, name: &str| -> Option<ProbeId> {
            let mut probes = enabled.0.iter();
            probes
                .find(|(_, probe)| probe.name.module == module && probe.name.name == name)
                .map(|(id, _)| *id)
        };
        let [start, done, wait_start, wait_done] = NAMES.map(|name| find("vmlinux", name));
        let (nfs_start, nfs_done) = (find("nfs", "start"), find("nfs", "done"));
        let waits = wait_start.or(wait_done).is_some();
        let (b, flight) = (generator.b, Flight::new(generator.b));

        // What happens after the start is built first: it decides what the start must note.
        let follows_bios = done.is_some() || waits;
        let follows_nfs = nfs_done.is_some() || (waits && nfs::is_present(b.kernel));
        if follows_bios {
            completion::generate(generator, &flight, done);
        }
        if done.is_some() {
            unreported::generate(generator, &flight, follows_nfs);
        }
        if follows_nfs {
            nfs::generate_ends(generator, &flight, nfs_done);
        }
        if waits {
            wait::generate(generator, &flight, wait_start, wait_done);
        }
        let begin = |probe, context, io: &dyn Facts, followed: bool| {
            generator.fire_one(probe, context, &IoEvent(generator, io));
            if followed {
                flight.add(io);
                if waits {
                    wait::note_submission(b, &flight, io);
                }
            }
        };
        let mut stacked = false;
        if start.is_some() || follows_bios {
            generator.ungated_hook(tracepoint("block_bio_queue"), |context| {
                let bio = b.tracepoint_pointer(context, 0, "bio");
                generator.while_tracing(|| {
                    let io = bio::Submitted::new(generator, bio, follows_bios.then_some(&flight));
                    begin(start, context, &io, follows_bios);
                    stacked = io.finish();
                    b.ret(0);
                });
                // A bio that is used again after the stop would pass for one in flight.
                if done.is_some() {
                    flight.write_off(b.address(bio));
                }
            });
        }
        if nfs_start.is_some() || follows_nfs {
            nfs::generate_starts(generator, |context, io| {
                begin(nfs_start, context, io, follows_nfs)
            });
        }
        flight.finish();
        if stacked {
            stacking::generate(generator, follows_bios.then_some(&flight));
        }
        origin::generate(generator);
    }
}

/// Numbers about one I/O, by the names that the D library uses.
trait Facts {
    fn get(&self, name: &str) -> Option<Operand>;

    fn or_zero(&self, name: &str) -> Operand {
        self.get(name).unwrap_or(Operand::Imm(0))
    }
}

struct IoEvent<'a>(&'a Generator<'a>, &'a dyn Facts);

impl Event for IoEvent<'_> {
    fn argument(&self, _: &Builder, index: u32) -> Operand {
        ["handle", "device", "file"]
            .get(index as usize)
            .map_or(Operand::Imm(0), |name| self.1.or_zero(name))
    }

    fn fact(&self, _: &Builder, name: &str) -> Option<Operand> {
        match name {
            "issuer_selected" | "owner_selected" => self.0.heeds.borrow_mut().threads = true,
            "on_device" => self.0.heeds.borrow_mut().device = true,
            _ => {}
        }
        self.1.get(name)
    }
}
