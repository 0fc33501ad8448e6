//! Waits for the kernel's locks. Each probe fires as the lock is taken, with its address and how long
//! that took.
//!
//! A mutex can spin and sleep by turns, and the kernel reports the start of each turn but only one end.

use tracer_common::loss::{Loss, LossKind};
use tracer_lang::env::ArgumentType;

use self::Probe::*;
use super::{Descriptor, Hooks, Listed, Named, Provider, Trial, native};
use crate::build::{Builder, Label};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::Event;

named! {
    pub enum Probe {
        AdaptiveBlock = "adaptive-block",
        AdaptiveSpin = "adaptive-spin",
        RwBlock = "rw-block",
        RwSpin = "rw-spin",
        SpinSpin = "spin-spin",
    }
}

const NOT_TIMED: Loss = Loss::new(
    LossKind::Probes,
    "wait[s] for a kernel lock",
    "[was|were] not timed: there was no room at that moment to note the start",
);

/// The flags of `contention_begin`.
const SPIN: u32 = 1;
const READ: u32 = 2;
const WRITE: u32 = 4;
const MUTEX: u32 = 32;

/// The words of a wait: its lock, the start and the flags of its present turn, and the time that it
/// has spun and slept before that.
const LOCK: u32 = 0;
const SINCE: u32 = 8;
const FLAGS: u32 = 16;
const SPUN: u32 = 24;
const SLEPT: u32 = 32;
const SIZE: u32 = 64;
/// A CPU can spin on one lock in a thread, on another in an interrupt, and so on.
const SPINS_ON_A_CPU: u32 = 4;

#[derive(Default)]
pub struct Lockstat;

impl Provider for Lockstat {
    const DESCRIPTOR: Descriptor = Descriptor {
        library: Some(library!("lockstat.d")),
        lacks: &[(
            &[
                "adaptive-acquire",
                "adaptive-release",
                "spin-acquire",
                "spin-release",
                "rw-acquire",
                "rw-release",
                "rw-upgrade",
                "rw-downgrade",
                "thread-spin",
            ],
            "Linux reports a lock only when it must be waited for: try `lockstat:::adaptive-block`",
        )],
        ..Descriptor::new("lockstat", Trial::Enable("lockstat:::adaptive-block"))
    };
    type Probe = Probe;

    fn probes(&self, kernel: &Kernel) -> Vec<Listed<Probe>> {
        match kernel.tracepoint_type("contention_begin") {
            Some(_) => Self::DESCRIPTOR.list_all("vmlinux"),
            None => Vec::new(),
        }
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let mut all = vec![native(0, "uintptr_t"), native(1, "nsec_t")];
        all.extend(matches!(probe, RwBlock | RwSpin).then(|| native(2, "int")));
        all
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        hooks.hook("contention_begin", Probe::ALL, |context| {
            begin(hooks, context)
        });
        hooks.hook("contention_end", Probe::ALL, |context| end(hooks, context));
    }
}

fn of_thread(b: &Builder, create: bool) -> Operand {
    b.task_storage("lock_waits", SIZE, b.current_task().operand(), create)
}

/// This CPU's places for waits that only spin, and so never leave it.
fn of_cpu(b: &Builder) -> impl Iterator<Item = Operand> {
    let (cpus, size) = (
        b.kernel.machine.cpus.next_power_of_two(),
        SPINS_ON_A_CPU * SIZE,
    );
    let all = b.section("lock_spins", cpus * size);
    let own = b.add(all, b.mul(b.and(b.cpu(), cpus - 1), size));
    (0..SPINS_ON_A_CPU).map(move |place| b.add(own, place * SIZE))
}

/// A clause that recorded anything while a ring buffer's lock is held would wait for it for ever.
fn if_ring_buffer(b: &Builder, lock: Operand, ring: Label) {
    b.block(|other| {
        let buffer = b.container(lock, "bpf_ringbuf", "spinlock");
        b.goto_if(
            b.and(b.address(buffer), b.kernel.machine.page_size - 1)
                .nonzero(),
            other,
        );
        let size = b.add(b.field(buffer, "mask"), 1);
        b.goto_if(b.and(size, b.sub(size, 1)).nonzero(), other);
        b.goto_if(!size.below(b.kernel.machine.page_size), ring);
    });
}

