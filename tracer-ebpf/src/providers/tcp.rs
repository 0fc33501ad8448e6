//! TCP connections and their segments. `library/net.d` makes the arguments from the socket, and
//! from the facts of a [`Segment`].

use tracer_common::state::Loss;
use tracer_lang::env::ArgumentType;

use super::{Descriptor, Hooks, Listed, Named, Provider, Trial, translated};
use crate::build::Builder;
use crate::ir::{MapKind, Operand};
use crate::kernel::Kernel;
use crate::lower::Event;
use crate::read::access::Pointer;

named! {
    pub enum Probe {
        StateChange = "state-change",
        ConnectRequest = "connect-request",
        ConnectEstablished = "connect-established",
        ConnectRefused = "connect-refused",
        AcceptEstablished = "accept-established",
        Send = "send",
        Receive = "receive",
    }
}

named! {
    /// What the D library can ask about a [`Segment`].
    pub enum TcpFact {
        /// The address of its `struct sock`.
        Socket = "socket",
        /// Its bytes, with the TCP header.
        Length = "length",
        /// What its flags must have been, where the kernel does not show the header.
        TcpFlags = "tcp_flags",
        Outbound = "outbound",
        /// The bytes that the socket has received in all.
        Received = "received",
        /// The socket's state; at a change of state, the new one.
        State = "state",
    }
}

const IPPROTO_TCP: u32 = 6;
const SOCK_STREAM: u32 = 1;
const SYN: u32 = 0x02;
const RST: u32 = 0x04;
const ACK: u32 = 0x10;
const BARE_HEADER: u32 = 20;

/// The sockets whose `connect-request` has yet to fire: they have no port until later.
const CONNECTING: &str = "tcp_connecting";
/// The sockets that have shut down their sending side, with the bytes that `receive` has reported.
/// The kernel reports only the segments that reach an established socket.
const HALF_CLOSED: &str = "tcp_half_closed";
const SOCKETS: u32 = 1 << 16;

#[derive(Default)]
pub struct Tcp;

impl Provider for Tcp {
    const DESCRIPTOR: Descriptor = Descriptor {
        library: Some(library!("net.d")),
        facts: TcpFact::NAMES,
        lacks: &[(
            &["accept-refused"],
            "Linux does not report it; `sdt:::tcp_send_reset` is nearest",
        )],
        replaces: &[(&["mib"], "the `tcp` provider, and `sdt:::tcp_*`")],
        ..Descriptor::new("tcp", Trial::Enable("tcp:::state-change"))
    };
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Self::DESCRIPTOR.list_all("vmlinux")
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let mut arguments = vec![
            translated(0, "struct sk_buff *", "pktinfo_t *"),
            translated(1, "struct sock *", "csinfo_t *"),
            translated(2, "struct sock *", "ipinfo_t *"),
            translated(3, "struct tcp_sock *", "tcpsinfo_t *"),
            translated(4, "struct tcphdr *", "tcpinfo_t *"),
        ];
        if *probe == Probe::StateChange {
            arguments.push(translated(5, "int", "tcplsinfo_t *"));
        }
        arguments
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let b = hooks.b;
        let socket = |context| b.pointer(b.tracepoint_argument(context, 0), "sock");
        let with_states = [
            Probe::StateChange,
            Probe::ConnectRequest,
            Probe::ConnectEstablished,
            Probe::AcceptEstablished,
            Probe::Receive,
        ];
        hooks.hook("inet_sock_set_state", &with_states, |context| {
            hooks.change_of_state(context, socket(context))
        });
        let outgoing = [Probe::ConnectRequest, Probe::Send];
        hooks.hook("net_dev_queue", &outgoing, |it| hooks.transmission(it));
        hooks.hook("tcp_receive_reset", &[Probe::ConnectRefused], |context| {
            let socket = socket(context);
            b.return_if(state(b, socket).differs(b.enumerator("TCP_SYN_SENT")), 0);
            let reset = Segment::implied(socket, RST | ACK);
            hooks.fire(Probe::ConnectRefused, context, &reset);
        });
        hooks.hook("tcp_probe", &[Probe::Receive], |context| {
            let packet = b.pointer(b.tracepoint_argument(context, 1), "sk_buff");
            let segment = Segment::of(b, socket(context), packet);
            hooks.fire(Probe::Receive, context, &segment);
        });
        hooks.hook("tcp_rcv_space_adjust", &[Probe::Receive], |context| {
            hooks.report_half_closed(context, socket(context))
        });
    }
}

