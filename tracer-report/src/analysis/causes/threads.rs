//! Turns the rows about threads into [`History`].
//!
//! Each row has its thread's count of context switches. A count that jumps shows that rows are
//! missing, and the time that they covered becomes a gap.

use std::collections::HashMap;
use std::rc::Rc;

use super::history::{
    Ending, Entry, Event, Gap, History, Object, Place, Process, Queued, Sleep, Thread,
};
use crate::analysis::row::{EARLIER, Handles, Label, Row, UNFINISHED, name, space};
use crate::model::causes::Wait;

/// About what a new thread takes, with its process's arguments.
const THREAD_BYTES: usize = 512;
/// A thread can still wake another for a while after it has exited.
const AFTERLIFE_NS: u64 = 10_000_000_000;

/// The latest that is known of a thread.
pub struct Live {
    pub thread: Rc<Thread>,
    pub latest: Option<Place>,
    pub latest_ns: u64,
    /// Its count of switches when it last got a CPU, and when it was last woken.
    switches: u64,
    woken_at: Option<u64>,
    pub has_exited: bool,
    /// Shared by successive waits for one thing.
    object: Option<Rc<Object>>,
}

pub struct Threads {
    pub history: History,
    pub live: HashMap<u32, Live>,
    pub processes: HashMap<u32, Rc<Process>>,
    /// The last wait to end on each CPU, and on each lock.
    cpus: HashMap<u32, (Place, u32)>,
    locks: HashMap<(u32, u64), Place>,
    /// How many threads and locks may be known before those that are over are forgotten.
    sweep_at: usize,
}

fn new_process(pid: u32) -> Process {
    Process {
        pid,
        arguments: Default::default(),
        birth: None,
        ending: None.into(),
        child_wait: None.into(),
        signalled_ns: 0.into(),
    }
}

impl Live {
    fn new(thread: Thread, switches: u64) -> Self {
        Self {
            thread: thread.into(),
            latest: None,
            latest_ns: 0,
            switches,
            woken_at: None,
            has_exited: false,
            object: None,
        }
    }

    fn add(
        &mut self,
        history: &mut History,
        [start_ns, end_ns]: [u64; 2],
        stacks: Handles,
        event: Event,
        extra: usize,
    ) -> Place {
        let entry = Entry {
            start_ns,
            end_ns,
            previous: self.latest,
            thread: self.thread.clone(),
            stacks,
            event,
        };
        self.latest_ns = self.latest_ns.max(end_ns);
        *self.latest.insert(history.push(entry, extra))
    }

    fn add_gap(&mut self, history: &mut History, until_ns: u64) {
        let gap = if self.has_exited {
            Gap::Exiting
        } else {
            Gap::Lost
        };
        let times = [self.latest_ns.min(until_ns), until_ns];
        self.add(history, times, Handles::default(), Event::Gap(gap), 0);
    }

    fn rename(&mut self, comm: &[u8], process: Option<Rc<Process>>) {
        if process.is_some() || (!comm.is_empty() && *self.thread.comm != *comm) {
            self.thread = Rc::new(Thread {
                comm: name(comm),
                process: process.unwrap_or_else(|| self.thread.process.clone()),
                ..*self.thread
            });
        }
    }

    /// Also yields the bytes that it takes, if it is new.
    fn object(&mut self, row: Row) -> (Option<Rc<Object>>, usize) {
        let texts = [Label::Detail, Label::File, Label::Device].map(|it| row.text(it));
        let numbers =
            [Label::Space, Label::Address, Label::Variable, Label::Owner].map(|it| row.number(it));
        let length: usize = texts.iter().map(|text| text.len()).sum();
        if length == 0 && numbers == [0; 4] {
            return (None, 0);
        }
        let is_same = |it: &Rc<Object>| {
            [it.space, it.address, it.variable, it.owner.into()] == numbers
                && [&*it.detail, &it.file, &it.device] == texts
        };
        if self.object.as_ref().is_some_and(is_same) {
            return (self.object.clone(), 0);
        }
        let ([detail, file, device], [space, address, variable, owner]) =
            (texts.map(name), numbers);
        let object = Object {
            detail,
            file,
            device,
            space,
            address,
            variable,
            owner: owner as u32,
        };
        self.object = Some(object.into());
        (self.object.clone(), 2 * size_of::<Object>() + length)
    }
}

fn times(row: Row) -> [u64; 2] {
    let end = row.number(Label::Time);
    [end.saturating_sub(row.number(Label::Length)), end]
}

impl Threads {
    pub fn new(history: u64) -> Self {
        Self {
            history: History::new(history),
            live: HashMap::new(),
            processes: HashMap::new(),
            cpus: HashMap::new(),
            locks: HashMap::new(),
            sweep_at: 0,
        }
    }

