//! Follows an operation backwards from its end.
//!
//! A sleep that another thread ended is replaced by that thread's history over the same time, and so
//! on down. Every moment of the operation thus falls in exactly one [`Piece`].

use std::collections::HashMap;
use std::rc::Rc;

use super::history::{Ending, Entry, Event, Gap, History, Object, Place, Queued, Sleep, Thread};
use super::threads::Live;
use crate::analysis::row::Handles;
use crate::model::causes::{Cause, Name, Wait};

/// How many entries may lie between a wait that ran out of time and its repetition.
const MOST_BETWEEN_WAITS: u32 = 16;

/// A thread that waits while the walk is in another.
pub struct Hop<'h> {
    pub entry: &'h Entry,
    pub sleep: &'h Sleep,
    pub times: [u64; 2],
    /// The one that waits for this one, as a place in [`Walk::hops`].
    pub above: Option<usize>,
}

/// Why no more is known of some time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Doubt {
    Forgotten,
    Lost,
    Exiting,
    Unreported,
    StillWaiting(Wait),
    Interrupt(Wait),
    UnseenWaker,
    Deadlock,
    DeadOwner(u32),
}

#[derive(Clone)]
pub enum About<'h> {
    Nothing,
    Object(&'h Rc<Object>),
    /// The thread that had the CPU.
    Behind(&'h Name),
    /// The thread's own clean-up, after it has exited.
    Exit,
    Doubt(Doubt),
}

pub struct Piece<'h> {
    pub times: [u64; 2],
    pub cause: Cause,
    pub thread: &'h Rc<Thread>,
    pub stacks: Handles,
    pub about: About<'h>,
    pub hop: Option<usize>,
}

/// Some time of one thread that has yet to be divided.
#[derive(Clone, Copy)]
struct Span<'h> {
    /// An entry from which to look backwards. It is the thread's last before the end, or a later one.
    place: Option<Place>,
    /// To whom the time is charged if no entry says.
    thread: &'h Rc<Thread>,
    from: u64,
    to: u64,
    hop: Option<usize>,
}

pub struct Walk<'h, 'p> {
    history: &'h History,
    live: &'h HashMap<u32, Live>,
    pub hops: Vec<Hop<'h>>,
    pending: Vec<Span<'h>>,
    take: &'p mut dyn FnMut(&[Hop<'h>], Piece<'h>),
}

