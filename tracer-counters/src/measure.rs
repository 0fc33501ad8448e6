//! Opens a plan's counters, and turns what they count into reports.
//!
//! All events count at once, and the kernel shares out the registers. Nothing is ever reset: an
//! interval is the difference between two readings.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use tracer_common::clock;
use tracer_common::usage::BadUsage;
use tracer_report::model::counters::{Figure, FigureKind, Missing, Row, Scope};

use crate::event::{Part, is_unsupported, syntax};
use crate::interval::{Interval, Values};
use crate::machine::{Counter, Machine, Reading, Resources, Site, Subject};
use crate::plan::{Event, Input, Plan};
use crate::report::{Report, Value, sum};
use crate::topology::Topology;
use crate::usage;

const CHANGES: &str = "/sys/kernel/uevent_seqnum";
const GET_PRIVILEGE: &str = "run as root, or lower kernel.perf_event_paranoid";

#[derive(Clone, Copy, Debug, Default)]
pub struct Detail {
    /// Gives each figure for this scope, or for the narrowest above it that its counters allow.
    pub per: Option<Scope>,
    /// Also reports the counters and unpublished metrics that metrics are made of.
    pub inputs: bool,
}

/// One open counter.
pub(crate) struct OpenCounter {
    pub counter: Box<dyn Counter>,
    site: Site,
    scale: f64,
    last: Reading,
    /// What its predecessors counted, before their CPU went offline.
    inherited: Reading,
    /// Those that count in its place while its thread is on another kind of core.
    alternatives: Vec<Box<dyn Counter>>,
}

impl OpenCounter {
    pub fn open(
        machine: &dyn Machine,
        part: &Part,
        site: Site,
        leader: Option<i32>,
    ) -> io::Result<Self> {
        let counter = machine.open(&part.encoding, site, leader)?;
        Ok(Self {
            counter,
            site,
            scale: part.scale,
            last: Reading::default(),
            inherited: Reading::default(),
            alternatives: Vec::new(),
        })
    }

    fn total(&self) -> io::Result<Option<Reading>> {
        let (mut total, mut enabled_ns) = (self.inherited, 0);
        for counter in self.all() {
            let Some(own) = counter.read()? else {
                return Ok(None);
            };
            total.count = total.count.wrapping_add(own.count);
            total.running_ns += own.running_ns;
            enabled_ns = enabled_ns.max(own.enabled_ns);
        }
        total.enabled_ns += enabled_ns;
        Ok(Some(total))
    }

    fn all(&self) -> impl Iterator<Item = &dyn Counter> {
        let all = std::iter::once(&self.counter).chain(&self.alternatives);
        all.map(|it| &**it)
    }

    /// Its final reading, if the kernel has dropped it. Time then stands still for it.
    fn final_total(&self) -> Option<Reading> {
        let [first, second] = [(); 2].map(|()| self.total().ok().flatten());
        first.filter(|_| first == second)
    }

    /// What it has counted since the last call.
    pub fn take(&mut self) -> io::Result<Value> {
        let reading = self.total()?;
        let counted = reading.and_then(|now| now.since(std::mem::replace(&mut self.last, now)));
        Ok(counted
            .map(|(count, running)| Figure {
                value: count.round() * self.scale,
                running,
            })
            .ok_or(Missing::NotCounted))
    }
}

/// An event's counters, or why it has none.
type Opened = Result<Vec<OpenCounter>, String>;

pub struct Measurement<'a> {
    plan: &'a Plan<'a>,
    subject: Subject,
    detail: Detail,
    /// For each of the plan's events.
    counters: Vec<Opened>,
    /// For each of them, whether lack of privilege has confined it to user mode.
    user_only: Vec<bool>,
    task_clock: Vec<OpenCounter>,
    resources: Resources,
    /// The task clock, since the start.
    on_cpu_ns: f64,
    /// What a command may spend outside its counters, before its `exec` and after its exit. That is
    /// more on a slow machine, which shows in the time that we took to start.
    uncounted_ns: f64,
    /// Whether the kernel has taken the counters away from the command.
    pub was_dropped: bool,
    /// The kernel's count of changes to devices, when the CPUs were last looked at.
    changes: Option<String>,
    /// The CPUs that have come online since the start.
    pub arrivals: BTreeMap<u32, Arrival>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It is counted again, from when that was noticed.
    Returned,
    /// It was offline at the start, and is not counted.
    New,
}