fn state(b: &Builder, socket: Pointer) -> Operand {
    b.field(socket, "__sk_common.skc_state")
}

/// Goes no further for MPTCP's own sockets, and for those that only send resets.
fn only_tcp(b: &Builder, socket: Pointer) {
    b.return_if(b.field(socket, "sk_protocol").differs(IPPROTO_TCP), 0);
    b.return_if(b.field(socket, "sk_type").differs(SOCK_STREAM), 0);
}

/// The kernel counts the peer's FIN as a byte.
fn bytes_received(b: &Builder, socket: Pointer) -> Operand {
    let flags = b.field(socket, "__sk_common.skc_flags");
    b.sub(
        b.field(b.pointer(b.address(socket), "tcp_sock"), "bytes_received"),
        b.and(b.lshr(flags, b.enumerator("SOCK_DONE")), 1),
    )
}

impl Hooks<'_, Probe> {
    /// Runs `body` with a table of one word for each socket, and this socket's key.
    fn with_entry<T>(
        &self,
        table: &str,
        socket: Pointer,
        body: impl FnOnce(Operand, Operand) -> T,
    ) -> T {
        let b = self.b;
        let table = b.map(table, MapKind::Hash, 8, 8, SOCKETS);
        b.with_key(b.address(socket), |key| body(table, key))
    }

    fn note(&self, table: &str, socket: Pointer, word: Operand) {
        let b = self.b;
        let error = self.with_entry(table, socket, |table, key| {
            b.with_key(word, |value| b.update(table, key, value))
        });
        b.rarely(error.nonzero(), || b.lose(Loss::Probes));
    }

    fn change_of_state(&self, context: Operand, socket: Pointer) {
        let b = self.b;
        only_tcp(b, socket);
        let [old, new] = [1, 2].map(|n| b.low_u32(b.tracepoint_argument(context, n)));
        b.return_if(old.is(new), 0);
        let is = |state: Operand, name: &str| state.is(b.enumerator(&format!("TCP_{name}")));
        let segment = |flags| Segment {
            change: Some([old, new]),
            ..Segment::implied(socket, flags)
        };
        if self.any(&[Probe::ConnectRequest]) {
            b.when(is(new, "SYN_SENT"), || {
                self.note(CONNECTING, socket, 1.into())
            });
            // Its SYN never reached a device: a firewall dropped it, or no neighbour answered.
            b.when(is(old, "SYN_SENT"), || {
                self.request_once(context, &Segment::implied(socket, SYN).outbound())
            });
        }
        if self.any(&[Probe::Receive]) {
            self.report_half_closed(context, socket);
            b.when(is(new, "FIN_WAIT1"), || {
                self.note(HALF_CLOSED, socket, bytes_received(b, socket))
            });
            b.when(is(new, "CLOSE"), || {
                self.with_entry(HALF_CLOSED, socket, |table, key| b.delete(table, key))
            });
        }
        self.fire(Probe::StateChange, context, &segment(0));
        b.return_if(!is(new, "ESTABLISHED"), 0);
        b.either(
            is(old, "SYN_SENT"),
            || self.fire(Probe::ConnectEstablished, context, &segment(SYN | ACK)),
            || {
                b.when(is(old, "SYN_RECV"), || {
                    self.fire(Probe::AcceptEstablished, context, &segment(ACK))
                })
            },
        );
    }

    fn request_once(&self, context: Operand, segment: &Segment) {
        let b = self.b;
        b.block(|fired| {
            self.with_entry(CONNECTING, segment.socket, |table, key| {
                let pending = b.lookup(table, key);
                b.goto_if(pending.zero(), fired);
                b.goto_if(b.exchange(pending, 0, 0).zero(), fired);
                b.delete(table, key);
            });
            self.fire(Probe::ConnectRequest, context, segment);
        });
    }

    fn transmission(&self, context: Operand) {
        let b = self.b;
        let packet = b.pointer(b.tracepoint_argument(context, 0), "sk_buff");
        let socket = b.follow(packet, "sk");
        b.return_if(b.is_null(socket), 0);
        // In these states it is a smaller structure, which only starts as a socket does.
        for small in ["TCP_NEW_SYN_RECV", "TCP_TIME_WAIT"] {
            b.return_if(state(b, socket).is(b.enumerator(small)), 0);
        }
        only_tcp(b, socket);
        // A bond, a bridge or a tunnel queues the packet again on the device below.
        let route = b.follow(socket, "sk_dst_cache");
        b.when(!b.is_null(route), || {
            b.return_if(b.field(route, "dev").differs(b.field(packet, "dev")), 0)
        });
        let segment = Segment::of(b, socket, packet).outbound();
        if self.any(&[Probe::ConnectRequest]) {
            b.when(state(b, socket).is(b.enumerator("TCP_SYN_SENT")), || {
                self.request_once(context, &segment)
            });
        }
        self.fire(Probe::Send, context, &segment);
    }

    /// Fires `receive` for what a half-closed socket has taken in since it last did.
    fn report_half_closed(&self, context: Operand, socket: Pointer) {
        let b = self.b;
        b.block(|done| {
            b.goto_if(state(b, socket).is(b.enumerator("TCP_ESTABLISHED")), done);
            let reported = self.with_entry(HALF_CLOSED, socket, |table, key| b.lookup(table, key));
            b.goto_if(reported.zero(), done);
            let total = bytes_received(b, socket);
            let bytes = b.sub(total, b.load_word(reported, 0));
            b.goto_if(!bytes.greater(0), done);
            b.store_word(reported, 0, total);
            let segment = Segment {
                length: b.add(bytes, BARE_HEADER),
                ..Segment::implied(socket, ACK)
            };
            self.fire(Probe::Receive, context, &segment);
        });
    }
}

