//! I/O that a cgroup's limit holds back. No tracepoint fires until a kernel worker lets it go, so
//! by then its process and its delay are forgotten.
//!
//! If there are limits when tracing starts, and the kernel allows it, a probe on the function that
//! applies them sees such I/O start. Otherwise what cannot be known is counted as lost.

use tracer_common::loss::{Loss, LossKind};
use tracer_common::manifest::Trigger;

use super::facts::{Facts, Flight, IoFact};
use crate::build::Builder;
use crate::ir::{MapKind, Operand};
use crate::lower::Generator;
use crate::read::access::Pointer;

const QUEUE: &[u8; 8] = b"kthrotld";
const MOST_HELD: u32 = 1 << 16;
const NO_DELAY: Loss = Loss::new(
    LossKind::Probes,
    "I/O[s]",
    "[was|were] held back by a cgroup's limit for a time that the kernel does not report, and that latencies leave out",
);
const NO_OWNER: Loss = Loss::new(
    LossKind::Probes,
    "I/O[s]",
    "[was|were] held back by a cgroup's limit, which hid [its|their] process from the filter; use --cgroup alone",
);

/// 1 if the current thread is the worker that lets such I/O go, else 0.
pub fn is_releasing(b: &Builder) -> Operand {
    let task = b.current_task();
    let queue = || {
        let thread = b.pointer(b.field(task, "worker_private"), "kthread");
        let queue = b.follow(
            b.pointer(b.field(thread, "data"), "worker"),
            "current_pwq->wq",
        );
        b.truth(
            b.array_word(queue, "name", 0)
                .is(i64::from_le_bytes(*QUEUE)),
        )
    };
    b.choose(b.is_worker(task), queue, 0)
}

/// Where a bio can be seen before it is held back, if that is worth its cost and can be had.
pub fn gate(b: &Builder) -> Option<Trigger> {
    b.kernel
        .machine
        .system
        .limits_io()
        .then(|| b.kernel.entry_of("__blk_throtl_bio"))?
}

/// The bios that have been seen at the gate, and not yet by the tracepoint.
fn held(b: &Builder) -> Operand {
    b.map("held_bios", MapKind::Hash, 8, 8, MOST_HELD)
}

/// At the gate: returns from the program unless the bio is new, and now noted.
pub fn admit(b: &Builder, bio: Pointer) {
    // The rest of a bio that has been split comes here again.
    b.return_if(
        b.and(b.field(bio, "bi_flags"), b.flag_bit("BIO_TRACE_COMPLETION"))
            .nonzero(),
        0,
    );
    b.return_if(
        b.with_key(b.address(bio), |key| b.insert(held(b), key, b.zeros(8)))
            .nonzero(),
        0,
    );
}

/// At the tracepoint: returns from the program if the bio has started already, at the gate.
pub fn release(b: &Builder, bio: Pointer, flight: Option<&Flight>) {
    b.block(|new| {
        b.with_key(b.address(bio), |key| {
            b.goto_if(b.lookup(held(b), key).zero(), new);
            b.delete(held(b), key);
        });
        if let Some(flight) = flight {
            let entry = flight.find(b.address(bio));
            b.return_if(entry.zero(), 0);
            b.when(is_releasing(b).nonzero(), || {
                flight.store(entry, IoFact::ReleaseTime, b.now())
            });
        }
        b.ret(0);
    });
}

/// Counts what is unknown of a bio that is first seen as it is let go.
pub fn count_unknowns(
    generator: &Generator,
    io: Facts,
    requester: &dyn Fn() -> Operand,
    is_timed: bool,
) {
    let (b, settings) = (generator.b, generator.settings);
    let is_filtered = generator.heeds.borrow().threads && settings.selects_threads();
    let fact = |fact| io(fact).unwrap_or(0.into());
    b.block(|done| {
        b.goto_if(is_releasing(b).zero(), done);
        b.goto_if(fact(IoFact::OnDevice).zero(), done);
        if is_filtered {
            let [issuer, owner, cgroup] = [
                IoFact::IssuerSelected,
                IoFact::OwnerSelected,
                IoFact::InCgroup,
            ]
            .map(fact);
            b.when(b.or(b.or(issuer, owner), cgroup).zero(), || {
                let is_hidden = b
                    .select(fact(IoFact::DirtyInode).zero(), requester(), 0)
                    .is(-1);
                if settings.target.is_some() || settings.filter.comm.is_some() {
                    b.when(is_hidden, || b.lose(&NO_OWNER));
                }
                b.goto(done);
            });
        }
        if is_timed {
            b.lose(&NO_DELAY);
        }
    });
}
