//! Records that wait for their speculation to be committed or discarded.

use std::collections::HashMap;

pub struct Speculations {
    buffers: HashMap<u32, Buffer>,
    /// The bytes that each buffer may hold.
    capacity: u64,
    overflowed: u64,
}

#[derive(Default)]
struct Buffer {
    records: Vec<Box<[u8]>>,
    size: u64,
}

impl Speculations {
    pub fn new(capacity: u64) -> Self {
        Self {
            buffers: HashMap::new(),
            capacity,
            overflowed: 0,
        }
    }

    pub fn hold(&mut self, speculation: u32, record: &[u8]) {
        let buffer = self.buffers.entry(speculation).or_default();
        let size = buffer.size + record.len() as u64;
        if size > self.capacity {
            self.overflowed += 1;
        } else {
            buffer.size = size;
            buffer.records.push(record.into());
        }
    }

    pub fn take(&mut self, speculation: u32) -> Vec<Box<[u8]>> {
        self.buffers
            .remove(&speculation)
            .unwrap_or_default()
            .records
    }

    pub fn is_empty(&self) -> bool {
        self.buffers.is_empty()
    }

    /// How many records found their buffer full.
    pub fn overflowed(&self) -> u64 {
        self.overflowed
    }
}
