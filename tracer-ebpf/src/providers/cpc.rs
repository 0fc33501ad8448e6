//! Sampling on perf events: `cpc:::EVENT-MODE-COUNT` fires on every COUNT of them on a CPU.

use tracer_common::manifest::{Counter, Trigger};
use tracer_common::probe::ProbeName;

use super::{Enabled, Probe, Provider, pattern};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Generator};

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const RAW: u32 = 4;
/// Below these the kernel would throttle the interrupts, and firings would go missing.
const FEWEST_HARDWARE_EVENTS: u64 = 5_000;
const FEWEST_NANOSECONDS: u64 = 200_000;

/// Each event's type, its number, and its names: perf's, and then those that mean the same.
const EVENTS: [(u32, u64, &[&str]); 19] = [
    (HARDWARE, 0, &["cycles", "cpu-cycles", "papi-tot-cyc"]),
    (HARDWARE, 1, &["instructions", "papi-tot-ins"]),
    (HARDWARE, 2, &["cache-references"]),
    (HARDWARE, 3, &["cache-misses"]),
    (
        HARDWARE,
        4,
        &["branches", "branch-instructions", "papi-br-ins"],
    ),
    (HARDWARE, 5, &["branch-misses", "papi-br-msp"]),
    (HARDWARE, 6, &["bus-cycles"]),
    (HARDWARE, 7, &["stalled-cycles-frontend"]),
    (HARDWARE, 8, &["stalled-cycles-backend"]),
    (HARDWARE, 9, &["ref-cycles"]),
    (SOFTWARE, 0, &["cpu-clock"]),
    (SOFTWARE, 1, &["task-clock"]),
    (SOFTWARE, 2, &["page-faults", "faults"]),
    (SOFTWARE, 3, &["context-switches", "cs"]),
    (SOFTWARE, 4, &["cpu-migrations", "migrations"]),
    (SOFTWARE, 5, &["minor-faults"]),
    (SOFTWARE, 6, &["major-faults"]),
    (SOFTWARE, 7, &["alignment-faults"]),
    (SOFTWARE, 8, &["emulation-faults"]),
];

#[derive(Default)]
pub struct Cpc {}

impl Provider for Cpc {
    /// A glob finds an example for each event. Any other probe comes into being when it is named.
    fn discover(&mut self, _: &mut Kernel, description: &ProbeName) -> Result<Vec<Probe>, String> {
        let name = &description.name;
        if !pattern::matches(&description.provider, "cpc") {
            return Ok(Vec::new());
        }
        let names = match counter(name) {
            Ok(_) => vec![name.clone()],
            Err(_) if name.is_empty() || name.contains(['*', '?', '[']) => EVENTS
                .iter()
                .map(|&(kind, config, names)| {
                    let count = if fewest(kind, config) == 1 {
                        1
                    } else {
                        1_000_000
                    };
                    format!("{}-all-{count}", names[0])
                })
                .collect(),
            Err(why) if description.provider == "cpc" => return Err(why),
            Err(_) => Vec::new(),
        };
        let probes = names.iter().map(|name| Probe::new("cpc", "", "", name));
        Ok(probes.filter(|probe| probe.matches(description)).collect())
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        for &(id, probe) in &enabled.0 {
            let Ok(counter) = counter(&probe.name.name) else {
                continue;
            };
            generator.hook(Trigger::Counter(counter), |context| {
                let counters = generator.b.sampled_counters(context);
                generator.fire_one(Some(id), context, &Arguments(&counters));
            });
        }
    }
}

fn fewest(kind: u32, config: u64) -> u64 {
    match (kind, config) {
        (SOFTWARE, 0 | 1) => FEWEST_NANOSECONDS,
        (SOFTWARE, _) => 1,
        _ => FEWEST_HARDWARE_EVENTS,
    }
}

fn counter(name: &str) -> Result<Counter, String> {
    const FORM: &str = "the form is `EVENT-MODE-COUNT`, where MODE is `user`, `kernel` or `all`: \
                        `cpc:::cycles-all-1000000`";
    let [count, mode, event] = name.rsplitn(3, '-').collect::<Vec<_>>()[..] else {
        return Err(FORM.into());
    };
    let (Ok(period @ ..0x8000_0000_0000_0000), "user" | "kernel" | "all") =
        (count.parse::<u64>(), mode)
    else {
        return Err(FORM.into());
    };
    let (kind, config) = find(event)?;
    let fewest = fewest(kind, config);
    if period < fewest {
        return Err(format!("the count for `{event}` must be at least {fewest}"));
    }
    Ok(Counter {
        event: event.into(),
        kind,
        config,
        period,
        user: mode != "kernel",
        kernel: mode != "user",
    })
}

fn find(event: &str) -> Result<(u32, u64), String> {
    let plain = event.to_ascii_lowercase().replace('_', "-");
    let named = EVENTS
        .iter()
        .find(|(.., names)| names.contains(&plain.as_str()));
    let raw = || {
        let digits = plain.strip_prefix("0x").or(plain.strip_prefix('r'))?;
        Some((RAW, u64::from_str_radix(digits, 16).ok()?))
    };
    let found = named.map(|&(kind, config, _)| (kind, config)).or_else(raw);
    found.ok_or_else(|| {
        let names = EVENTS.iter().map(|(.., names)| names[0].to_owned());
        match pattern::nearest(&plain, names.collect()).first() {
            Some(nearest) => format!("there is no event `{event}`; did you mean `{nearest}`?"),
            None => format!(
                "there is no event `{event}`; `tracer -lP cpc` lists them, and `r01c2` is a raw code"
            ),
        }
    })
}