fn start(b: &Builder, wait: Operand, lock: Operand, flags: Operand) {
    for (offset, value) in [(LOCK, lock), (SINCE, b.now()), (FLAGS, flags)] {
        b.store_word(wait, offset, value);
    }
    b.zero(b.add(wait, SPUN), 16);
}

/// Adds the present turn to its total.
fn end_turn(b: &Builder, wait: Operand) {
    let (now, spins) = (b.now(), b.and(b.load_word(wait, FLAGS), SPIN));
    let length = b.sub(now, b.load_word(wait, SINCE));
    for (total, counts) in [(SPUN, spins), (SLEPT, b.xor(spins, 1))] {
        b.store_word(
            wait,
            total,
            b.add(b.load_word(wait, total), b.mul(length, counts)),
        );
    }
    b.store_word(wait, SINCE, now);
}

fn begin(hooks: &Hooks<Probe>, context: Operand) {
    let b = hooks.b;
    let [lock, flags] = [0, 1].map(|index| b.tracepoint_argument(context, index));
    b.block(|done| {
        b.when(b.and(flags, SPIN | MUTEX).is(SPIN), || {
            if hooks.any(&[SpinSpin, RwSpin]) {
                if_ring_buffer(b, lock, done);
                // An end that the kernel did not report must not keep its place for ever.
                let now = b.now();
                for wait in of_cpu(b) {
                    let held = b.load_word(wait, LOCK);
                    let is_stale =
                        b.truth(b.sub(now, b.load_word(wait, SINCE)).above(1_000_000_000));
                    b.when(
                        b.or(b.or(b.truth(held.zero()), b.truth(held.is(lock))), is_stale)
                            .nonzero(),
                        || {
                            start(b, wait, lock, flags);
                            b.goto(done);
                        },
                    );
                }
                b.lose(&NOT_TIMED);
            }
            b.goto(done);
        });
        let wait = of_thread(b, true);
        b.rarely(wait.zero(), || {
            b.lose(&NOT_TIMED);
            b.goto(done);
        });
        b.either(
            b.load_word(wait, LOCK).is(lock),
            || {
                end_turn(b, wait);
                b.store_word(wait, FLAGS, flags);
            },
            || start(b, wait, lock, flags),
        );
    });
}

fn end(hooks: &Hooks<Probe>, context: Operand) {
    let b = hooks.b;
    let lock = b.tracepoint_argument(context, 0);
    let [flags, spun, slept] = [(); 3].map(|()| b.var(0));
    b.block(|found| {
        let take = |wait: Operand| {
            b.when(b.load_word(wait, LOCK).is(lock), || {
                end_turn(b, wait);
                for (variable, offset) in [(flags, FLAGS), (spun, SPUN), (slept, SLEPT)] {
                    b.assign(variable, b.load_word(wait, offset));
                }
                b.store_word(wait, LOCK, 0);
                b.goto(found);
            });
        };
        if hooks.any(&[SpinSpin, RwSpin]) {
            of_cpu(b).for_each(take);
        }
        let wait = of_thread(b, false);
        b.when(wait.nonzero(), || take(wait));
        b.ret(0);
    });
    let (flags, spun, slept) = (b.read(flags), b.read(spun), b.read(slept));
    let fire = |probe, time: Operand| {
        let arguments = [lock, time, b.truth(b.and(flags, READ).nonzero())];
        b.when(time.nonzero(), || {
            hooks.fire(probe, context, &Acquired { probe, arguments })
        });
    };
    b.when(b.and(flags, READ | WRITE).nonzero(), || {
        fire(RwSpin, spun);
        fire(RwBlock, slept);
        b.ret(0);
    });
    b.either(
        b.and(flags, SPIN | MUTEX).is(SPIN),
        || fire(SpinSpin, spun),
        || fire(AdaptiveSpin, spun),
    );
    fire(AdaptiveBlock, slept);
}

struct Acquired {
    probe: Probe,
    arguments: [Operand; 3],
}

impl Event for Acquired {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        self.arguments.argument(b, index)
    }

    fn forbids_allocation(&self) -> bool {
        matches!(self.probe, SpinSpin | RwSpin)
    }
}
