//! The kernel's own count of what each block device has done.

use std::ops::{AddAssign, Sub};

/// Major and minor.
pub type DiskNumber = (u32, u32);

/// Bytes. They are signed so that one count can be taken from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub read: i64,
    /// As the kernel counts it, this includes ranges that were zeroed.
    pub written: i64,
    pub discarded: i64,
}

impl Traffic {
    /// Leaves out discards, which can cover a whole disk and move no data.
    pub fn moved(self) -> i64 {
        self.read.abs() + self.written.abs()
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.read += other.read;
        self.written += other.written;
        self.discarded += other.discarded;
    }
}

impl Sub for Traffic {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            read: self.read - other.read,
            written: self.written - other.written,
            discarded: self.discarded - other.discarded,
        }
    }
}

/// A line of `/proc/diskstats`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskTotals {
    pub name: String,
    pub number: DiskNumber,
    /// For a partition, its disk, whose totals include it. Otherwise the same as `number`.
    pub whole: DiskNumber,
    pub traffic: Traffic,
    pub flushes: i64,
}