impl<'a> Measurement<'a> {
    /// The first interval starts as this returns.
    pub fn start(plan: &'a Plan<'a>, subject: Subject, detail: Detail) -> Result<Self> {
        let machine = plan.catalog.machine;
        if plan.needs_smt_off
            && plan.topology.count(Scope::Core) < plan.topology.count(Scope::Thread)
        {
            bail!("a group says REQUIRE_NOHT, and this machine has several threads to a core");
        }
        let sites: Vec<_> = match &subject {
            Subject::Command(pid) => vec![Site::AfterExec(*pid)],
            Subject::Process(pid) => {
                let threads = machine.list(&format!("/proc/{pid}/task"));
                threads
                    .iter()
                    .filter_map(|id| id.parse().ok())
                    .map(Site::Thread)
                    .collect()
            }
            Subject::Cpus(cpus) => {
                if let Some(cpu) = cpus
                    .iter()
                    .find(|&&cpu| plan.topology.id(Scope::Thread, cpu).is_none())
                {
                    bail!(BadUsage(format!("CPU {cpu} is not online")));
                }
                cpus.iter().copied().map(Site::Cpu).collect()
            }
        };
        let mut this = Self {
            plan,
            subject,
            detail,
            counters: Vec::new(),
            user_only: Vec::new(),
            task_clock: Vec::new(),
            resources: Resources::default(),
            on_cpu_ns: 0.0,
            uncounted_ns: f64::max(20e6, clock::on_cpu_ns() as f64 / 4.0),
            was_dropped: false,
            changes: machine.read(CHANGES),
            arrivals: BTreeMap::new(),
        };
        for event in &plan.events {
            let (counters, user_only) = this.open(event, &sites)?;
            this.user_only.push(user_only && counters.is_ok());
            this.counters.push(counters);
        }
        if this.follows_process() {
            // It counts time in the kernel all the same, and needs no privilege.
            let support = plan.catalog.resolve(&syntax::parse("task-clock:u")?)?;
            let event = Event {
                label: "task-clock".to_owned(),
                support,
                for_metrics: true,
                leader: None,
            };
            this.task_clock = this.open(&event, &sites)?.0.unwrap_or_default();
        }
        this.resources = usage::read(machine, &this.subject);
        for open in this
            .counters
            .iter_mut()
            .flatten()
            .flatten()
            .chain(&mut this.task_clock)
        {
            let _before_the_start = open.take()?;
        }
        Ok(this)
    }

    /// Counts again on each CPU that has been offline. Call it often: it is quick unless some device
    /// has changed.
    pub fn follow_cpus(&mut self) {
        let (machine, topology) = (self.plan.catalog.machine, &self.plan.topology);
        let changes = machine.read(CHANGES);
        if self.follows_process() || std::mem::replace(&mut self.changes, changes) == self.changes {
            return;
        }
        let online = Topology::read(machine)
            .map(|now| now.cpus())
            .unwrap_or_default();
        let counts_all = self.cpus() == topology.cpus();
        for cpu in online {
            if topology.id(Scope::Thread, cpu).is_none() && counts_all {
                self.arrivals.insert(cpu, Arrival::New);
            }
            for index in 0..self.counters.len() {
                if self.reopen(index, Site::Cpu(cpu)) {
                    self.arrivals.insert(cpu, Arrival::Returned);
                }
            }
        }
    }

