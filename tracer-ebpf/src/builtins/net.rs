//! Byte order and network addresses.

use tracer_common::state::Fault;

use super::Builtin;
use super::strings::digit;
use crate::build::{Builder, Test, Text};
use crate::ir::{Operand, Width};
use crate::lower::{Lowerer, Value};

const AF_INET: u32 = 2;
const AF_INET6: u32 = 10;
const ARPHRD_ETHER: u32 = 1;
const ARPHRD_INFINIBAND: u32 = 32;
const ETHER_BYTES: u32 = 6;
const INFINIBAND_BYTES: u32 = 20;

const IPV4_SIZE: u32 = 16;
const IPV6_SIZE: u32 = 40;
const LINK_SIZE: u32 = 3 * INFINIBAND_BYTES;
/// Room for any of them. A power of two, so that a mask keeps a [`Writer`] inside it.
const BUFFER: u32 = 64;

pub const ALL: &[Builtin] = &[
    Builtin::new("uint16_t htons(uint16_t)", |l, n| swap(l, n, Width::W16)),
    Builtin::new("uint32_t htonl(uint32_t)", |l, n| swap(l, n, Width::W32)),
    Builtin::new("uint64_t htonll(uint64_t)", |l, n| swap(l, n, Width::W64)),
    Builtin::new("uint16_t ntohs(uint16_t)", |l, n| swap(l, n, Width::W16)),
    Builtin::new("uint32_t ntohl(uint32_t)", |l, n| swap(l, n, Width::W32)),
    Builtin::new("uint64_t ntohll(uint64_t)", |l, n| swap(l, n, Width::W64)),
    Builtin::new("string inet_ntoa(void *)", inet_ntoa).at_most(IPV4_SIZE),
    Builtin::new("string inet_ntoa6(void *, [const int])", inet_ntoa6).at_most(IPV6_SIZE),
    Builtin::new("string inet_ntop(int, void *)", inet_ntop).at_most(IPV6_SIZE),
    Builtin::new("string __socket_peer(uintptr_t)", peer).at_most(BUFFER),
    Builtin::new("string link_ntop(int, void *)", link_ntop).at_most(LINK_SIZE),
];

fn swap(l: &mut Lowerer, arguments: &[Value], width: Width) -> Value {
    l.b.byte_swap(arguments[0].number(), width).into()
}

fn inet_ntoa(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let at = l.b.scratch(BUFFER);
    ipv4(l, at, arguments[0].number());
    Text::scratch(at, IPV4_SIZE).into()
}

/// An embedded IPv4 address loses its prefix, unless the second argument is true.
fn inet_ntoa6(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let at = l.b.scratch(BUFFER);
    let form = arguments.get(1).map_or(0.into(), Value::number);
    ipv6(l, at, arguments[0].number(), form);
    Text::scratch(at, IPV6_SIZE).into()
}

fn inet_ntop(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, [family, address]) = (l.b, [0, 1].map(|n| arguments[n].number()));
    let at = b.scratch(BUFFER);
    b.block(|done| {
        b.when(family.is(AF_INET), || {
            ipv4(l, at, address);
            b.goto(done);
        });
        l.fault_if(family.differs(AF_INET6), Fault::IllegalOperation, family);
        ipv6(l, at, address, 1.into());
    });
    Text::scratch(at, IPV6_SIZE).into()
}

fn link_ntop(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, [kind, address]) = (l.b, [0, 1].map(|n| arguments[n].number()));
    let is_long = kind.is(ARPHRD_INFINIBAND);
    let length = b.choose(is_long, || INFINIBAND_BYTES.into(), ETHER_BYTES);
    b.when(kind.differs(ARPHRD_INFINIBAND), || {
        l.fault_if(kind.differs(ARPHRD_ETHER), Fault::IllegalOperation, kind)
    });
    let (at, bytes) = (b.scratch(BUFFER), fetch(l, address, length));
    b.routine("link_text", [at, bytes, length], |[out, bytes, length]| {
        b.repeat(length, |turn| {
            let byte = b.load(b.scratch_at(b.add(bytes, turn.index), 1), 0, Width::W8);
            let text = b.scratch_at(b.add(out, b.mul(turn.index, 3)), 3);
            b.store(text, 0, Width::W8, digit(b, b.lshr(byte, 4)));
            b.store(text, 1, Width::W8, digit(b, b.and(byte, 0xf)));
            let separator = b.select(b.add(turn.index, 1).is(length), 0, b':');
            b.store(text, 2, Width::W8, separator);
        });
        0.into()
    });
    Text::scratch(at, LINK_SIZE).into()
}