    /// The thread that a row is about. If it is new to us, its past has been lost.
    pub fn of(&mut self, tid: u32, row: Row) -> (&mut Live, &mut History) {
        let (history, processes) = (&mut self.history, &mut self.processes);
        let live = self.live.entry(tid).or_insert_with(|| {
            let pid = row.number(Label::Pid) as u32;
            let thread = Thread {
                tid,
                comm: name(row.text(Label::Comm)),
                process: processes
                    .entry(pid)
                    .or_insert_with(|| new_process(pid).into())
                    .clone(),
                is_selected: row.is(Label::Selected),
                is_kernels: row.is(Label::System),
                birth: None,
            };
            let mut live = Live::new(thread, row.number(Label::Switches));
            if row.number(Label::Partial) & EARLIER == 0 {
                live.add_gap(history, times(row)[0]);
            }
            live
        });
        live.rename(row.text(Label::Comm), None);
        (live, history)
    }

    /// The latest entry of a thread that is running now, after this many switches.
    pub fn running(&mut self, tid: u32, switches: u64, now_ns: u64) -> Option<Place> {
        let live = self.live.get_mut(&tid)?;
        if switches > live.switches || live.woken_at == Some(switches) {
            live.add_gap(&mut self.history, now_ns);
            (live.switches, live.woken_at) = (switches, None);
        }
        live.latest
    }

    /// A thread that was there at the start, or has just been born.
    pub fn found(&mut self, row: Row) {
        let tid = row.subject() as u32;
        let is_known = self.live.get(&tid).is_some_and(|it| !it.has_exited);
        if !is_known {
            self.live.remove(&tid);
        }
        let (live, history) = self.of(tid, row);
        live.thread = Rc::new(Thread {
            is_selected: row.is(Label::Selected),
            is_kernels: row.is(Label::System),
            comm: live.thread.comm.clone(),
            process: live.thread.process.clone(),
            ..*live.thread
        });
        if !is_known {
            live.add(
                history,
                times(row),
                Handles::default(),
                Event::Found,
                THREAD_BYTES,
            );
        }
    }

    /// The row is its creator's, and its `pid` is the new thread's.
    pub fn born(&mut self, row: Row) {
        let [tid, pid, creator] = [
            row.subject(),
            row.number(Label::Pid),
            row.number(Label::Tid),
        ]
        .map(|it| it as u32);
        let now_ns = row.number(Label::Time);
        let latest = self.running(creator, row.number(Label::Switches), now_ns);
        let Some(parent) = self.live.get(&creator).map(|it| it.thread.clone()) else {
            self.live.remove(&tid);
            return;
        };
        let mut process = parent.process.clone();
        if process.pid != pid {
            process = Rc::new(Process {
                arguments: process.arguments.clone(),
                birth: Some((now_ns, process.pid)),
                ..new_process(pid)
            });
            self.processes.insert(pid, process.clone());
        }
        let thread = Thread {
            tid,
            comm: parent.comm.clone(),
            process,
            is_selected: parent.is_selected,
            is_kernels: parent.is_kernels,
            birth: Some((now_ns, creator)),
        };
        let mut live = Live::new(thread, 0);
        live.add(
            &mut self.history,
            [now_ns; 2],
            Handles::default(),
            Event::Birth(latest),
            THREAD_BYTES,
        );
        self.live.insert(tid, live);
        self.sweep(now_ns);
    }

    pub fn signalled(&mut self, row: Row) {
        if let Some(process) = self.processes.get(&(row.subject() as u32)) {
            process.signalled_ns.set(row.number(Label::Time));
        }
    }

    /// Its process has started another program.
    pub fn executed(&mut self, row: Row) {
        let (live, _) = self.of(row.subject() as u32, row);
        let process = Rc::new(Process {
            arguments: name(row.text(Label::Arguments)).into(),
            birth: live.thread.process.birth,
            ..new_process(row.number(Label::Pid) as u32)
        });
        live.rename(row.text(Label::Comm), Some(process.clone()));
        self.processes.insert(process.pid, process);
    }

    pub fn described(&mut self, row: Row) {
        if let Some(live) = self.live.get(&(row.subject() as u32)) {
            live.thread
                .process
                .arguments
                .replace(name(row.text(Label::Arguments)));
        }
    }