impl<'h, 'p> Walk<'h, 'p> {
    pub fn new(
        history: &'h History,
        live: &'h HashMap<u32, Live>,
        take: &'p mut dyn FnMut(&[Hop<'h>], Piece<'h>),
    ) -> Self {
        Self {
            history,
            live,
            hops: Vec::new(),
            pending: Vec::new(),
            take,
        }
    }

    pub fn run(&mut self, thread: &'h Rc<Thread>, place: Option<Place>, [from, to]: [u64; 2]) {
        self.pending.push(Span {
            place,
            thread,
            from,
            to,
            hop: None,
        });
        while let Some(span) = self.pending.pop() {
            self.divide(span);
        }
    }

    fn emit(&mut self, span: Span<'h>, cause: Cause, stacks: Handles, about: About<'h>) {
        if span.from < span.to {
            let piece = Piece {
                times: [span.from, span.to],
                cause,
                thread: span.thread,
                stacks,
                about,
                hop: span.hop,
            };
            (self.take)(&self.hops, piece);
        }
    }

    fn divide(&mut self, mut span: Span<'h>) {
        let mut samples = Vec::new();
        while span.from < span.to {
            let Some(entry) = span.place.and_then(|place| self.history.get(place)) else {
                let known_from = span
                    .place
                    .map_or(0, |_| self.history.forgotten_ns)
                    .clamp(span.from, span.to);
                self.ran(span.since(known_from), &samples, About::Nothing);
                let rest = span.until(known_from);
                return self.emit(
                    rest,
                    Cause::Unknown,
                    Handles::default(),
                    About::Doubt(Doubt::Forgotten),
                );
            };
            let place = std::mem::replace(&mut span.place, entry.previous);
            if entry.start_ns >= span.to && !matches!(entry.event, Event::Birth(_)) {
                span.thread = &entry.thread;
                continue;
            }
            if matches!(entry.event, Event::Sample | Event::Found) && entry.end_ns > span.from {
                samples.extend(matches!(entry.event, Event::Sample).then_some(entry.stacks));
                continue;
            }
            let end = entry.end_ns.clamp(span.from, span.to);
            let about = if matches!(entry.event, Event::Exit) {
                About::Exit
            } else {
                About::Nothing
            };
            self.ran(span.since(end), &samples, about);
            samples.clear();
            (span.to, span.thread) = (end, &entry.thread);
            let own = span.since(entry.start_ns);
            span.to = own.from;
            match &entry.event {
                Event::Birth(creator) => {
                    span.place = *creator;
                    span.thread = self.thread_at(*creator).unwrap_or(span.thread);
                }
                _ if own.from == own.to => {}
                Event::Sleep(sleep) => self.slept(entry, sleep, Span { place, ..own }, &mut span),
                Event::Queued(queued) => self.queued(entry, queued, own),
                Event::Gap(gap) => {
                    let doubt = match gap {
                        Gap::Lost => Doubt::Lost,
                        Gap::Exiting => Doubt::Exiting,
                    };
                    self.emit(own, Cause::Unknown, Handles::default(), About::Doubt(doubt));
                }
                Event::Sample | Event::Found | Event::Exit => {}
            }
        }
    }

    fn thread_at(&self, place: Option<Place>) -> Option<&'h Rc<Thread>> {
        Some(&self.history.get(place?)?.thread)
    }

    /// The samples, which are latest first, share the time equally.
    fn ran(&mut self, span: Span<'h>, samples: &[Handles], about: About<'h>) {
        let count = samples.len().max(1) as u128;
        let edge = |index: u128| span.to - (u128::from(span.to - span.from) * index / count) as u64;
        for index in 0..count {
            let stacks = samples.get(index as usize).copied().unwrap_or_default();
            self.emit(
                span.since(edge(index + 1)).until(edge(index)),
                Cause::Running,
                stacks,
                about.clone(),
            );
        }
    }

    fn queued(&mut self, entry: &'h Entry, queued: &'h Queued, span: Span<'h>) {
        let whole = u128::from(entry.end_ns - entry.start_ns);
        let throttled = (u128::from(queued.throttled_ns).min(whole)
            * u128::from(span.to - span.from)
            / whole) as u64;
        let about = queued.object.as_ref().map_or(About::Nothing, About::Object);
        self.emit(
            span.until(span.from + throttled),
            Cause::Throttled,
            entry.stacks,
            about,
        );

        let (mut span, mut later) = (span.since(span.from + throttled), queued);
        while span.from < span.to
            && let Some(earlier) = later
                .earlier_on_cpu
                .and_then(|place| self.history.get(place))
            && let Event::Queued(queued) = &earlier.event
        {
            let about = match later.follows_directly {
                true => About::Behind(&earlier.thread.comm),
                false => About::Nothing,
            };
            self.emit(
                span.since(earlier.end_ns),
                Cause::Runnable,
                entry.stacks,
                about,
            );
            (span, later) = (span.until(earlier.end_ns), queued);
        }
        self.emit(span, Cause::Runnable, entry.stacks, About::Nothing);
    }

    /// `rest` is the thread's time before the sleep, of which this can take more.
    fn slept(
        &mut self,
        entry: &'h Entry,
        sleep: &'h Sleep,
        mut span: Span<'h>,
        rest: &mut Span<'h>,
    ) {
        let own_place = span.place;
        let is_leaf = sleep.wait == Wait::Memory || (sleep.wait == Wait::Disk && sleep.is_direct);
        if sleep.ending == Ending::NotYet && !is_leaf && self.follow_owner(entry, sleep, span) {
            return;
        }
        if sleep.ending == Ending::Timer
            && let Some((place, end_ns)) = self.last_child_wait(entry)
        {
            (rest.place, rest.to) = (Some(place), end_ns.clamp(span.from, span.to));
            return self.leaf(entry, sleep, span.since(rest.to));
        }
        let Some(waker) = sleep.waker.filter(|_| !is_leaf) else {
            return self.leaf(entry, sleep, span);
        };
        let start_ns = self.start_of_child(entry, sleep, waker, rest.from);
        match start_ns.filter(|&it| it < span.from) {
            // What this thread did meanwhile was beside the point.
            Some(start_ns) => rest.to = start_ns,
            None => self.absorb_time_outs(sleep, rest),
        }
        span.from = rest.to;
        span.hop = Some(self.hop(entry, sleep, span));
        // The thread that woke it may be only the last to die. Another ended the process.
        if sleep.ending == Ending::ExitingThread
            && let Some(thread) = self.thread_at(Some(waker))
            && thread.process.pid != entry.thread.process.pid
            && let Some(place) = thread
                .process
                .ending
                .get()
                .filter(|&it| Some(it) < own_place)
            && let Some(ending) = self.history.get(place)
        {
            self.follow(Some(place), span.until(ending.end_ns));
            span = span.since(ending.end_ns);
        }
        // Between two wake-ups on one lock, the second waker held it.
        let mut later = sleep;
        while let Some(earlier) = later
            .earlier_on_lock
            .and_then(|place| self.history.get(place))
            && let Event::Sleep(sleep) = &earlier.event
            && earlier.end_ns > span.from
        {
            self.follow(later.waker, span.since(earlier.end_ns));
            (span, later) = (span.until(earlier.end_ns), sleep);
        }
        self.follow(later.waker, span);
    }

    fn hop(&mut self, entry: &'h Entry, sleep: &'h Sleep, span: Span<'h>) -> usize {
        self.hops.push(Hop {
            entry,
            sleep,
            times: [span.from, span.to],
            above: span.hop,
        });
        self.hops.len() - 1
    }

    fn follow(&mut self, place: Option<Place>, span: Span<'h>) {
        match self.thread_at(place) {
            _ if span.from == span.to => {}
            Some(thread) => self.pending.push(Span {
                place,
                thread,
                ..span
            }),
            None => self.emit(
                span,
                Cause::Unknown,
                Handles::default(),
                About::Doubt(Doubt::Forgotten),
            ),
        }
    }

    /// If the sleep was ended by the exit of a thread or process that the sleeper made since
    /// `from_ns`, when that set out: at its birth, or when the sleeper last told it to go on or to stop.
    fn start_of_child(
        &self,
        entry: &Entry,
        sleep: &Sleep,
        waker: Place,
        from_ns: u64,
    ) -> Option<u64> {
        let (child, own) = (self.thread_at(Some(waker))?, &entry.thread);
        let is_thread = child.process.pid == own.process.pid;
        let birth = match is_thread {
            true => child.birth.filter(|it| it.1 == own.tid),
            false => child.process.birth.filter(|it| it.1 == own.process.pid),
        };
        let (birth_ns, _) =
            birth.filter(|it| sleep.ending == Ending::ExitingThread && it.0 >= from_ns)?;
        // A thread that is joined only briefly may have been told to stop by a flag in memory.
        if is_thread && entry.end_ns.saturating_sub(birth_ns) / 4 > entry.end_ns - entry.start_ns {
            return None;
        }
        let is_order = |it: &&Entry| {
            matches!(&it.event, Event::Sleep(sleep) if !matches!(sleep.wait, Wait::Lock | Wait::Disk | Wait::Memory)
                && self.thread_at(sleep.waker).is_some_and(|waker| waker.tid == own.tid))
        };
        let past = || self.past(waker).take_while(|it| it.end_ns > birth_ns);
        // A child that polls, and stops at its next look, was waiting for the sleeper.
        let mut pauses = past().filter(|it| self.is_pause(it));
        if let (Some(last), Some(before)) = (pauses.next(), pauses.next())
            && before.end_ns < entry.start_ns
            && before.stacks.user == last.stacks.user
            && entry.end_ns.saturating_sub(last.end_ns) < last.end_ns - last.start_ns
        {
            return None;
        }
        let ordered_ns = past().find(is_order).map_or(birth_ns, |it| it.end_ns);
        let signalled_ns = child.process.signalled_ns.get();
        Some(match is_thread || signalled_ns > entry.end_ns {
            true => ordered_ns,
            false => ordered_ns.max(signalled_ns),
        })
    }

    /// Threads can hand work over in memory, as Go's do, to one that a timer has woken. So if a
    /// process ended as soon as one thread's long wait for a child did, the short sleeps of the
    /// others meanwhile were beside the point. Yields that wait, and when it ended.
    fn last_child_wait(&self, pause: &Entry) -> Option<(Place, u64)> {
        let process = &pause.thread.process;
        let place = process.child_wait.get()?;
        let (wait, ending) = (
            self.history.get(place)?,
            self.history.get(process.ending.get()?)?,
        );
        let Event::Sleep(sleep) = &wait.event else {
            return None;
        };
        let length = wait.end_ns - wait.start_ns;
        let is_cause = wait.thread.tid != pause.thread.tid
            && (wait.start_ns..wait.end_ns).contains(&pause.start_ns)
            && pause.end_ns - pause.start_ns < length / 4
            && ending.end_ns.saturating_sub(wait.end_ns) < length / 10
            && self.start_of_child(wait, sleep, sleep.waker?, 0)? <= wait.start_ns;
        is_cause.then_some((place, wait.end_ns))
    }

    /// A thread's entries, from this one backwards.
    fn past(&self, place: Place) -> impl Iterator<Item = &'h Entry> + use<'h> {
        let history = self.history;
        std::iter::successors(history.get(place), |it| history.get(it.previous?))
    }

    /// Whether it slept until a timer, or waited for a child that did, as a shell does for `sleep`.
    fn is_pause(&self, entry: &Entry) -> bool {
        let Event::Sleep(sleep) = &entry.event else {
            return false;
        };
        let is_timed =
            |it: &Entry| matches!(&it.event, Event::Sleep(it) if it.ending == Ending::Timer);
        let half_ns = (entry.end_ns - entry.start_ns) / 2;
        match (sleep.ending, sleep.waker) {
            (Ending::ExitingThread, Some(child)) => (self.past(child))
                .take(MOST_BETWEEN_WAITS as usize)
                .any(|it| is_timed(it) && it.end_ns - it.start_ns > half_ns),
            _ => is_timed(entry),
        }
    }

    /// A thread that waits on a futex with a time limit, and at once waits there again, has been
    /// waiting all along for whoever wakes it in the end.
    fn absorb_time_outs(&self, sleep: &Sleep, rest: &mut Span<'h>) {
        let Some(address) = sleep
            .object
            .as_ref()
            .map(|it| it.address)
            .filter(|&it| it != 0)
        else {
            return;
        };
        let (mut place, mut queued_ns, mut between) = (rest.place, 0, 0);
        while rest.from < rest.to
            && between < MOST_BETWEEN_WAITS
            && let Some(earlier) = place.and_then(|place| self.history.get(place))
        {
            (place, between) = (earlier.previous, between + 1);
            let length = earlier.end_ns - earlier.start_ns;
            match &earlier.event {
                Event::Birth(_) => return,
                Event::Queued(_) => queued_ns += length,
                // A condition variable has two futexes, side by side.
                Event::Sleep(it)
                    if it
                        .object
                        .as_ref()
                        .is_some_and(|it| it.address.abs_diff(address) <= 4) =>
                {
                    let pause = rest.to.saturating_sub(earlier.end_ns + queued_ns);
                    if it.ending != Ending::Timer || pause >= length / 10 {
                        return;
                    }
                    (rest.to, rest.place) = (earlier.start_ns.clamp(rest.from, rest.to), place);
                    (queued_ns, between) = (0, 0);
                }
                _ => {}
            }
        }
    }

    /// For a lock that has not been released. Tells whether the span has been dealt with.
    fn follow_owner(&mut self, entry: &'h Entry, sleep: &'h Sleep, mut span: Span<'h>) -> bool {
        let Some(owner) = sleep
            .object
            .as_ref()
            .map(|it| it.owner)
            .filter(|&it| it != 0)
        else {
            return false;
        };
        let chain = std::iter::successors(span.hop, |&hop| self.hops[hop].above);
        let mut waiting = chain.map(|hop| self.hops[hop].entry);
        let is_cycle = entry.thread.tid == owner
            || waiting.any(|it| it.thread.tid == owner || std::ptr::eq(it, entry));
        match self.live.get(&owner).filter(|it| !it.has_exited) {
            _ if is_cycle => self.emit(
                span,
                Cause::Lock,
                entry.stacks,
                About::Doubt(Doubt::Deadlock),
            ),
            None => self.emit(
                span,
                Cause::Unknown,
                entry.stacks,
                About::Doubt(Doubt::DeadOwner(owner)),
            ),
            Some(live) if !super::is_sole_holder(self.live, sleep, live) => return false,
            Some(live) => {
                span.hop = Some(self.hop(entry, sleep, span));
                self.follow(live.latest, span);
            }
        }
        true
    }

    fn leaf(&mut self, entry: &'h Entry, sleep: &'h Sleep, span: Span<'h>) {
        let mut about = sleep.object.as_ref().map_or(About::Nothing, About::Object);
        let mut doubt = |cause, doubt| {
            about = About::Doubt(doubt);
            cause
        };
        let mut cause = match (sleep.wait, sleep.ending) {
            (Wait::Disk, _) => Cause::Disk,
            (Wait::Memory, _) => Cause::Memory,
            (Wait::Lock, _) => Cause::Lock,
            (_, Ending::Thread | Ending::ExitingThread) => {
                doubt(Cause::Outside, Doubt::UnseenWaker)
            }
            (Wait::Network, _) | (_, Ending::Interrupt(Wait::Network)) => Cause::Network,
            (Wait::Timer, _) | (_, Ending::Timer) => Cause::Timer,
            (_, Ending::Interrupt(Wait::Disk)) => Cause::Disk,
            (wait, Ending::Interrupt(_)) => doubt(Cause::Outside, Doubt::Interrupt(wait)),
            (_, Ending::Unreported) => doubt(Cause::Unknown, Doubt::Unreported),
            (wait, Ending::NotYet) => doubt(Cause::Unknown, Doubt::StillWaiting(wait)),
        };
        // A kernel thread, such as the journal's, does not know whose file it works for.
        if let Some(client) = self.client(entry, span.hop)
            && matches!(cause, Cause::Disk | Cause::Timer | Cause::Outside)
        {
            cause = Cause::Disk;
            about = client
                .object
                .as_ref()
                .filter(|it| !it.file.is_empty())
                .map_or(about, About::Object);
        }
        self.emit(span, cause, entry.stacks, about);
    }

    /// The wait for a disk that this thread serves, if only kernel threads lie between.
    fn client(&self, entry: &Entry, hop: Option<usize>) -> Option<&'h Sleep> {
        let mut below = entry;
        for hop in
            std::iter::successors(hop, |&hop| self.hops[hop].above).map(|hop| &self.hops[hop])
        {
            if !below.thread.is_kernels {
                return None;
            } else if hop.sleep.wait == Wait::Disk && !hop.entry.thread.is_kernels {
                return Some(hop.sleep);
            }
            below = hop.entry;
        }
        None
    }
}

impl Span<'_> {
    fn since(self, time: u64) -> Self {
        let from = time.clamp(self.from, self.to);
        Self { from, ..self }
    }

    fn until(self, time: u64) -> Self {
        let to = time.clamp(self.from, self.to);
        Self { to, ..self }
    }
}
