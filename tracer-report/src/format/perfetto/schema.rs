//! The few messages of Perfetto's trace format that we write, with those of their fields that we
//! use. Text is held as bytes, which are the same on the wire, and is always valid UTF-8.

use prost::Message;

/// A file is one `Trace`, and so is any run of them: that lets us write a packet at a time.
#[derive(Message)]
struct Trace {
    #[prost(message, required, tag = "1")]
    packet: TracePacket,
}

#[derive(Message)]
struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "60")]
    track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub struct TrackEvent {
    #[prost(message, repeated, tag = "4")]
    pub debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    pub kind: i32,
    #[prost(uint64, tag = "11")]
    pub track_uuid: u64,
    #[prost(bytes = "vec", tag = "23")]
    pub name: Vec<u8>,
    #[prost(fixed64, optional, tag = "47")]
    pub flow_id: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub terminating_flow_id: Option<u64>,
}

/// `TrackEvent.Type`
#[derive(Clone, Copy)]
pub enum EventType {
    Begin = 1,
    End = 2,
    Instant = 3,
}

/// It has one of the values.
#[derive(Message)]
pub struct DebugAnnotation {
    #[prost(uint64, optional, tag = "3")]
    pub uint_value: Option<u64>,
    #[prost(int64, optional, tag = "4")]
    pub int_value: Option<i64>,
    #[prost(double, optional, tag = "5")]
    pub double_value: Option<f64>,
    #[prost(bytes = "vec", optional, tag = "6")]
    pub string_value: Option<Vec<u8>>,
    #[prost(uint64, optional, tag = "7")]
    pub pointer_value: Option<u64>,
    #[prost(string, tag = "10")]
    pub name: String,
}

#[derive(Message)]
pub struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub uuid: u64,
    #[prost(bytes = "vec", tag = "2")]
    pub name: Vec<u8>,
    #[prost(message, optional, tag = "3")]
    pub process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub parent_uuid: u64,
}

#[derive(Message)]
pub struct ProcessDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(bytes = "vec", tag = "6")]
    pub process_name: Vec<u8>,
}

#[derive(Message)]
pub struct ThreadDescriptor {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
    #[prost(bytes = "vec", tag = "5")]
    pub thread_name: Vec<u8>,
}

impl TracePacket {
    fn write(mut self, out: &mut Vec<u8>) {
        self.trusted_packet_sequence_id = 1;
        // It fails only for want of room, and a vector grows.
        let _ = Trace { packet: self }.encode(out);
    }
}

impl TrackEvent {
    pub fn named(name: Vec<u8>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }

    pub fn write(mut self, out: &mut Vec<u8>, kind: EventType, track: u64, time_ns: u64) {
        (self.kind, self.track_uuid) = (kind as i32, track);
        let packet = TracePacket {
            timestamp: Some(time_ns),
            track_event: Some(self),
            ..TracePacket::default()
        };
        packet.write(out);
    }

    pub fn write_slice(self, out: &mut Vec<u8>, track: u64, start_ns: u64, end_ns: u64) {
        self.write(out, EventType::Begin, track, start_ns);
        Self::default().write(out, EventType::End, track, end_ns);
    }
}

impl TrackDescriptor {
    pub fn write(self, out: &mut Vec<u8>) {
        let packet = TracePacket {
            track_descriptor: Some(self),
            ..TracePacket::default()
        };
        packet.write(out);
    }
}
