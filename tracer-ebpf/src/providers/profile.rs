//! Timers: `profile-N` on every CPU, and `tick-N` on one.

use tracer_common::manifest::Trigger;
use tracer_common::probe::ProbeName;
use tracer_common::quantity;

use super::{Descriptor, Found, Hooks, Listed, Provider, Trial, sampling};
use crate::kernel::Kernel;
use crate::lower::Cause;

const SHORTEST_PERIOD: u64 = 200_000;
/// For `-l`. Any other rate comes into being when it is named.
const EXAMPLES: &str = "profile-97 profile-997 profile-4999 tick-1 tick-10 tick-100";

pub struct Timer {
    period_ns: u64,
    every_cpu: bool,
}

#[derive(Default)]
pub struct Profile;

impl Provider for Profile {
    const DESCRIPTOR: Descriptor = Descriptor {
        replaces: &[(&["interval"], "`tick-1s`")],
        ..Descriptor::new("profile", Trial::Enable("profile-97"))
    };
    type Probe = Timer;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Timer>> {
        EXAMPLES.split(' ').filter_map(timer).collect()
    }

    fn discover(&mut self, _: &mut Kernel, description: &ProbeName) -> Found<Timer> {
        let name = &description.name;
        let is_timer = name.starts_with("profile-") || name.starts_with("tick-");
        if !is_timer || !Self::DESCRIPTOR.matches(description) {
            return Ok(Vec::new());
        }
        let probe = timer(name).ok_or(
            "give a rate of at most 5000 (`profile-997`) or a period of at least 200us (`tick-1s`)",
        )?;
        Ok(Vec::from_iter(probe.matches(description).then_some(probe)))
    }

    fn cause(timer: &Timer) -> Cause {
        match timer.every_cpu {
            true => Cause::Sample,
            false => Cause::Tick,
        }
    }

    fn generate(&self, hooks: &Hooks<Timer>) {
        for &(id, timer) in &hooks.enabled {
            let trigger = Trigger::Timer {
                period_ns: timer.period_ns,
                every_cpu: timer.every_cpu,
            };
            sampling::add(hooks.generator, id, trigger);
        }
    }
}

fn timer(name: &str) -> Option<Listed<Timer>> {
    let (kind, rate) = name.split_once('-')?;
    let timer = Timer {
        period_ns: quantity::rate(rate).filter(|it| (SHORTEST_PERIOD..1 << 63).contains(it))?,
        every_cpu: kind == "profile",
    };
    Some(Profile::DESCRIPTOR.list(["", "", name], timer))
}
