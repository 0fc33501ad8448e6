//! The I/O that is still in the table: some is unfinished, and some has ended without a report from
//! the kernel.
//!
//! A bio of the second kind is noticed when its address is used again. Otherwise the bio's own
//! memory tells the two apart. A reported end removes its entry before the kernel changes what is
//! read here.

use tracer_common::manifest::{Trigger, Visit};

use super::facts::{Flight, IoFact};
use super::{Probe, stuck};
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::providers::Hooks;
use crate::providers::in_flight::REMAINING;
use crate::read::access::Pointer;

/// `with_nfs` says that the table also holds calls to a server, which are not bios.
pub fn generate(hooks: &Hooks<Probe>, flight: &Flight, with_nfs: bool) {
    let (b, generator) = (hooks.b, hooks.generator);
    let unless_over = |handle, entry, in_flight| {
        if with_nfs {
            b.goto_if(flight.load(entry, IoFact::Device).zero(), in_flight);
        }
        goto_if_in_flight(b, b.pointer(handle, "bio"), in_flight);
    };
    if hooks.any(&[Probe::Done, Probe::Share]) {
        generator.ungated_hook(Trigger::Stopped, |_| {
            flight.each(|handle, entry, keep| {
                unless_over(handle, entry, keep);
                flight.remove_unreported(handle);
            });
        });
    }
    if hooks.any(&[Probe::Unfinished]) {
        generator.ungated_hook(Trigger::Unfinished(Visit::Once), |context| {
            flight.each(|handle, entry, skip| {
                b.block(|in_flight| {
                    unless_over(handle, entry, in_flight);
                    b.goto(skip);
                });
                stuck::note_submitter(b, flight.load(entry, IoFact::Submitter));
                // It can complete at any moment, and would then fire a second time.
                b.when(generator.has_stopped(), || flight.claim(entry, skip));
                fire(hooks, flight, context, entry);
            });
        });
        stuck::generate(hooks);
    }
}

pub fn fire(hooks: &Hooks<Probe>, flight: &Flight, context: Operand, entry: Operand) {
    let b = hooks.b;
    let io = |fact| match fact {
        IoFact::Short => Some(b.add(
            b.load_word(entry, REMAINING),
            flight.load(entry, IoFact::LateBytes),
        )),
        _ => flight.saved(b, entry, fact),
    };
    hooks.fire_io(Probe::Unfinished, context, None, &io);
}

/// A large bio completes in pieces. `b_resid` is what was left of it when tracing stopped.
pub fn note_progress(hooks: &Hooks<Probe>, flight: &Flight, entry: Operand, bytes: Operand) {
    let (b, generator) = (hooks.b, hooks.generator);
    if hooks.any(&[Probe::Unfinished]) && generator.uses_fact(&["short"]) {
        b.rarely(generator.has_stopped(), || {
            b.atomic_add(flight.place(entry, IoFact::LateBytes), 0, bytes)
        });
    }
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
