//! Stacked devices. Device mapper and RAID serve an I/O by submitting others to the devices below.
//! Those are told apart, so that totals count the data once, and take the file and the processes
//! of the I/O above, since a kernel thread often submits them from pages of its own.

use std::cell::Cell;

use tracer_common::loss::{Loss, LossKind};

use super::facts::{Flight, IoFact};
use crate::build::{Builder, Late, Test, Var};
use crate::ir::{MapKind, Operand};
use crate::lower::Generator;
use crate::lower::tracepoint;
use crate::read::access::Pointer;
use crate::read::device::SECTOR_SHIFT;

const NO_ROOM: Loss = Loss::new(
    LossKind::Probes,
    "I/O[s] from a stacked device",
    "may be counted twice: over 8192 were being passed down at once",
);

/// From a bio about to be passed down, to the device and sector above that it serves.
const REMAPPED: &str = "remapped_bios";
/// From a device and sector of a stacked device, to the bio last submitted there.
const UPPER: &str = "upper_bios";
const CAPACITY: u32 = 1 << 13;
const PLACE_SIZE: u32 = 16;

/// The stacking of the bio being submitted.
pub struct Stacking<'s> {
    b: &'s Builder<'s>,
    bio: Pointer,
    flight: Option<&'s Flight<'s>>,
    passed_down: Var,
    /// The entry in flight of the I/O above, or 0.
    above: Var,
    /// Whether a clause needs either, which is known only after they are worked out.
    used: (Cell<bool>, Late),
}

fn remapped(b: &Builder) -> Operand {
    b.map(REMAPPED, MapKind::Hash, 8, PLACE_SIZE, CAPACITY)
}

/// A word that stays 0, and spares each I/O a lookup, on a machine with no stacked device in use.
fn any_remapped(b: &Builder) -> Operand {
    b.section("remapping", 8)
}

fn upper(b: &Builder) -> Operand {
    b.map(UPPER, MapKind::LruHash, PLACE_SIZE, 8, CAPACITY)
}

fn place(b: &Builder, device: Operand, sector: Operand) -> Operand {
    let place = b.stack(PLACE_SIZE);
    b.store_word(place, 0, device);
    b.store_word(place, 8, sector);
    place
}

impl<'s> Stacking<'s> {
    pub fn new(b: &'s Builder<'s>, bio: Pointer, flight: Option<&'s Flight<'s>>) -> Self {
        let this = Self {
            b,
            bio,
            flight,
            passed_down: b.var(0),
            above: b.var(0),
            used: (Cell::new(false), b.late()),
        };
        // Only a device that another has claimed can have I/O passed down to it.
        let claimed = b.field(bio, "bi_bdev->bd_holder");
        b.block(|own| {
            b.goto_if(Operand::from(this.used.1).zero(), own);
            b.goto_if(b.load_word(any_remapped(b), 0).zero(), own);
            b.goto_if(claimed.zero(), own);
            b.with_key(b.address(bio), |key| {
                let place = b.lookup(remapped(b), key);
                b.goto_if(place.zero(), own);
                b.assign(this.passed_down, 1);
                flight
                    .into_iter()
                    .for_each(|flight| this.find_above(flight, place));
                b.delete(remapped(b), key);
            });
        });
        this
    }

    fn find_above(&self, flight: &Flight, place: Operand) {
        let b = self.b;
        b.block(|unknown| {
            let bio = b.lookup(upper(b), place);
            b.goto_if(bio.zero(), unknown);
            let entry = flight.find(b.load_word(bio, 0));
            b.goto_if(entry.zero(), unknown);
            // That bio may since have been used for another I/O.
            let saved = |fact| flight.load(entry, fact);
            let disk = saved(IoFact::DiskNumber);
            b.goto_if(disk.differs(b.load_word(place, 0)), unknown);
            let into = b.sub(b.load_word(place, 8), saved(IoFact::Sector));
            let sectors = b.lshr(saved(IoFact::Bytes), SECTOR_SHIFT);
            b.goto_if(into.above(sectors), unknown);
            b.assign(self.above, entry);
        });
    }

