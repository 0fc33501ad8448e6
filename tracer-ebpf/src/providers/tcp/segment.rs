//! What a probe knows of the segment that it fires for, or that a change of state implies.

use super::{BARE_HEADER, TcpFact, bytes_received, listeners, state};
use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::Event;
use crate::providers::Named;
use crate::read::access::Pointer;

pub struct Segment {
    pub socket: Pointer,
    /// The addresses of its `sk_buff` and its header, or 0 where the kernel does not show them.
    pub packet: Operand,
    pub header: Operand,
    /// With its header.
    pub length: Operand,
    /// What the flags must have been, if there is no header.
    pub flags: u32,
    pub outbound: bool,
    /// The state that the socket leaves, and the one that it is about to be given.
    pub change: Option<[Operand; 2]>,
}

impl Segment {
    pub fn implied(socket: Pointer, flags: u32) -> Self {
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

    pub fn of(b: &Builder, socket: Pointer, packet: Pointer) -> Self {
        let header = b.add(b.field(packet, "head"), b.field(packet, "transport_header"));
        let end = b.add(b.field(packet, "data"), b.field(packet, "len"));
        Self {
            packet: b.address(packet),
            header,
            length: b.sub(end, header),
            ..Self::implied(socket, 0)
        }
    }

    pub fn outbound(self) -> Self {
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
            fact => return listeners::fact(b, self.socket, fact),
        })
    }
}
