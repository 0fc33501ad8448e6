//! `bufpolicy=ring`: keeps only the latest records, until tracing stops.

use std::collections::VecDeque;

use tracer_common::options::Options;

/// As in DTrace.
const DEFAULT_BYTES: u64 = 4 << 20;

pub struct Latest {
    /// The records, back to back.
    bytes: VecDeque<u8>,
    /// The length and the time of each.
    records: VecDeque<(u32, u64)>,
    most_bytes: usize,
    age_ns: u64,
    /// When the script called `exit`. Records grow no older after that.
    exit_ns: u64,
}

impl Latest {
    pub fn new(options: &Options) -> Option<Self> {
        options.keeps_latest.then(|| Self {
            bytes: VecDeque::new(),
            records: VecDeque::new(),
            most_bytes: options.bufsize.unwrap_or(DEFAULT_BYTES) as usize,
            age_ns: options.bufage.unwrap_or(u64::MAX),
            exit_ns: u64::MAX,
        })
    }

    pub fn keep(&mut self, record: &[u8], time_ns: u64, exits: bool) {
        if exits {
            self.exit_ns = self.exit_ns.min(time_ns);
        }
        while !self.records.is_empty() && self.bytes.len() + record.len() > self.most_bytes {
            self.drop_oldest();
        }
        self.bytes.extend(record);
        self.records.push_back((record.len() as u32, time_ns));
        self.drop_old(time_ns);
    }

    fn drop_old(&mut self, now_ns: u64) {
        let time_ns = now_ns.min(self.exit_ns).saturating_sub(self.age_ns);
        while self.records.front().is_some_and(|it| it.1 < time_ns) {
            self.drop_oldest();
        }
    }

    fn drop_oldest(&mut self) {
        let length = self.records.pop_front().map_or(0, |it| it.0);
        self.bytes.drain(..length as usize);
    }

    /// Hands over the records, oldest first. `now_ns` is when tracing stopped.
    pub fn replay<E>(
        mut self,
        now_ns: u64,
        mut take: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.drop_old(now_ns);
        let mut rest = &*self.bytes.make_contiguous();
        self.records.iter().try_for_each(|&(length, _)| {
            take(rest.split_off(..length as usize).unwrap_or_default())
        })
    }
}
