//! Timers: `profile-N` on every CPU, and `tick-N` on one.

use tracer_common::manifest::Trigger;
use tracer_common::probe::ProbeName;

use super::{Enabled, Probe, Provider, pattern};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Generator};

const SECOND: u64 = 1_000_000_000;
const SHORTEST_PERIOD: u64 = 200_000;
const SUFFIXES: [([&str; 2], u64); 7] = [
    (["ns", "nsec"], 1),
    (["us", "usec"], 1_000),
    (["ms", "msec"], 1_000_000),
    (["s", "sec"], SECOND),
    (["m", "min"], 60 * SECOND),
    (["h", "hour"], 3_600 * SECOND),
    (["d", "day"], 86_400 * SECOND),
];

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
        if !pattern::matches(&description.provider, "profile")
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
    let (number, suffix) = rate.split_at(
        rate.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(rate.len()),
    );
    let (number, suffix) = (number.parse::<u64>().ok()?, suffix.to_ascii_lowercase());
    let period = match suffix.as_str() {
        "" | "hz" => SECOND.checked_div(number)?,
        suffix => number.checked_mul(
            SUFFIXES
                .iter()
                .find(|(names, _)| names.contains(&suffix))?
                .1,
        )?,
    };
    (SHORTEST_PERIOD..1 << 63).contains(&period).then(|| Probe {
        site: period,
        ..Probe::new("profile", "", "", name)
    })
}
