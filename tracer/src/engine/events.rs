//! The life of a trace: BEGIN, the event loop, END.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aya::maps::{Map, MapData, RingBuf};
use rustix::process::{Signal, getpid, kill_process};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};
use tracer_common::cgroups::NameFilter;
use tracer_common::clock::monotonic_ns;
use tracer_common::manifest::{Manifest, Trigger};
use tracer_common::probe::{ProbeName, UNFINISHED};
use tracer_common::state::{Command, UNWRITTEN_MAP};
use tracer_common::{follow, loss, record};

use super::aggregations::{self, Aggregations, Writers};
use super::cost::Meter;
use super::debug::Debug;
use super::disk_window::DiskWindow;
use super::faults::{self, Faults};
use super::follow::Follower;
use super::groups::Groups;
use super::kernel::{Probes, optional_map};
use super::load::{Loaded, explain};
use super::losses::Losses;
use super::stacks::{self, Stacks};
use super::stalled_disks::StalledDisks;
use super::target::Target;
use super::watch::{self, End, Watch};
use crate::engine::consume::{Consumer, Consumers, Kernel};
use tracer_common::value::Unit;
use tracer_process::usage::Usage;
use tracer_report::analysis::Ending;
use tracer_report::losses;
use tracer_report::model::Value;
use tracer_report::notice::{Notice, Notices, Topic};
use tracer_report::units::Human;
use tracer_report::{Summary, Typing};
use tracer_sys::keyboard::Keyboard;
use tracer_sys::map::RawMap;
use tracer_sys::readiness;

/// How often the records that wake nobody are read, and the output is flushed.
const POLL: Duration = Duration::from_millis(100);
/// Records with addresses wake us whenever they find the ring empty, and that costs the traced
/// thread an interrupt. Staying away for a moment after each drain keeps wake-ups rare.
const NAP: Duration = Duration::from_millis(1);
/// A drain that found this share of the ring in use is followed by another, with no nap.
const BUSY_SHARE: usize = 8;
/// A run that lasts this long hears of its losses before its end, and is checked this often.
const LOSS_CHECK: Duration = Duration::from_secs(10);
/// Bytes of records to handle before looking at anything else.
const TURN: usize = 1 << 20;

pub struct Trace<'a> {
    probes: Arc<Probes>,
    ring: RingBuf<MapData>,
    busy_bytes: usize,
    turns_in_ring: usize,
    ends_with_target: bool,
    aggregations: Aggregations,
    consumers: Consumers,
    /// A command that we started has the keyboard.
    may_read_keys: bool,
    faults: Faults<'a>,
    losses: Losses,
    debug: Option<Debug>,
    meter: Option<Meter>,
    notices: Notices,
    started: Instant,
    /// The same time, on the clock of the probes.
    began_ns: u64,
    /// Whether the script has an `unfinished` probe.
    lists_unfinished: bool,
    stalled_disks: StalledDisks,
    pub window: DiskWindow,
    follower: Option<Follower>,
    unwritten: Option<RawMap>,
}

pub struct Outcome {
    /// The argument of `exit()`.
    pub exit_status: Option<u8>,
    pub signalled: bool,
    pub lost_any: bool,
    pub never_matched: Option<ProbeName>,
}

