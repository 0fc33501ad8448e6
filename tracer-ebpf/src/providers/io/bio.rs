//! What can be known about a bio as it is submitted.

use super::flight::Flight;
use super::stacking::{Stacking, disk_number};
use super::{Facts, file, origin};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::Generator;
use crate::read::access::Pointer;
use crate::read::device::MINOR_BITS;

/// `REQ_OP_MASK`
const OPERATION_MASK: u32 = 0xff;

pub struct Submitted<'s> {
    generator: &'s Generator<'s>,
    bio: Pointer,
    stacking: Stacking<'s>,
}

impl<'s> Submitted<'s> {
    pub fn new(generator: &'s Generator<'s>, bio: Pointer, flight: Option<&'s Flight<'s>>) -> Self {
        Self {
            generator,
            bio,
            stacking: Stacking::new(generator.b, bio, flight),
        }
    }

    /// Tells whether any clause needed to know of stacking.
    pub fn finish(self) -> bool {
        self.stacking.finish()
    }

    /// The facts that I/O passed down by a stacked device takes from the I/O above it.
    fn inheritable(&self, name: &str) -> Option<Operand> {
        let (b, bio) = (self.generator.b, self.bio);
        match name {
            "file" => Some(file::word(b, bio)),
            "file_offset" => Some(file::offset(b, bio)),
            _ => origin::fact(self.generator, name, &|| file::origin(b, bio)),
        }
    }
}

impl Facts for Submitted<'_> {
    fn get(&self, name: &str) -> Option<Operand> {
        let (b, bio) = (self.generator.b, self.bio);
        let device = b.follow(bio, "bi_bdev");
        Some(match name {
            "handle" => b.address(bio),
            "device" => b.address(device),
            "device_number" => b.field(device, "bd_dev"),
            "disk_number" => disk_number(b, bio),
            "bytes" => b.field(bio, "bi_iter.bi_size"),
            "sector" => b.field(bio, "bi_iter.bi_sector"),
            "flags" => b.field(bio, "bi_opf"),
            "passed_down" => self.stacking.passed_down(),
            "on_device" => self
                .generator
                .settings
                .filter
                .device
                .map_or(1.into(), |wanted| {
                    let is_wanted = |number: Operand| {
                        b.truth(number.is(wanted.major << MINOR_BITS | wanted.minor))
                    };
                    b.or(
                        is_wanted(b.field(device, "bd_dev")),
                        is_wanted(disk_number(b, bio)),
                    )
                }),
            "duplicate" if self.generator.settings.filter.device.is_some() => 0.into(),
            "duplicate" => self.stacking.passed_down(),
            _ => self.stacking.inherit(name, self.inheritable(name)?),
        })
    }
}

/// Nonzero if the bio has the flag `REQ_name`.
pub fn flag(b: &Builder, bio: Pointer, name: &str) -> Operand {
    b.and(b.field(bio, "bi_opf"), b.flag_bit(&format!("__REQ_{name}")))
}

pub fn operation(b: &Builder, bio: Pointer) -> Operand {
    b.and(b.field(bio, "bi_opf"), OPERATION_MASK)
}