    /// Replaces an event's dropped counters at one site, and tells whether there were any.
    fn reopen(&mut self, index: usize, site: Site) -> bool {
        let here = self.counters[index]
            .iter()
            .flatten()
            .filter(|it| it.site == site);
        let totals: Vec<_> = here.map(OpenCounter::final_total).collect();
        if totals.iter().all(Option::is_none) {
            return false;
        }
        let fresh = self.open_parts(&self.plan.events[index], &[site], false);
        let fresh = fresh
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.site == site);
        let here = self.counters[index]
            .iter_mut()
            .flatten()
            .filter(|it| it.site == site);
        for ((old, new), total) in here.zip(fresh).zip(totals) {
            if let Some(total) = total {
                (old.counter, old.inherited) = (new.counter, total);
            }
        }
        true
    }

    pub fn follows_process(&self) -> bool {
        !matches!(self.subject, Subject::Cpus(_))
    }

    fn cpus(&self) -> Vec<u32> {
        match &self.subject {
            Subject::Cpus(cpus) => cpus.clone(),
            _ => self.plan.topology.cpus(),
        }
    }

    /// Also tells whether it fell back to user mode, as `perf stat` does when it may not count in
    /// the kernel. That is only for a process's own events, whose modes the user did not choose.
    fn open(&self, event: &Event, own_sites: &[Site]) -> Result<(Opened, bool)> {
        let is_denied = |error: &io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        let can_fall_back = |part: &Part| {
            let modes = part.encoding.modes;
            part.cpus.is_none() && !modes.exclude_user && !modes.exclude_hypervisor
        };
        let mut opened = self.open_parts(event, own_sites, false);
        let user_only = opened.as_ref().is_err_and(is_denied)
            && self.follows_process()
            && event.parts().iter().all(can_fall_back);
        if user_only {
            match self.open_parts(event, own_sites, true) {
                // This PMU cannot tell the modes apart, so privilege is what is lacking.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
                again => opened = again,
            }
        }
        match opened {
            Ok(counters) => Ok((counters, user_only)),
            Err(error) if is_unsupported(&error) => Ok((Err(refusal(&error)), false)),
            Err(error) if is_denied(&error) => {
                bail!("no permission to count `{}`: {GET_PRIVILEGE}", event.label)
            }
            Err(error) => Err(anyhow!(error).context(format!("cannot count `{}`", event.label))),
        }
    }

    fn open_parts(&self, event: &Event, own_sites: &[Site], user_only: bool) -> io::Result<Opened> {
        let (machine, topology) = (self.plan.catalog.machine, &self.plan.topology);
        if let Err(reason) = &event.support {
            return Ok(Err(reason.clone()));
        }
        let leaders = event
            .leader
            .and_then(|index| self.counters[index].as_deref().ok())
            .unwrap_or_default();
        let mut counters = Vec::<OpenCounter>::new();
        for (index, part) in event.parts().iter().enumerate() {
            let mut part = part.clone();
            part.encoding.modes.exclude_kernel |= user_only;
            part.encoding.modes.exclude_hypervisor |= user_only;
            let sites = part.cpus.as_ref().map_or_else(
                || own_sites.to_vec(),
                |cpus| {
                    let wanted = topology.ids(part.scope(), &self.cpus());
                    let cpus = cpus
                        .iter()
                        .filter(|&&cpu| wanted.contains(&topology.id(part.scope(), cpu)));
                    cpus.copied().map(Site::Cpu).collect()
                },
            );
            let is_elsewhere = |site: &Site| match (site, &part.cores) {
                (Site::Cpu(cpu), Some(cores)) => !cores.contains(cpu),
                _ => false,
            };
            for site in sites.into_iter().filter(|it| !is_elsewhere(it)) {
                // A group cannot span boxes, so each box's part joins the leader's part there.
                let here = leaders.iter().filter(|open| open.site == site);
                let leader = here.flat_map(OpenCounter::all).take(index + 1).last();
                let open = match OpenCounter::open(
                    machine,
                    &part,
                    site,
                    leader.map(Counter::descriptor),
                ) {
                    Err(error) if error.raw_os_error() == Some(libc::ESRCH) => continue,
                    open => open?,
                };
                let shares_time = part.is_alternative && !matches!(site, Site::Cpu(_));
                let mut earlier = counters.iter_mut().rev().filter(|_| shares_time);
                match earlier.find(|it| it.site == site) {
                    Some(first) => first.alternatives.push(open.counter),
                    None => counters.push(open),
                }
            }
        }
        Ok(Ok(counters))
    }

    /// Whether a figure rests on a counter that fell back to user mode.
    fn is_user_only(&self, input: Input) -> bool {
        match input {
            Input::Event(index) => self.user_only[index],
            Input::Metric(index) => self.plan.metrics[index]
                .inputs()
                .any(|it| self.is_user_only(it)),
            Input::Seconds | Input::Constant(_) => false,
        }
    }

    /// A figure's name, with perf's mark if it covers user mode only.
    fn marked(&self, name: &str, input: Input) -> String {
        format!("{name}{}", if self.is_user_only(input) { ":u" } else { "" })
    }

    pub fn user_mode_warning(&self) -> Option<String> {
        let what = "figures marked :u leave out the kernel, which this user may not count (clocks include it)";
        self.user_only
            .contains(&true)
            .then(|| format!("{what}: {GET_PRIVILEGE}"))
    }

    /// Says why events will read "not supported", once for each reason.
    pub fn unsupported(&self) -> Vec<String> {
        const NAMED: usize = 3;
        let mut reasons = BTreeMap::<_, Vec<_>>::new();
        for (event, counters) in self.plan.events.iter().zip(&self.counters) {
            if let Err(reason) = counters {
                reasons
                    .entry(reason.as_str())
                    .or_default()
                    .push(event.label.as_str());
            }
        }
        let message = |(reason, events): (&str, Vec<&str>)| {
            let mut names = events[..events.len().min(NAMED)].join(", ");
            if events.len() > NAMED {
                names += &format!(" and {} more", events.len() - NAMED);
            }
            format!("{names}: not supported: {reason}")
        };
        reasons.into_iter().map(message).collect()
    }

    /// Time, memory and block I/O since the last report.
    fn usage(&mut self, elapsed: Duration) -> Result<Vec<Row>> {
        let clocks = self.task_clock.iter_mut().map(OpenCounter::take);
        let clocks = clocks.collect::<io::Result<Vec<_>>>()?;
        let on_cpu = (!clocks.is_empty()).then(|| sum(clocks).ok()).flatten();
        let now = usage::read(self.plan.catalog.machine, &self.subject);
        // Counters stop at the `exec` of a set-uid program, and nothing tells of it but the time.
        if let (Subject::Command(_), Some(on_cpu)) = (&self.subject, on_cpu) {
            self.on_cpu_ns += on_cpu.value;
            let charged = now.user_ns.unwrap_or(0) + now.system_ns.unwrap_or(0);
            self.was_dropped |= charged as f64 > 1.5 * self.on_cpu_ns + self.uncounted_ns;
        }
        let scope = match self.follows_process() {
            true => Scope::Process,
            false => Scope::Node,
        };
        let before = std::mem::replace(&mut self.resources, now);
        let on_cpu = on_cpu.filter(|_| !self.was_dropped).map(|time| time.value);
        Ok(usage::rows(
            scope,
            [before, now],
            elapsed.as_nanos() as f64,
            on_cpu,
        ))
    }

    /// Reports on the time since the last report, which was `elapsed` ago.
    pub fn report(&mut self, elapsed: Duration) -> Result<Report> {
        self.follow_cpus();
        let mut rows = self.usage(elapsed)?;
        rows.retain(|_| self.plan.resources);
        let mut counts = Vec::new();
        for counters in &mut self.counters {
            let take = |open: &mut OpenCounter| match open.site {
                Site::AfterExec(_) if self.was_dropped => Ok((open.site, Err(Missing::NotCounted))),
                site => Ok((site, open.take()?)),
            };
            counts.push(
                counters
                    .as_mut()
                    .ok()
                    .map(|counters| counters.iter_mut().map(take).collect::<io::Result<_>>())
                    .transpose()?,
            );
        }
        let mut interval = Interval {
            plan: self.plan,
            cpus: self.cpus(),
            follows_process: self.follows_process(),
            counts,
            seconds: elapsed.as_secs_f64(),
            known: HashMap::new(),
        };
        let Detail { per, inputs } = self.detail;
        for (index, event) in self
            .plan
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| inputs || !event.for_metrics)
        {
            let unit = event.parts().first().map_or("", |part| &part.unit);
            let input = Input::Event(index);
            let scope = interval.settle(input, event.scope().max(per.unwrap_or(Scope::Node)));
            rows.extend(self::rows(
                FigureKind::Counter,
                &self.marked(&event.label, input),
                unit,
                scope,
                interval.values(input, scope),
            ));
        }
        for (index, derived) in self
            .plan
            .metrics
            .iter()
            .enumerate()
            .filter(|(_, derived)| inputs || !derived.metric.hidden)
        {
            let (input, metric) = (Input::Metric(index), &derived.metric);
            // What comes of `-e` has no file, and goes with its counters.
            let usual = if metric.origin.file.is_empty() {
                Scope::Node
            } else {
                Scope::Thread
            };
            let mut scope = interval.settle(input, derived.scope.max(per.unwrap_or(usual)));
            // Where nobody asked for a scope, it is enough to say once that there is no figure.
            let is_hopeless =
                |value: &Value| matches!(value, Err(Missing::NotSupported | Missing::Faulty));
            if per.or(metric.scope).is_none()
                && interval.values(input, scope).values().all(is_hopeless)
            {
                scope = interval.settle(input, Scope::Node);
            }
            let values = interval.values(input, scope);
            let totals = metric
                .totals
                .iter()
                .filter(|&&total| total > scope && scope != Scope::Process);
            let totals: Vec<_> = totals
                .map(|&total| (total, interval.totals(&values, scope, total)))
                .collect();
            for (scope, values) in [(scope, values)].into_iter().chain(totals) {
                rows.extend(self::rows(
                    FigureKind::Metric,
                    &self.marked(&metric.name, input),
                    &metric.unit,
                    scope,
                    values,
                ));
            }
        }
        Ok(Report {
            elapsed,
            runs: 1,
            rows,
        })
    }
}

fn refusal(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(libc::EINVAL) => {
            "the kernel refuses the encoding, the modifiers or the group".to_owned()
        }
        _ => "the kernel has no such counter on this machine".to_owned(),
    }
}

fn rows(
    kind: FigureKind,
    name: &str,
    unit: &str,
    scope: Scope,
    values: Values,
) -> impl Iterator<Item = Row> {
    values.into_iter().map(move |(id, value)| Row {
        kind,
        name: name.to_owned(),
        scope,
        id,
        value,
        unit: unit.to_owned(),
        stddev: None,
    })
}