impl<'a> Trace<'a> {
    pub fn attach(
        mut loaded: Loaded,
        manifest: &Arc<Manifest>,
        (target, filters): (Option<&Target>, &[NameFilter]),
        consumers: Consumers,
        faults: Faults<'a>,
        debug: Option<Debug>,
        notices: &Notices,
    ) -> Result<Self> {
        let ring = loaded
            .ebpf
            .take_map(record::MAP)
            .context("the object file has no ring buffer")?;
        let Map::RingBuf(data) = &ring else {
            bail!("`{}` is not a ring buffer", record::MAP);
        };
        let capacity = data.info()?.max_entries() as usize;
        let ring =
            RingBuf::try_from(ring).map_err(|error| explain(error, "map the ring buffer"))?;
        let maps = aggregations::Maps::open(&loaded.ebpf, manifest)?;
        let stack_maps = stacks::Maps::take(&mut loaded.ebpf)?;
        let losses = Losses::new(
            optional_map(&loaded.ebpf, loss::MAP)?,
            manifest.losses.clone(),
        );
        let unwritten = optional_map(&loaded.ebpf, UNWRITTEN_MAP)?;
        let cgroups = tracer_cgroups::Maps::take(&mut loaded.ebpf)?;
        let changes = loaded.ebpf.take_map(follow::RING);
        let probes = Arc::new(Probes::attach(loaded, manifest.clone(), target, notices)?);
        let command = target.and_then(|target| Some((target.id(), target.command()?.to_vec())));
        let follower =
            changes.map(|ring| Follower::start(ring, &probes, manifest, command, notices));
        let stacks = Stacks::start(stack_maps, &probes, notices)?;
        let groups = Groups::start(cgroups, &probes, manifest, filters)?;
        Ok(Self {
            aggregations: Aggregations::new(probes.clone(), maps, manifest.halved, stacks, groups),
            probes,
            ring,
            busy_bytes: (capacity / BUSY_SHARE).min(TURN),
            turns_in_ring: capacity.div_ceil(TURN),
            ends_with_target: manifest.ends_with_target,
            consumers,
            may_read_keys: !target.is_some_and(Target::is_ours),
            faults,
            losses,
            debug,
            meter: None,
            notices: notices.clone(),
            started: Instant::now(),
            began_ns: 0,
            lists_unfinished: manifest
                .probes
                .values()
                .any(|probe| probe.name == UNFINISHED),
            stalled_disks: StalledDisks::default(),
            window: DiskWindow::default(),
            unwritten,
            follower: follower.transpose()?,
        })
    }

    /// `--cost`
    pub fn meter(&mut self, manifest: &Arc<Manifest>, loaded: Usage) -> Result<()> {
        self.meter = Some(Meter::start(&self.probes, manifest, loaded)?);
        Ok(())
    }

    /// Fires BEGIN, and then lets the other probes fire.
    pub fn begin(
        &mut self,
        target: Option<&Target>,
        duration: Option<Duration>,
        disks: StalledDisks,
    ) -> Result<Watch> {
        self.stalled_disks = disks;
        self.aggregations.stacks.prepare(target);
        self.probes.fire(&Trigger::Begin)?;
        self.probes.command(Command::Start)?;
        self.window.open();
        (self.started, self.began_ns) = (Instant::now(), monotonic_ns());
        self.probes.fire(&Trigger::Tasks { at_end: false })?;
        let (probes, window) = (self.probes.clone(), self.window.clone());
        // `end` stops them again, and reports a failure.
        Watch::start(target, duration, move || {
            drop(probes.command(Command::Stop));
            window.close();
        })
    }

    pub fn has_exited(&self) -> Result<bool> {
        Ok(self.probes.state()?.exit_status().is_some())
    }

    pub fn run(mut self, mut watch: Watch, interval: Option<Duration>) -> Result<Outcome> {
        watch::runtime()?.block_on(self.follow(&mut watch, interval))?;
        self.consumers.attend(Typing::Over);
        self.each(|it, _| it.flush())?;
        self.end(&watch)
    }

    async fn follow(&mut self, watch: &mut Watch, interval: Option<Duration>) -> Result<()> {
        let ring = readiness::watch(&self.ring).context("cannot wait for records")?;
        let mut poll = interval_at(self.started, POLL);
        poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut loss_check = interval_at(self.started + LOSS_CHECK, LOSS_CHECK);
        let mut next_interval = self.next_interval(interval, watch);
        let mut keyboard = None;
        while watch.end().is_none() && self.consumers.failure.is_none() && !self.has_exited()? {
            tokio::select! {
                biased;
                () = watch.ended() => {}
                () = watch::until(next_interval) => {
                    self.with_unfinished(|this| {
                        this.drain()?;
                        this.each(Consumer::interval)?;
                        let so_far = this.summary_so_far()?;
                        this.consumers.iter().for_each(|it| it.note(so_far));
                        this.each(|it, _| it.flush())
                    })?;
                    next_interval = self.next_interval(interval, watch);
                }
                _ = poll.tick() => {
                    self.meter.iter_mut().try_for_each(Meter::watch)?;
                    let now = monotonic_ns();
                    if self.drain()? < TURN && !self.consumers.hold_handles() {
                        self.aggregations.release_stacks(now);
                    }
                    self.probes.refresh()?;
                    self.forget_cgroups()?;
                    self.attend(&mut keyboard)?;
                    self.each(|it, _| it.flush())?;
                    self.debug.iter_mut().for_each(Debug::flush);
                }
                _ = loss_check.tick() => {
                    self.losses.announce(self.losses.read(Vec::new())?, &self.notices);
                }
                ready = ring.readable() => {
                    let mut ready = ready?;
                    if self.drain()? >= self.busy_bytes {
                        tokio::task::yield_now().await;
                    } else {
                        ready.clear_ready();
                        tokio::select! {
                            () = watch.ended() => {}
                            () = sleep(NAP) => {}
                        }
                    }
                }
            }
            if self
                .consumers
                .iter()
                .fold(false, |any, it| any | it.take_tick())
            {
                self.with_unfinished(|_| Ok(()))?;
            }
        }
        Ok(())
    }

