//! The latest events of every thread, in a fixed amount of memory.
//!
//! All threads share one queue, from which the oldest entries fall. Each entry points back to its
//! thread's previous one, and a sleep also to its waker's latest. Time between two entries of a thread
//! was spent running.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::rc::Rc;

use crate::analysis::row::Handles;
use crate::model::causes::{Name, Wait, Who};

/// An entry's place among all that there have been, from 1.
pub type Place = NonZeroU64;

/// One program that a process runs.
pub struct Process {
    pub pid: u32,
    pub arguments: RefCell<Name>,
    /// When the process was made, and by which other, if that was seen.
    pub birth: Option<(u64, u32)>,
    /// The exit of the thread that ended it.
    pub ending: Cell<Option<Place>>,
    /// The last sleep of any of its threads that a child's exit ended.
    pub child_wait: Cell<Option<Place>>,
    /// When its parent last sent it a signal, or 0.
    pub signalled_ns: Cell<u64>,
}

/// A thread, for as long as it has one name.
pub struct Thread {
    pub tid: u32,
    pub comm: Name,
    pub process: Rc<Process>,
    pub is_selected: bool,
    pub is_kernels: bool,
    /// When it was made, and by which thread, if that was seen.
    pub birth: Option<(u64, u32)>,
}

impl Thread {
    pub fn who(&self) -> Who {
        Who {
            tid: self.tid,
            pid: self.process.pid,
            comm: self.comm.clone(),
            arguments: self.process.arguments.borrow().clone(),
        }
    }
}

/// What a wait was about.
#[derive(Default, PartialEq)]
pub struct Object {
    pub detail: Name,
    pub file: Name,
    pub device: Name,
    pub space: u64,
    pub address: u64,
    pub variable: u64,
    pub owner: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Thread,
    ExitingThread,
    Timer,
    /// Another interrupt, for this.
    Interrupt(Wait),
    Unreported,
    NotYet,
}

pub struct Sleep {
    pub wait: Wait,
    pub ending: Ending,
    /// Whether the kernel counted it as a wait for I/O.
    pub is_direct: bool,
    pub began_earlier: bool,
    pub waker: Option<Place>,
    /// The last sleep before this one to be ended on the same lock.
    pub earlier_on_lock: Option<Place>,
    pub object: Option<Rc<Object>>,
}

pub struct Queued {
    pub throttled_ns: u64,
    /// The wait that ended before this one on the same CPU, and whether its thread kept the CPU
    /// until this one got it.
    pub earlier_on_cpu: Option<Place>,
    pub follows_directly: bool,
    pub is_unfinished: bool,
    pub object: Option<Rc<Object>>,
}

pub enum Event {
    Sleep(Sleep),
    Queued(Queued),
    Sample,
    /// It was there when tracing began.
    Found,
    /// With its creator's latest entry.
    Birth(Option<Place>),
    Exit,
    /// Nothing is known of this time, for this reason.
    Gap(Gap),
}

#[derive(Clone, Copy)]
pub enum Gap {
    Lost,
    Exiting,
}

pub struct Entry {
    pub start_ns: u64,
    pub end_ns: u64,
    pub previous: Option<Place>,
    pub thread: Rc<Thread>,
    pub stacks: Handles,
    pub event: Event,
}

pub struct History {
    entries: VecDeque<Entry>,
    /// For each entry that brought more with it, its place and about how many bytes.
    extras: VecDeque<(Place, usize)>,
    extra_bytes: usize,
    limit: usize,
    dropped: u64,
    /// No entry that has been dropped ended after this.
    pub forgotten_ns: u64,
}

impl History {
    pub fn new(bytes: u64) -> Self {
        let (limit, mut entries) = (bytes as usize, VecDeque::new());
        // Pages are not touched until they are used. Growing by doubling could pass the limit.
        let _ = entries.try_reserve_exact(limit / size_of::<Entry>() * 3 / 4);
        Self {
            entries,
            extras: VecDeque::new(),
            extra_bytes: 0,
            limit,
            dropped: 0,
            forgotten_ns: 0,
        }
    }

    /// `extra` is the bytes of what it is the first to point to. A quarter of the limit is for those.
    pub fn push(&mut self, entry: Entry, extra: usize) -> Place {
        while self.entries.len() >= self.limit / size_of::<Entry>() * 3 / 4
            || (self.extra_bytes > self.limit / 4 && !self.entries.is_empty())
        {
            self.drop_oldest();
        }
        let place = Place::MIN.saturating_add(self.dropped + self.entries.len() as u64);
        self.entries.push_back(entry);
        if extra > 0 {
            self.extras.push_back((place, extra));
            self.extra_bytes += extra;
        }
        place
    }

    fn drop_oldest(&mut self) {
        let end_ns = self.entries.pop_front().map_or(0, |entry| entry.end_ns);
        self.forgotten_ns = self.forgotten_ns.max(end_ns);
        self.dropped += 1;
        if let Some((_, bytes)) = self.extras.pop_front_if(|it| it.0.get() <= self.dropped) {
            self.extra_bytes -= bytes;
        }
    }

    /// `None` once it has been dropped.
    pub fn get(&self, place: Place) -> Option<&Entry> {
        self.entries
            .get(place.get().checked_sub(self.dropped + 1)? as usize)
    }
}