/// The other end of a `struct sock`, or "" if it has none. A client's port is left out: it is of no
/// interest, and would make a key of each connection.
fn peer(l: &mut Lowerer, socket: &[Value]) -> Value {
    let (b, out) = (l.b, l.b.scratch(BUFFER));
    b.routine("peer_text", [out, socket[0].number()], |[out, socket]| {
        let (buffer, common) = (b.scratch_at(out, BUFFER), b.pointer(socket, "sock_common"));
        b.zero(buffer, BUFFER);
        b.return_if(socket.zero(), 0);
        let family = b.field(common, "skc_family");
        b.when(family.differs(AF_INET), || {
            b.return_if(family.differs(AF_INET6), 0)
        });
        let port = b.cell(b.byte_swap(b.field(common, "skc_dport"), Width::W16));
        b.return_if(b.get(port).zero(), 0);
        // A socket that was accepted still has its listener's backlog.
        let is_client = b.cell(b.field(b.pointer(socket, "sock"), "sk_max_ack_backlog"));
        b.block(|written| {
            b.block(|by_ipv4| {
                b.goto_if(family.is(AF_INET), by_ipv4);
                if b.kernel.has("sock_common", "skc_v6_daddr") {
                    let (bytes, text) = (b.scratch(16), b.scratch(BUFFER));
                    b.read_kernel(bytes, 16, b.address(b.inside(common, "skc_v6_daddr")));
                    b.goto_if(b.load(bytes, 8, Width::W32).is(0xffff_0000_u32), by_ipv4);
                    ipv6_text(b, text, bytes, 0.into());
                    b.store(buffer, 0, Width::W8, b'[');
                    let taken = b.read_kernel_string(b.add(buffer, 1), IPV6_SIZE, text);
                    b.store(
                        b.add(buffer, b.bound(b.forget(taken), IPV6_SIZE)),
                        0,
                        Width::W8,
                        b']',
                    );
                    b.goto(written);
                }
            });
            dotted(b, buffer, 0.into(), b.field(common, "skc_daddr"));
        });
        b.return_if(b.get(is_client).nonzero(), 0);
        let taken = b.read_kernel_string(b.scratch(BUFFER), BUFFER, buffer);
        let length = b.sub(b.forget(taken), 1);
        let (mut text, port) = (Writer { b, buffer, length }, b.get(port));
        text.put(b':'.into());
        for unit in [10_000, 1000, 100, 10, 1] {
            let leading = b.udiv(port, unit);
            text.put_if(leading.nonzero(), b.add(b.urem(leading, 10), b'0'));
        }
        0.into()
    });
    Text::scratch(out, BUFFER).into()
}

/// A copy of the bytes of an address; or faults.
fn fetch(l: &mut Lowerer, address: Operand, length: Operand) -> Operand {
    let bytes = l.b.scratch(INFINIBAND_BYTES);
    let error = l.b.read_kernel(bytes, length, address);
    l.fault_if(error.nonzero(), Fault::BadAddress, address);
    bytes
}

fn ipv4(l: &mut Lowerer, out: Operand, address: Operand) {
    let bytes = fetch(l, address, 4.into());
    dotted(l.b, out, 0.into(), l.b.load(bytes, 0, Width::W32));
}

/// Writes four bytes in decimal from `out[start]` on.
fn dotted(b: &Builder, out: Operand, start: Operand, bytes: Operand) {
    b.routine("ipv4_text", [out, start, bytes], |[out, start, bytes]| {
        let mut text = Writer {
            b,
            buffer: b.scratch_at(out, BUFFER),
            length: start,
        };
        for (shift, after) in [(0, b'.'), (8, b'.'), (16, b'.'), (24, 0)] {
            let byte = b.and(b.lshr(bytes, shift), 0xff);
            for unit in [100, 10] {
                let leading = b.udiv(byte, unit);
                text.put_if(leading.nonzero(), b.add(b.urem(leading, 10), b'0'));
            }
            text.put(b.add(b.urem(byte, 10), b'0'));
            text.put(after.into());
        }
        0.into()
    });
}

