//! What can be known about a bio as it is submitted.

use super::facts::IoFact::{self, *};
use super::stacking::{Stacking, disk_number};
use super::{file, origin};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::Generator;
use crate::read::access::Pointer;
use crate::read::device::MINOR_BITS;

/// `REQ_OP_MASK`
const OPERATION_MASK: u32 = 0xff;

pub fn fact(
    generator: &Generator,
    bio: Pointer,
    stacking: &Stacking,
    fact: IoFact,
) -> Option<Operand> {
    let (b, wanted) = (generator.b, generator.settings.filter.device);
    let device = b.follow(bio, "bi_bdev");
    Some(match fact {
        Handle => b.address(bio),
        Device => b.address(device),
        DeviceNumber => b.field(device, "bd_dev"),
        DiskNumber => disk_number(b, bio),
        Bytes => b.field(bio, "bi_iter.bi_size"),
        Sector => b.field(bio, "bi_iter.bi_sector"),
        Flags => b.field(bio, "bi_opf"),
        OnDevice => wanted.map_or(1.into(), |wanted| {
            let is =
                |number: Operand| b.truth(number.is(wanted.major << MINOR_BITS | wanted.minor));
            b.or(is(b.field(device, "bd_dev")), is(disk_number(b, bio)))
        }),
        Duplicate if wanted.is_some() => 0.into(),
        Duplicate | PassedDown => stacking.passed_down(),
        // I/O that a stacked device passes down takes the rest from the I/O above it.
        File => stacking.inherit(fact, file::word(b, bio)),
        FileOffset => stacking.inherit(fact, file::offset(b, bio)),
        _ => stacking.inherit(
            fact,
            origin::fact(generator, fact, &|| file::origin(b, bio))?,
        ),
    })
}

/// Nonzero if the bio has the flag `REQ_name`.
pub fn flag(b: &Builder, bio: Pointer, name: &str) -> Operand {
    b.and(b.field(bio, "bi_opf"), b.flag_bit(&format!("__REQ_{name}")))
}

pub fn operation(b: &Builder, bio: Pointer) -> Operand {
    b.and(b.field(bio, "bi_opf"), OPERATION_MASK)
}
