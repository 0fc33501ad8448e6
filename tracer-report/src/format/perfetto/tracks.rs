//! The tracks of the timeline, each described in the file before its first event.

use std::collections::HashMap;

use super::schema::{ProcessDescriptor, ThreadDescriptor, TrackDescriptor};
use super::text_of;
use crate::model::Thread;

/// Past this many tracks we forget them all, and describe again those that are still in use.
const REMEMBERED: usize = 1 << 16;

/// The top two bits of a track's ID tell what the rest is made from.
const PROCESS: u64 = 1 << 62;
const THREAD: u64 = 2 << 62;
const CPU: u64 = 3 << 62;

#[derive(Default)]
pub struct Tracks {
    /// The name under which each process, thread and CPU was last described.
    names: HashMap<u64, Vec<u8>>,
    /// By parent and name.
    groups: HashMap<(u64, Vec<u8>), Vec<Lane>>,
    lanes: usize,
    last_lane: u64,
}

/// Slices on one track must not overlap. Perfetto shows sibling tracks of one name as one.
struct Lane {
    uuid: u64,
    free_from_ns: u64,
}

impl Tracks {
    /// A thread's own track. Idle threads, and those outside our PID namespace, have no number:
    /// they share their CPU's.
    pub fn of_thread(&mut self, out: &mut Vec<u8>, thread: Thread, cpu: u32) -> u64 {
        if self.names.len() + self.lanes > REMEMBERED {
            (self.names, self.groups, self.lanes) = Default::default();
        }
        let Thread { pid, tid, name } = thread;
        if tid == 0 {
            let uuid = CPU | u64::from(cpu);
            self.describe(out, uuid, b"", || TrackDescriptor {
                name: format!("CPU {cpu}").into(),
                ..TrackDescriptor::default()
            });
            return uuid;
        }
        let process_name = if pid == tid { name } else { b"" };
        self.describe(out, PROCESS | u64::from(pid), process_name, || {
            TrackDescriptor {
                process: Some(ProcessDescriptor {
                    pid,
                    process_name: text_of(process_name),
                }),
                ..TrackDescriptor::default()
            }
        });
        let uuid = THREAD | u64::from(pid) << 31 | u64::from(tid);
        self.describe(out, uuid, name, || TrackDescriptor {
            thread: Some(ThreadDescriptor {
                pid,
                tid,
                thread_name: text_of(name),
            }),
            ..TrackDescriptor::default()
        });
        uuid
    }

    /// Describes a track that is new or has a new name. An empty name never replaces one.
    fn describe(
        &mut self,
        out: &mut Vec<u8>,
        uuid: u64,
        name: &[u8],
        descriptor: impl FnOnce() -> TrackDescriptor,
    ) {
        let known = self.names.get(&uuid);
        if known.is_none_or(|known| known != name && !name.is_empty()) {
            self.names.insert(uuid, name.into());
            TrackDescriptor {
                uuid,
                ..descriptor()
            }
            .write(out);
        }
    }

    /// A track of this name under `parent` that is free for this stretch of time.
    pub fn lane(
        &mut self,
        out: &mut Vec<u8>,
        parent: u64,
        name: Vec<u8>,
        [start_ns, end_ns]: [u64; 2],
    ) -> u64 {
        let lanes = self.groups.entry((parent, name.clone())).or_default();
        if let Some(lane) = lanes.iter_mut().find(|lane| lane.free_from_ns <= start_ns) {
            lane.free_from_ns = end_ns;
            return lane.uuid;
        }
        self.lanes += 1;
        self.last_lane += 1;
        let uuid = self.last_lane;
        lanes.push(Lane {
            uuid,
            free_from_ns: end_ns,
        });
        let descriptor = TrackDescriptor {
            uuid,
            parent_uuid: parent,
            name,
            ..TrackDescriptor::default()
        };
        descriptor.write(out);
        uuid
    }
}