    fn each(
        &mut self,
        step: impl FnMut(&mut Consumer, &mut dyn Kernel) -> Result<()>,
    ) -> Result<()> {
        self.consumers.each(&mut self.aggregations, step)
    }

    /// Passes keys to a screen of tables, once there is one. Quitting is the same as Ctrl-C.
    fn attend(&mut self, keyboard: &mut Option<Keyboard>) -> Result<()> {
        if keyboard.is_none() && self.may_read_keys && self.consumers.has_screen() {
            *keyboard = Keyboard::take();
        }
        let typed = keyboard.as_mut().and_then(Keyboard::read);
        if (self.consumers).attend(typed.as_deref().map_or(Typing::Elsewhere, Typing::Keys)) {
            kill_process(getpid(), Signal::INT)?;
        }
        Ok(())
    }

    /// Prints an interval, and then what was unfinished at its end. Printing can be slow, so that is
    /// found first. Once tracing has stopped, it is left to `end`.
    fn with_unfinished(&mut self, print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if !self.lists_unfinished || self.probes.state()?.has_stopped() {
            return print(self);
        }
        self.find_unfinished()?;
        let traced = [self.began_ns, monotonic_ns()];
        print(self)?;
        self.each(|it, _| it.report_unfinished(traced))
    }

    fn find_unfinished(&mut self) -> Result<()> {
        self.probes.visit_unfinished()?;
        for (name, count) in self.stalled_disks.check() {
            let device = Value::Text(name.as_bytes().to_vec().into());
            let fields = vec![("device".into(), device)];
            (self.consumers.iter()).for_each(|it| it.add_earlier(fields.clone(), count));
        }
        // Probes may be filling the ring as fast as we empty it.
        for _ in 0..self.turns_in_ring {
            if self.drain()? < TURN {
                break;
            }
        }
        Ok(())
    }

    /// Intervals keep to the beat of the start. The one that `--duration` ends is left to `end`.
    fn next_interval(&self, interval: Option<Duration>, watch: &Watch) -> Option<Instant> {
        let interval = interval?;
        let beats = self.started.elapsed().as_nanos() / interval.as_nanos() + 1;
        let after = Duration::from_nanos((beats * interval.as_nanos()).try_into().ok()?);
        self.started
            .checked_add(after)
            .filter(|_| watch.duration.is_none_or(|duration| after < duration))
    }

    /// Handles records until none is left or it has had its turn, and returns their size.
    fn drain(&mut self) -> Result<usize> {
        let mut bytes = 0;
        while bytes < TURN
            && let Some(record) = self.ring.next()
        {
            bytes += record.len();
            let (consumers, kernel) = (&mut self.consumers, &mut self.aggregations);
            if faults::is_fault(&record) {
                consumers.each(kernel, |it, _| it.flush())?;
                self.faults.report(&record);
            } else {
                self.losses.records += 1;
                consumers.each(kernel, |it, kernel| it.record(&record, kernel))?;
            }
        }
        Ok(bytes)
    }

    /// Forgets those that have gone, once all that they did has been read and named.
    fn forget_cgroups(&mut self) -> Result<()> {
        let (cgroups, now) = (&self.aggregations.groups.cgroups, Instant::now());
        if cgroups.as_ref().is_some_and(|it| it.has_expired()) && self.drain()? < TURN {
            self.each(Consumer::name_groups)?;
            let cgroups = self.aggregations.groups.cgroups.iter();
            cgroups.for_each(|it| it.forget(now.into_std(), self.consumers.hold_back()));
        }
        Ok(())
    }

