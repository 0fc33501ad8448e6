//! Puts timers and counters on a CPU that comes online. The kernel drops them when one goes offline.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use tracer_common::clock::monotonic_ns;
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::manifest::{Counter, Manifest, Trigger};
use tracer_common::perf_event::SOFTWARE;

use crate::engine::load::Loaded;
use crate::engine::machine;
use tracer_sys::link;

const LATE: Loss = Loss::new(
    LossKind::Probes,
    "firing[s] of a timer",
    "[was|were] missed on a CPU that had just come online",
);
const UNSAMPLED: Loss = Loss::new(
    LossKind::Probes,
    "CPU[s]",
    "came online while tracing, and [was|were] not sampled for some or all of the time since",
);

struct Sampler {
    program: OwnedFd,
    event: Counter,
    is_timer: bool,
    /// For a timer on just one CPU, which that is.
    only_on: Option<u32>,
    links: HashMap<u32, OwnedFd>,
}

pub struct Cpus {
    samplers: Vec<Sampler>,
    missed_firings: u64,
    unsampled: u64,
}

impl Cpus {
    pub fn new(loaded: &Loaded, manifest: &Manifest) -> Result<Self> {
        let mut samplers = Vec::new();
        for hook in &manifest.hooks {
            let (event, only_on) = match hook.trigger {
                Trigger::Counter(ref counter) => (counter.clone(), None),
                Trigger::Timer {
                    period_ns,
                    every_cpu,
                } => {
                    let first = machine::online_cpus()?.first().copied();
                    (clock(period_ns), first.filter(|_| !every_cpu))
                }
                _ => continue,
            };
            samplers.push(Sampler {
                program: loaded.descriptor(&hook.program)?.try_clone_to_owned()?,
                is_timer: matches!(hook.trigger, Trigger::Timer { .. }),
                event,
                only_on,
                links: HashMap::new(),
            });
        }
        Ok(Self {
            samplers,
            missed_firings: 0,
            unsampled: 0,
        })
    }

    pub fn came_online(&mut self, cpu: u32, time_ns: u64) {
        let mut has_gap = false;
        for sampler in self.samplers.iter_mut().filter(|it| it.only_on.is_none()) {
            has_gap |= !sampler.attach(cpu) || !sampler.is_timer;
            if sampler.is_timer {
                self.missed_firings +=
                    monotonic_ns().saturating_sub(time_ns) / sampler.event.period;
            }
        }
        self.unsampled += u64::from(has_gap);
    }

    /// A timer that is on just this CPU moves to another.
    pub fn goes_offline(&mut self, cpu: u32) {
        let other = machine::online_cpus()
            .into_iter()
            .flatten()
            .find(|&it| it != cpu);
        for sampler in self
            .samplers
            .iter_mut()
            .filter(|it| it.only_on == Some(cpu))
        {
            sampler.links.clear();
            sampler.only_on = other.or(sampler.only_on);
            self.unsampled += u64::from(!other.is_some_and(|other| sampler.attach(other)));
        }
    }

    pub fn lost(&self) -> impl Iterator<Item = Lost> + use<> {
        let all = [
            LATE.times(self.missed_firings, None),
            UNSAMPLED.times(self.unsampled, None),
        ];
        all.into_iter().filter(|lost| lost.count > 0)
    }
}

impl Sampler {
    /// Tells whether it succeeded.
    fn attach(&mut self, cpu: u32) -> bool {
        self.links.remove(&cpu);
        let link = link::counter(self.program.as_fd(), &self.event, cpu);
        link.map(|link| self.links.insert(cpu, link)).is_ok()
    }
}

fn clock(period: u64) -> Counter {
    Counter {
        event: "cpu-clock".into(),
        kind: SOFTWARE,
        config: 0,
        period,
        user: true,
        kernel: true,
    }
}
