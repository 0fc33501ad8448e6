//! The results of `tracer pcie`: root ports, their devices, and the traffic through them.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// The order of [`Traffic::bytes`]. Inbound is what a device starts, and outbound what a CPU does.
const FLOWS: [&str; 4] = [
    "inbound_read",
    "inbound_write",
    "outbound_read",
    "outbound_write",
];

/// A root port, such as `0000:00:05.0`; or a root bus, such as `0000:00`, for the devices that sit
/// on it with no port between.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub name: String,
    /// The root bus that it is on.
    pub bus: String,
    pub link: Option<Link>,
    /// The best that the port could do.
    pub best_link: Option<Link>,
    /// Without bridges and switches.
    pub devices: Vec<Device>,
}

/// The names of its members are those in JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Device {
    pub address: String,
    pub class: &'static str,
    /// Vendor and device, as `8086:0a54`.
    pub id: String,
    pub driver: Option<String>,
    pub disks: Vec<String>,
    pub interfaces: Vec<String>,
    /// Whether it can move data past the kernel's network stack.
    #[serde(skip)]
    pub rdma: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub gigatransfers: f64,
    pub width: u32,
}

impl Link {
    /// Bytes a second in each direction, after line coding and before packet headers.
    pub fn peak(self) -> f64 {
        let coding = match self.gigatransfers {
            ..8.0 => 8.0 / 10.0,
            8.0..64.0 => 128.0 / 130.0,
            _ => 242.0 / 256.0,
        };
        self.gigatransfers * 1e9 * coding / 8.0 * f64::from(self.width)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} GT/s x{}", self.gigatransfers, self.width)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CountedBy {
    Hardware,
    Software,
}

impl CountedBy {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hardware => "hardware",
            Self::Software => "software",
        }
    }
}

/// One port in one interval.
#[derive(Clone, Debug, PartialEq)]
pub struct Traffic {
    pub port: String,
    pub source: CountedBy,
    /// Inbound reads and writes, then outbound reads and writes. `None` for what cannot be seen.
    pub bytes: [Option<u64>; 4],
    /// The share of the time that hardware counters ran.
    pub running: f64,
    /// The one link that all of it crossed.
    pub link: Option<Link>,
    pub devices: Vec<Device>,
    /// The devices whose traffic is left out, wholly or in part.
    pub unseen: Vec<String>,
}

/// One direction of a port's traffic.
pub(crate) struct Flow {
    pub name: &'static str,
    pub bytes: Option<u64>,
    /// Bytes a second.
    pub rate: Option<f64>,
    /// Of the link's peak rate.
    pub share: Option<f64>,
}

impl Traffic {
    pub(crate) fn flows(&self, elapsed: Duration) -> impl Iterator<Item = Flow> {
        FLOWS.into_iter().zip(self.bytes).map(move |(name, bytes)| {
            let rate = bytes.map(|bytes| bytes as f64 / elapsed.as_secs_f64());
            let share = rate.zip(self.link).map(|(rate, link)| rate / link.peak());
            Flow {
                name,
                bytes,
                rate,
                share,
            }
        })
    }
}