    pub fn passed_down(&self) -> Operand {
        self.used.0.set(true);
        self.b.read(self.passed_down)
    }

    /// A fact of the I/O above if that is known, or else `own`.
    pub fn inherit(&self, fact: IoFact, own: Operand) -> Operand {
        let (b, above) = (self.b, self.b.read(self.above));
        let Some(flight) = self.flight.filter(|_| !matches!(own, Operand::Imm(_))) else {
            return own;
        };
        self.used.0.set(true);
        b.choose(above.nonzero(), || flight.load(above, fact), own)
    }

    /// Notes the bio, if it is for a stacked device, for those that it will cause.
    /// Tells whether any clause needed to know of stacking.
    pub fn finish(self) -> bool {
        let (b, bio, used) = (self.b, self.bio, self.used.0.get());
        b.resolve(self.used.1, used);
        if used && self.flight.is_some() {
            note_upper(b, bio, b.field(bio, "bi_iter.bi_sector"), || b.address(bio));
        }
        used
    }
}

/// If `bio` is for a stacked device, notes that what is passed down from `sector` serves `whole`.
fn note_upper(b: &Builder, bio: Pointer, sector: Operand, whole: impl FnOnce() -> Operand) {
    b.when(is_stacked(b, bio), || {
        let key = place(b, disk_number(b, bio), sector);
        b.with_key(whole(), |value| b.update(upper(b), key, value));
    });
}

/// Whether the bio is for a device that takes bios, and not requests, as every stacked one does.
pub fn is_stacked(b: &Builder, bio: Pointer) -> Test {
    b.field(bio, "bi_bdev->bd_disk->fops->submit_bio").nonzero()
}

pub fn disk_number(b: &Builder, bio: Pointer) -> Operand {
    b.field(bio, "bi_bdev->bd_disk->part0->bd_dev")
}

/// Notes the bios that are passed down.
pub fn generate(generator: &Generator, flight: Option<&Flight>) {
    let b = generator.b;
    // A stacked device may pass a bio down in pieces. Device mapper names the bio itself here,
    // and RAID the piece before the split, which is chained to it.
    if let Some(flight) = flight {
        generator.hook(tracepoint("block_split"), |context| {
            let bio = b.tracepoint_pointer(context, 0, "bio");
            // The tracepoint gives only the low 32 bits of the sector where the rest starts.
            let start = b.field(bio, "bi_iter.bi_sector");
            let distance = b.low_u32(b.sub(b.tracepoint_argument(context, 1), start));
            let rest = b.add(start, distance);
            note_upper(b, bio, rest, || {
                let is_piece = flight.find(b.address(bio)).zero();
                b.choose(is_piece, || b.field(bio, "bi_private"), b.address(bio))
            });
        });
    }
    generator.hook(tracepoint("block_bio_remap"), |context| {
        let bio = b.tracepoint_pointer(context, 0, "bio");
        let from = b.low_u32(b.tracepoint_argument(context, 1));
        // Adding a partition's offset is a remapping too.
        b.return_if(from.is(b.field(bio, "bi_bdev->bd_dev")), 0);
        // A bio that is itself redirected, as RAID 0 does, is not announced again.
        let announced = b.flag_bit("BIO_TRACE_COMPLETION");
        b.return_if(b.and(b.field(bio, "bi_flags"), announced).nonzero(), 0);
        b.rarely(b.load_word(any_remapped(b), 0).zero(), || {
            b.store_word(any_remapped(b), 0, 1)
        });
        let place = place(b, from, b.tracepoint_argument(context, 2));
        let error = b.with_key(b.address(bio), |key| b.update(remapped(b), key, place));
        b.tally(&NO_ROOM);
        b.rarely(error.nonzero(), || b.lose(&NO_ROOM));
    });
}