    fn drain_all(&mut self) -> Result<()> {
        while self.drain()? >= TURN {}
        Ok(())
    }

    fn unwritten_data(&self) -> Result<Option<Notice>> {
        let words = self.unwritten.as_ref().map(|map| map.get(0)).transpose()?;
        let bytes = words
            .and_then(|words| words.first().copied())
            .filter(|&bytes| bytes > 0);
        Ok(bytes.map(|bytes| {
            let size = Human(bytes.into(), Some(Unit::Bytes));
            let advice = "to see its I/O, trace until it has been, or end the command with `sync`";
            Notice::new(
                Topic::Status,
                format!("{size} of dirty data had not yet been written; {advice}"),
            )
        }))
    }

    fn summary_so_far(&self) -> Result<Summary> {
        let state = self.probes.state()?;
        Ok(Summary {
            elapsed_ns: self.started.elapsed().as_nanos() as u64,
            faults: self.faults.total(&state),
            lost: loss::totals(&self.losses.read(self.probes.skipped()?)?),
        })
    }

    fn end(mut self, watch: &Watch) -> Result<Outcome> {
        self.probes.command(Command::Stop)?;
        self.window.close();
        self.meter.iter_mut().try_for_each(Meter::stop)?;
        let end = watch.end();
        let elapsed = end.map_or_else(Instant::now, |(_, time)| time) - self.started;
        // The wait can take longer than all the rest of a short run.
        if !(self.ends_with_target && matches!(end, Some((End::TargetExited, _)))) {
            self.probes.settle()?;
        }
        // Counted now: skips after the stop lost nothing.
        let skipped = self.probes.skipped()?;
        self.probes.fire(&Trigger::Stopped)?;
        let followed = self
            .follower
            .take()
            .map(Follower::finish)
            .unwrap_or_default();

        // Emptying the ring first leaves END room for its records.
        self.aggregations.writers = Writers::End;
        self.drain_all()?;
        if matches!(end, Some((End::Signal(Signal::INT), _))) {
            self.consumers.iter().for_each(Consumer::interrupted);
        }
        let stopped_ns = self.began_ns + elapsed.as_nanos() as u64;
        self.each(|it, kernel| it.replay(stopped_ns, kernel))?;
        self.find_unfinished()?;
        self.probes.fire(&Trigger::Tasks { at_end: true })?;
        self.drain_all()?;
        self.probes.fire(&Trigger::End)?;
        self.aggregations.writers = Writers::Nothing;
        self.drain_all()?;

        if self.aggregations.stacks.may_be_lost() {
            self.each(Consumer::drain)?;
        }
        let state = self.probes.state()?;
        let mut lost = self.losses.read(skipped)?;
        lost.extend(self.aggregations.stacks.lost());
        lost.extend(followed.lost);
        self.each(Consumer::name_groups)?;
        lost.extend((self.aggregations.groups.cgroups.iter()).flat_map(|it| it.lost()));
        let summary = Summary {
            elapsed_ns: elapsed.as_nanos() as u64,
            faults: self.faults.total(&state),
            lost: loss::totals(&lost),
        };
        let mut closing = self.aggregations.stacks.totals()?;
        closing.extend(self.unwritten_data()?);
        closing.extend(lost.iter().map(losses::notice));
        closing.extend(self.faults.totals(&state));
        closing.extend(
            self.debug
                .map(Debug::totals)
                .transpose()?
                .unwrap_or_default(),
        );
        let (mut consumers, kernel) = (self.consumers, &mut self.aggregations);
        let ending = Ending {
            has_target_exited: matches!(end, Some((End::TargetExited, _))),
            ..self.window.ending(summary)
        };
        consumers.each(kernel, |it, kernel| it.end_analysis(ending.clone(), kernel))?;
        let cost = || self.meter.as_ref().map(Meter::read).transpose();
        let lost_late = consumers.finish(kernel, |it, kernel| {
            it.finish(kernel, self.began_ns, &summary, closing.clone(), cost)
        })?;
        Ok(Outcome {
            exit_status: state.exit_status(),
            never_matched: followed.never_matched,
            signalled: watch.was_signalled(),
            lost_any: lost_late || !lost.is_empty(),
        })
    }
}
