//! Pairs each `return` with its thread's `entry`. An entry is held until then, since only its
//! return shows that it is a slice.

use std::collections::{HashMap, HashSet, VecDeque};

use tracer_common::probe::{ProbeId, ProbeName};

use super::schema::{EventType, TrackEvent};
use crate::model::Firing;

/// How many entries are held, for one thread and for all. The oldest become instants.
const DEPTH: usize = 1 << 10;
const HELD: usize = 1 << 16;

#[derive(Default)]
pub struct Calls {
    /// By track. A thread that is in no call has no entry.
    threads: HashMap<u64, Stack>,
    held: usize,
    /// The providers whose returns the script traces.
    returning: HashSet<String>,
}

#[derive(Default)]
struct Stack {
    /// Innermost last.
    calls: VecDeque<Call>,
    /// To tell another clause on the same firing from another firing.
    latest: Option<(ProbeId, u64)>,
}

struct Call {
    probe: ProbeName,
    start_ns: u64,
    event: TrackEvent,
}

impl Call {
    fn is_ended_by(&self, probe: &ProbeName) -> bool {
        let own = &self.probe;
        (&own.function, &own.module, &own.provider)
            == (&probe.function, &probe.module, &probe.provider)
    }

    fn write_instant(self, out: &mut Vec<u8>, track: u64) {
        self.event
            .write(out, EventType::Instant, track, self.start_ns);
    }
}

impl Stack {
    fn repeats(&mut self, firing: &Firing) -> bool {
        let this = (firing.id, firing.time_ns);
        self.latest.replace(this) == Some(this)
    }
}

impl Calls {
    pub fn enter(&mut self, out: &mut Vec<u8>, track: u64, firing: &Firing, mut event: TrackEvent) {
        let probe = firing.probe;
        let syscall = probe.provider == "syscall";
        if syscall && matches!(&*probe.function, "exit" | "exit_group") {
            event.write(out, EventType::Instant, track, firing.time_ns);
            return self.leave_all(out, track, firing.time_ns);
        }
        let stack = self.threads.entry(track).or_default();
        if stack.repeats(firing)
            && let Some(call) = stack.calls.back_mut()
        {
            return (call.event.debug_annotations).append(&mut event.debug_annotations);
        }
        // System calls do not nest: the last one's return was not traced.
        let calls = &mut stack.calls;
        let unpaired = match calls.back() {
            Some(last) if syscall && last.probe.provider == "syscall" => calls.pop_back(),
            _ if calls.len() == DEPTH => calls.pop_front(),
            _ => None,
        };
        match unpaired {
            Some(call) => call.write_instant(out, track),
            None => self.held += 1,
        }
        calls.push_back(Call {
            probe: probe.clone(),
            start_ns: firing.time_ns,
            event,
        });
        if self.held > HELD {
            self.drop_older_half(out);
        }
    }

    pub fn leave(&mut self, out: &mut Vec<u8>, track: u64, firing: &Firing, mut event: TrackEvent) {
        if !self.returning.contains(&firing.probe.provider) {
            self.returning.insert(firing.probe.provider.clone());
        }
        let mut ended = self.take_from_entry(track, firing).into_iter();
        let Some(mut call) = ended.next() else {
            event.name.extend_from_slice(b":return");
            return event.write(out, EventType::Instant, track, firing.time_ns);
        };
        (call.event.debug_annotations).append(&mut event.debug_annotations);
        (call.event).write_slice(out, track, call.start_ns, firing.time_ns);
        ended.for_each(|unpaired| unpaired.write_instant(out, track));
    }

    /// Takes the call that this firing returns from, and those still open within it.
    fn take_from_entry(&mut self, track: u64, firing: &Firing) -> VecDeque<Call> {
        let Some(stack) = self.threads.get_mut(&track) else {
            return VecDeque::new();
        };
        let ends = |call: &Call| call.is_ended_by(firing.probe);
        let entry = stack.calls.iter().rposition(ends);
        let ended = match entry.filter(|_| !stack.repeats(firing)) {
            Some(entry) => stack.calls.split_off(entry),
            None => VecDeque::new(),
        };
        self.held -= ended.len();
        if stack.calls.is_empty() {
            self.threads.remove(&track);
        }
        ended
    }

    /// The thread has ended, or the trace has.
    fn leave_all(&mut self, out: &mut Vec<u8>, track: u64, end_ns: u64) {
        for mut call in self.threads.remove(&track).unwrap_or_default().calls {
            self.held -= 1;
            if self.returning.contains(&call.probe.provider) {
                call.event.name.extend_from_slice(b" (unfinished)");
                call.event.write_slice(out, track, call.start_ns, end_ns);
            } else {
                call.write_instant(out, track);
            }
        }
    }

    fn drop_older_half(&mut self, out: &mut Vec<u8>) {
        let calls = self.threads.values().flat_map(|stack| &stack.calls);
        let mut starts: Vec<_> = calls.map(|call| call.start_ns).collect();
        let (_, &mut median, _) = starts.select_nth_unstable(self.held / 2);
        self.threads.retain(|&track, stack| {
            while let Some(call) = stack.calls.pop_front_if(|call| call.start_ns <= median) {
                call.write_instant(out, track);
                self.held -= 1;
            }
            !stack.calls.is_empty()
        });
    }

    pub fn finish(&mut self, out: &mut Vec<u8>, end_ns: u64) {
        let tracks: Vec<_> = self.threads.keys().copied().collect();
        for track in tracks {
            self.leave_all(out, track, end_ns);
        }
    }
}
