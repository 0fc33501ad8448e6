//! Counting the bios whose ends the kernel did not report.
//!
//! Such a bio is noticed when its address is used again. The rest are still in the table when the
//! trace ends, among those that are truly in flight, and the bio's own memory tells the two apart.
//! A reported end removes its entry before the kernel changes what is read here.

use tracer_common::manifest::Trigger;

use super::facts::{Flight, IoFact};
use crate::build::{Builder, Label};
use crate::lower::Generator;
use crate::read::access::Pointer;

/// `with_nfs` says that the table also holds calls to a server, which are not bios.
pub fn generate(generator: &Generator, flight: &Flight, with_nfs: bool) {
    let b = generator.b;
    generator.ungated_hook(Trigger::Stopped, |_| {
        flight.each(|handle| {
            b.block(|keep| {
                if with_nfs {
                    let entry = flight.find(handle);
                    b.goto_if(entry.zero(), keep);
                    let device = flight.load(entry, IoFact::Device);
                    b.goto_if(device.zero(), keep);
                }
                goto_if_in_flight(b, b.pointer(handle, "bio"), keep);
                flight.remove_unreported(handle);
            })
        });
    });
}

fn goto_if_in_flight(b: &Builder, bio: Pointer, in_flight: Label) {
    b.block(|over| {
        // A bio on the stack, or in a page that was freed, may have become anything.
        let disk = b.follow(bio, "bi_bdev->bd_disk");
        b.goto_if(b.is_null(disk), over);
        let own_disk = b.field(disk, "part0->bd_disk");
        b.goto_if(own_disk.differs(b.address(disk)), over);

        // The kernel has yet to report it, or waits for pieces that were split off.
        let [unreported, split] =
            ["BIO_TRACE_COMPLETION", "BIO_CHAIN"].map(|flag| b.flag_bit(flag));
        let flags = b.and(b.field(bio, "bi_flags"), unreported | split);
        b.goto_if(flags.nonzero(), in_flight);
        // A bio keeps its cgroup to the very end, even when it has only a flush left to wait for.
        if b.kernel.has("bio", "bi_blkg") {
            b.goto_if(b.field(bio, "bi_blkg").nonzero(), in_flight);
        }
    });
}
