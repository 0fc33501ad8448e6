//! What a wake-up comes from. In an interrupt the current thread is a bystander, so each CPU notes
//! what its interrupt is for.
//!
//! A packet on a loopback or virtual device is the exception: it is received in a soft interrupt on
//! the sender's CPU, before the sender goes on. There the sender is the waker.

use super::notes::{Note, Notes};
use super::word;
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Generator, tracepoint};

#[derive(Clone, Copy)]
pub enum Source {
    Thread,
    /// A thread, by way of a local packet.
    Packet,
    Timer,
    Disk,
    Network,
    /// Any other interrupt.
    Device,
}

impl Source {
    pub const fn word(self) -> i64 {
        word(match self {
            Self::Thread => "thread",
            Self::Packet => "packet",
            Self::Timer => "timer",
            Self::Disk => "disk",
            Self::Network => "network",
            Self::Device => "device",
        })
    }
}

/// A CPU's words: the [`Source`] of its hard and its soft interrupt, or 0; the device and the socket
/// that they are dealing with; and the task that has just sent a local packet.
const HARD: u32 = 0;
const SOFT: u32 = 8;
const DEVICE: u32 = 16;
const SOCKET: u32 = 24;
const SENDER: u32 = 32;
const CPU_SIZE: u32 = 64;

fn own(b: &Builder) -> Operand {
    let cpus = b.kernel.machine.cpus.next_power_of_two();
    let all = b.section("interrupts", cpus * CPU_SIZE);
    b.add(all, b.mul(b.and(b.cpu(), cpus - 1), CPU_SIZE))
}

pub fn generate(generator: &Generator) {
    let b = generator.b;
    let on = |name: &str, body: &dyn Fn(Operand, Operand)| {
        if b.kernel.tracepoint_type(name).is_some() {
            generator.hook(tracepoint(name), |context| body(context, own(b)));
        }
    };
    on("irq_handler_entry", &|_, cpu| {
        b.store_word(cpu, HARD, Source::Device.word())
    });
    on("hrtimer_expire_entry", &|_, cpu| {
        b.store_word(cpu, HARD, Source::Timer.word())
    });
    for name in ["irq_handler_exit", "hrtimer_expire_exit"] {
        on(name, &|_, cpu| b.store_word(cpu, HARD, 0));
    }
    let is = |context, name| {
        b.low_u32(b.tracepoint_argument(context, 0))
            .is(b.enumerator(name))
    };
    on("softirq_entry", &|context, cpu| {
        let mut source = Source::Device.word().into();
        for (name, which) in [
            ("TIMER_SOFTIRQ", Source::Timer),
            ("NET_RX_SOFTIRQ", Source::Network),
            ("NET_TX_SOFTIRQ", Source::Network),
            ("BLOCK_SOFTIRQ", Source::Disk),
        ] {
            source = b.select(is(context, name), which.word(), source);
        }
        b.store_word(cpu, SOFT, source);
        b.store_word(cpu, DEVICE, 0);
        b.store_word(cpu, SOCKET, 0);
    });
    on("softirq_exit", &|context, cpu| {
        b.store_word(cpu, SOFT, 0);
        b.when(is(context, "NET_RX_SOFTIRQ"), || {
            b.store_word(cpu, SENDER, 0)
        });
    });
    on("netif_rx", &|_, cpu| {
        b.return_if(
            b.or(b.load_word(cpu, HARD), b.load_word(cpu, SOFT))
                .nonzero(),
            0,
        );
        b.store_word(cpu, SENDER, b.address(b.current_task()));
    });
    on("tcp_probe", &|context, cpu| {
        b.store_word(cpu, SOCKET, b.tracepoint_argument(context, 0))
    });
    on("block_rq_complete", &|context, cpu| {
        let request = b.tracepoint_pointer(context, 0, "request");
        for level in [HARD, SOFT] {
            b.when(b.load_word(cpu, level).nonzero(), || {
                b.store_word(cpu, level, Source::Disk.word());
                b.store_word(cpu, DEVICE, b.field(request, "part"));
                b.ret(0);
            });
        }
    });
}

/// Notes what is waking a thread.
pub fn note_source(b: &Builder, notes: Notes) {
    let (cpu, waker) = (own(b), b.current_task());
    let (hard, soft) = (b.load_word(cpu, HARD), b.load_word(cpu, SOFT));
    let known = b.select(hard.nonzero(), hard, soft);
    let source = b.var(Source::Thread.word());
    b.block(|done| {
        b.block(|by_thread| {
            b.goto_if(b.in_interrupt().unwrap_or(known).zero(), by_thread);
            b.assign(
                source,
                b.select(known.nonzero(), known, Source::Device.word()),
            );
            let [device, socket] = [DEVICE, SOCKET].map(|it| b.load_word(cpu, it));
            notes.set(
                b,
                Note::SourceObject,
                b.select(known.is(Source::Disk.word()), device, socket),
            );
            notes.set(b, Note::Waker, 0);
            b.goto_if(known.differs(Source::Network.word()), done);
            b.goto_if(b.load_word(cpu, SENDER).differs(b.address(waker)), done);
            b.assign(source, Source::Packet.word());
        });
        notes.set(b, Note::Waker, b.thread_id(waker));
        notes.set(b, Note::WakerSwitches, b.switches(waker));
        notes.set(b, Note::WakerExiting, b.truth(b.is_exiting(waker)));
    });
    notes.set(b, Note::Source, b.read(source));
}