struct Segment {
    socket: Pointer,
    /// The addresses of its `sk_buff` and its header, or 0 where the kernel does not show them.
    packet: Operand,
    header: Operand,
    /// With its header.
    length: Operand,
    /// What the flags must have been, if there is no header.
    flags: u32,
    outbound: bool,
    /// The state that the socket leaves, and the one that it is about to be given.
    change: Option<[Operand; 2]>,
}

impl Segment {
    fn implied(socket: Pointer, flags: u32) -> Self {
        Self {
            socket,
            packet: 0.into(),
            header: 0.into(),
            length: BARE_HEADER.into(),
            flags,
            outbound: false,
            change: None,
        }
    }

    fn of(b: &Builder, socket: Pointer, packet: Pointer) -> Self {
        let header = b.add(b.field(packet, "head"), b.field(packet, "transport_header"));
        let end = b.add(b.field(packet, "data"), b.field(packet, "len"));
        Self {
            packet: b.address(packet),
            header,
            length: b.sub(end, header),
            ..Self::implied(socket, 0)
        }
    }

    fn outbound(self) -> Self {
        Self {
            outbound: true,
            ..self
        }
    }
}

impl Event for Segment {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        match (index, self.change) {
            (0, _) => self.packet,
            (1..=3, _) => b.address(self.socket),
            (4, _) => self.header,
            (5, Some([old, _])) => old,
            _ => 0.into(),
        }
    }

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        Some(match TcpFact::named(name)? {
            TcpFact::Socket => b.address(self.socket),
            TcpFact::Length => self.length,
            TcpFact::TcpFlags => self.flags.into(),
            TcpFact::Outbound => u8::from(self.outbound).into(),
            TcpFact::Received => bytes_received(b, self.socket),
            TcpFact::State => (self.change).map_or_else(|| state(b, self.socket), |[_, new]| new),
        })
    }
}