    pub fn slept(&mut self, row: Row) {
        let ([start_ns, end_ns], switches) = (times(row), row.number(Label::Switches));
        let (wait, partial) = (
            Wait::named(row.text(Label::Cause)),
            row.number(Label::Partial),
        );
        let ending = match row.text(Label::EndedBy) {
            _ if partial & UNFINISHED != 0 => Ending::NotYet,
            b"" => Ending::Unreported,
            b"thread" | b"packet" if row.is(Label::WakerExiting) => Ending::ExitingThread,
            b"thread" | b"packet" => Ending::Thread,
            b"timer" => Ending::Timer,
            other => Ending::Interrupt(Wait::named(other)),
        };
        let waker = self.running(
            row.number(Label::Waker) as u32,
            row.number(Label::WakerSwitches),
            end_ns,
        );
        let (live, history) = self.of(row.subject() as u32, row);
        let is_behind = switches > live.switches + 1 || live.woken_at.is_some();
        if is_behind && ending != Ending::NotYet {
            live.add_gap(history, start_ns);
        }
        // Where the kernel left out the wake-up, it gives no wait for a CPU either.
        live.woken_at =
            (ending != Ending::Unreported && ending != Ending::NotYet).then_some(switches);
        live.switches = switches;
        let (object, extra) = live.object(row);
        let is_private = row.number(Label::Space) == space::PROCESS;
        let lock = (
            if is_private {
                live.thread.process.pid
            } else {
                0
            },
            row.number(Label::Address),
        );
        let sleep = Sleep {
            wait,
            ending,
            is_direct: row.is(Label::Direct),
            began_earlier: partial & EARLIER != 0,
            waker,
            earlier_on_lock: (wait == Wait::Lock)
                .then(|| self.locks.get(&lock).copied())
                .flatten(),
            object,
        };
        let Some(live) = self.live.get_mut(&(row.subject() as u32)) else {
            return;
        };
        let place = live.add(
            &mut self.history,
            [start_ns, end_ns],
            row.stacks(),
            Event::Sleep(sleep),
            extra,
        );
        if wait == Wait::Child && ending == Ending::ExitingThread {
            live.thread.process.child_wait.set(Some(place));
        }
        if wait == Wait::Lock && waker.is_some() {
            self.locks.insert(lock, place);
            self.sweep(end_ns);
        }
    }

    pub fn waited(&mut self, row: Row) {
        let (tid, cpu) = (row.subject() as u32, row.number(Label::Cpu) as u32);
        let earlier = self.cpus.get(&cpu).copied();
        let is_unfinished = row.number(Label::Partial) & UNFINISHED != 0;
        let (live, history) = self.of(tid, row);
        let switches = row.number(Label::Switches);
        let is_whole = match live.woken_at.take() {
            Some(then) => then == switches,
            None => !row.is(Label::Woken) && switches <= live.switches + 1,
        };
        if !is_whole && !is_unfinished {
            live.add_gap(history, times(row)[0]);
        }
        live.switches = switches;
        let (object, extra) = live.object(row);
        let queued = Queued {
            throttled_ns: row.number(Label::Throttled),
            earlier_on_cpu: earlier.map(|it| it.0).filter(|_| !is_unfinished),
            follows_directly: earlier
                .is_some_and(|it| u64::from(it.1) == row.number(Label::Previous)),
            is_unfinished,
            object,
        };
        let place = live.add(
            history,
            times(row),
            row.stacks(),
            Event::Queued(queued),
            extra,
        );
        self.cpus.insert(cpu, (place, tid));
    }

    pub fn sampled(&mut self, row: Row) {
        if let Some(live) = self.live.get_mut(&(row.subject() as u32)) {
            // A sample does not show that the thread has been running since its last entry.
            let latest_ns = live.latest_ns;
            live.add(
                &mut self.history,
                times(row),
                row.stacks(),
                Event::Sample,
                0,
            );
            live.latest_ns = latest_ns;
        }
    }

    pub fn exited(&mut self, row: Row) {
        let tid = row.subject() as u32;
        self.running(tid, row.number(Label::Switches), row.number(Label::Time));
        let (live, history) = self.of(tid, row);
        let place = live.add(history, times(row), Handles::default(), Event::Exit, 0);
        live.has_exited = true;
        let ending = &live.thread.process.ending;
        if row.is(Label::EndsProcess) && ending.get().is_none() {
            ending.set(Some(place));
        }
    }

    fn sweep(&mut self, now_ns: u64) {
        if self.live.len() + self.locks.len() < self.sweep_at {
            return;
        }
        self.live
            .retain(|_, it| !it.has_exited || it.latest_ns + AFTERLIFE_NS > now_ns);
        self.locks
            .retain(|_, place| self.history.get(*place).is_some());
        self.processes
            .retain(|_, process| Rc::strong_count(process) > 1);
        self.sweep_at = 2 * (self.live.len() + self.locks.len()) + 1024;
    }
}
