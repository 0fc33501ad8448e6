//! Block I/O. One I/O is one bio as it was submitted: `start` and `done` fire once each for it,
//! with the same size and sector, however it is split or merged on its way to the device.

mod bio;
mod file;
mod flight;

use tracer_lang::env::ArgumentType;

use super::triggers::tracepoint;
use super::{Enabled, Probe, Provider, translated};
use crate::kernel::Kernel;
use crate::lower::Generator;
use bio::Submitted;
use flight::Flight;

pub struct Io;

impl Provider for Io {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        vec![
            Probe::new("io", "vmlinux", "", "start"),
            Probe::new("io", "vmlinux", "", "done"),
        ]
    }

    fn arguments(&self, _: &Kernel, _: &Probe) -> Vec<ArgumentType> {
        vec![
            translated(0, "struct bio *", "bufinfo_t *"),
            translated(1, "struct block_device *", "devinfo_t *"),
            translated(2, "struct __file *", "fileinfo_t *"),
        ]
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let (b, start) = (generator.b, enabled.named("start"));
        // The clauses of `done` come first: they decide what must be remembered at the start.
        let flight = enabled
            .named("done")
            .map(|done| Flight::follow(generator, done));
        if start.is_none() && flight.is_none() {
            return;
        }
        generator.hook(tracepoint("block_bio_queue"), |context| {
            let submitted = Submitted(b.tracepoint_pointer(context, 0, "bio"));
            if let Some(flight) = &flight {
                flight.remember(b, &submitted);
            }
            generator.fire_one(start, context, &submitted);
        });
    }
}
