//! Timers: `profile-N` on every CPU, and `tick-N` on one.

use tracer_common::glob;
use tracer_common::manifest::Trigger;
use tracer_common::probe::ProbeName;
use tracer_common::quantity;

use super::{Enabled, Probe, Provider};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Generator};

const SHORTEST_PERIOD: u64 = 200_000;

pub struct Profile;

impl Provider for Profile {
    /// Examples for `-l`. Any other rate comes into being when it is named.
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        [
            "profile-97",
            "profile-997",
            "profile-4999",
            "tick-1",
            "tick-10",
            "tick-100",
        ]
        .into_iter()
        .filter_map(timer)
        .collect()
    }

    fn discover(&mut self, _: &mut Kernel, description: &ProbeName) -> Result<Vec<Probe>, String> {
        let name = &description.name;
        if !glob::matches(&description.provider, "profile")
            || !["profile-", "tick-"]
                .iter()
                .any(|kind| name.starts_with(kind))
        {
            return Ok(Vec::new());
        }
        let probe = timer(name).ok_or(
            "give a rate of at most 5000 (`profile-997`) or a period of at least 200us (`tick-1s`)",
        )?;
        Ok(probe
            .matches(description)
            .then_some(probe)
            .into_iter()
            .collect())
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        for &(id, probe) in &enabled.0 {
            let trigger = Trigger::Timer {
                period_ns: probe.site,
                every_cpu: probe.name.name.starts_with("profile-"),
            };
            generator.hook(trigger, |context| {
                generator.fire_one(
                    Some(id),
                    context,
                    &Arguments(&generator.b.sampled_counters(context)),
                );
            });
        }
    }
}

fn timer(name: &str) -> Option<Probe> {
    let (_, rate) = name.split_once('-')?;
    let period = quantity::rate(rate)?;
    (SHORTEST_PERIOD..1 << 63).contains(&period).then(|| Probe {
        site: period,
        ..Probe::new("profile", "", "", name)
    })
}