/// In the form of RFC 5952.
fn ipv6(l: &mut Lowerer, out: Operand, address: Operand, keep_prefix: Operand) {
    ipv6_text(l.b, out, fetch(l, address, 16.into()), keep_prefix);
}

fn ipv6_text(b: &Builder, out: Operand, bytes: Operand, keep_prefix: Operand) {
    b.routine(
        "ipv6_text",
        [out, bytes, keep_prefix],
        |[out, bytes, keep_prefix]| {
            b.block(|ordinary| {
                let bytes = b.scratch_at(bytes, 16);
                b.goto_if(b.load_word(bytes, 0).nonzero(), ordinary);
                let [tag, embedded] = [8, 12].map(|offset| b.load(bytes, offset, Width::W32));
                let mapped = b.byte_swap(tag, Width::W32).is(0xffff);
                b.when(!mapped, || {
                    b.goto_if(tag.nonzero(), ordinary);
                    b.goto_if(b.byte_swap(embedded, Width::W32).below(2), ordinary);
                });
                b.store_bytes(b.scratch_at(out, BUFFER), b"::ffff:");
                let prefix = b.select(mapped, "::ffff:".len(), "::".len());
                dotted(b, out, b.select(keep_prefix.nonzero(), prefix, 0), embedded);
                b.ret(0);
            });
            groups(b, b.scratch_at(out, BUFFER), b.scratch_at(bytes, 16));
            0.into()
        },
    );
}

/// Writes eight groups of hexadecimal digits, leaving out the first longest run of two or more zeros.
fn groups(b: &Builder, buffer: Operand, bytes: Operand) {
    let group = |index| {
        let at = b.add(bytes, b.shl(b.and(index, 7), 1));
        b.byte_swap(b.load(at, 0, Width::W16), Width::W16)
    };
    let (run, gap_start, gap_length, length) = (b.cell(0), b.cell(8), b.cell(1), b.cell(0));
    b.repeat(8, |turn| {
        let zeros = b.select(group(turn.index).zero(), b.add(b.get(run), 1), 0);
        b.set(run, zeros);
        b.when(zeros.above(b.get(gap_length)), || {
            b.set(gap_start, b.sub(b.add(turn.index, 1), zeros));
            b.set(gap_length, zeros);
        });
    });
    b.repeat(8, |turn| {
        let mut text = Writer {
            b,
            buffer,
            length: b.get(length),
        };
        let into_gap = b.sub(turn.index, b.get(gap_start));
        b.when(into_gap.below(b.get(gap_length)), || {
            let mut text = text;
            text.put_if(into_gap.zero(), b':'.into());
            text.put_if(turn.index.is(7), b':'.into());
            b.set(length, text.length);
            b.goto(turn.next);
        });
        text.put_if(turn.index.nonzero(), b':'.into());
        let group = group(turn.index);
        for shift in [12, 8, 4] {
            let leading = b.lshr(group, shift);
            text.put_if(leading.nonzero(), digit(b, b.and(leading, 0xf)));
        }
        text.put(digit(b, b.and(group, 0xf)));
        b.set(length, text.length);
    });
    Writer {
        b,
        buffer,
        length: b.get(length),
    }
    .put(0.into());
}

/// Appends characters without branching.
#[derive(Clone, Copy)]
struct Writer<'b> {
    b: &'b Builder<'b>,
    buffer: Operand,
    length: Operand,
}

impl Writer<'_> {
    fn put(&mut self, character: Operand) {
        self.write(character, 1.into());
    }

    fn put_if(&mut self, test: Test, character: Operand) {
        self.write(character, self.b.truth(test));
    }

    /// A character that is not counted is overwritten by the next.
    fn write(&mut self, character: Operand, counted: Operand) {
        let b = self.b;
        let at = b.add(self.buffer, b.and(self.length, BUFFER - 1));
        b.store(at, 0, Width::W8, character);
        self.length = b.add(self.length, counted);
    }
}
