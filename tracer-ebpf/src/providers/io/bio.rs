//! What can be known about a bio as it is submitted.

use super::facts::IoFact::{self, *};
use super::origin::{self, Cause};
use super::stacking::{Stacking, disk_number};
use super::{file, requester, throttle};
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
        Route => stacking.inherit(fact, file::route(b, bio)),
        Cgroup => cgroup(b, bio)?,
        InCgroup => in_cgroup(generator, bio)?,
        ReleaseTime => b.sub(0, throttle::is_releasing(b)),
        Duplicate if wanted.is_some() => 0.into(),
        Duplicate | PassedDown => stacking.passed_down(),
        // I/O that a stacked device passes down takes the rest from the I/O above it.
        File => stacking.inherit(
            fact,
            origin::by_name(b, file::word(b, bio), &|| file::origin(b, bio)),
        ),
        FileOffset => stacking.inherit(fact, file::offset(b, bio)),
        _ => stacking.inherit(
            fact,
            origin::fact(
                generator,
                fact,
                &Cause {
                    origin: &|| file::origin(b, bio),
                    requester: &|| requester::of(b, bio),
                },
            )?,
        ),
    })
}

fn cgroup(b: &Builder, bio: Pointer) -> Option<Operand> {
    b.kernel
        .has("bio", "bi_blkg")
        .then(|| b.field(bio, "bi_blkg->blkcg->css.cgroup"))
}

/// `None` unless a cgroup is all that the filter asks of a process.
fn in_cgroup(generator: &Generator, bio: Pointer) -> Option<Operand> {
    let (b, settings) = (generator.b, generator.settings);
    let id = settings
        .filter
        .cgroup
        .filter(|_| settings.target.is_none() && settings.filter.comm.is_none())?;
    let own = cgroup(b, bio)?;
    // I/O can be controlled by a hierarchy of version 1, whose numbers mean something else.
    let [root, second] = [own, b.field(b.current_task(), "cgroups->dfl_cgrp")]
        .map(|it| b.field(b.pointer(it, "cgroup"), "root"));
    Some(b.choose(root.is(second), || b.cgroup_is_within(own, id.into()), 0))
}

/// Nonzero if the bio has the flag `REQ_name`.
pub fn flag(b: &Builder, bio: Pointer, name: &str) -> Operand {
    b.and(b.field(bio, "bi_opf"), b.flag_bit(&format!("__REQ_{name}")))
}

pub fn operation(b: &Builder, bio: Pointer) -> Operand {
    b.and(b.field(bio, "bi_opf"), OPERATION_MASK)
}
