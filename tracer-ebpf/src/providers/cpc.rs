//! Sampling on perf events: `cpc:::EVENT-MODE-COUNT` fires on every COUNT of them on a CPU.

use tracer_common::glob;
use tracer_common::manifest::{Counter, Trigger};
use tracer_common::perf_event::{self, RAW, SOFTWARE};
use tracer_common::probe::ProbeName;

use super::{Descriptor, Found, Hooks, Provider, Trial, pattern, sampling};
use crate::kernel::Kernel;
use crate::lower::Cause;

/// Below these the kernel would throttle the interrupts, and firings would go missing.
const FEWEST_HARDWARE_EVENTS: u64 = 5_000;
const FEWEST_NANOSECONDS: u64 = 200_000;

/// PAPI's names for some of perf's events.
const PRESETS: [(&str, &str); 4] = [
    ("papi-tot-cyc", "cycles"),
    ("papi-tot-ins", "instructions"),
    ("papi-br-ins", "branches"),
    ("papi-br-msp", "branch-misses"),
];

#[derive(Default)]
pub struct Cpc;

impl Provider for Cpc {
    const DESCRIPTOR: Descriptor = Descriptor {
        replaces: &[(&["hardware", "software"], "the `cpc` provider")],
        ..Descriptor::new("cpc", Trial::Enable("cpc:::cycles-all-10000000"))
    };
    type Probe = Counter;

    /// A glob finds an example for each event. Any other probe comes into being when it is named.
    fn discover(&mut self, _: &mut Kernel, description: &ProbeName) -> Found<Counter> {
        let name = &description.name;
        if !Self::DESCRIPTOR.matches(description) {
            return Ok(Vec::new());
        }
        let names = match counter(name) {
            Ok(_) => vec![name.clone()],
            Err(_) if !glob::is_literal(name) => {
                let mut events = perf_event::all();
                events.dedup_by_key(|&mut (_, kind, config)| (kind, config));
                let example = |(event, kind, config)| match fewest(kind, config) {
                    1 => format!("{event}-all-1"),
                    _ => format!("{event}-all-1000000"),
                };
                events.into_iter().map(example).collect()
            }
            Err(why) if description.provider == Self::DESCRIPTOR.name => return Err(why),
            Err(_) => Vec::new(),
        };
        let list = |name: &String| Some(Self::DESCRIPTOR.list(["", "", name], counter(name).ok()?));
        let probes = names.iter().filter_map(list);
        Ok(probes.filter(|probe| probe.matches(description)).collect())
    }

    fn cause(_: &Counter) -> Cause {
        Cause::Sample
    }

    fn generate(&self, hooks: &Hooks<Counter>) {
        for &(id, counter) in &hooks.enabled {
            sampling::add(hooks.generator, id, Trigger::Counter(counter.clone()));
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
    let preset = PRESETS.iter().find(|(preset, _)| *preset == plain);
    let (events, wanted) = (perf_event::all(), preset.map_or(&*plain, |it| it.1));
    let named = events.iter().find(|it| it.0.eq_ignore_ascii_case(wanted));
    let raw = || {
        let digits = plain.strip_prefix("0x").or(plain.strip_prefix('r'))?;
        Some((RAW, u64::from_str_radix(digits, 16).ok()?))
    };
    let found = named.map(|&(_, kind, config)| (kind, config)).or_else(raw);
    found.ok_or_else(|| {
        let names = events.iter().map(|(name, ..)| name.clone());
        match pattern::nearest(&plain, names.collect()).first() {
            Some(nearest) => format!("there is no event `{event}`; did you mean `{nearest}`?"),
            None => format!(
                "there is no event `{event}`; `tracer -lP cpc` lists them, and `r01c2` is a raw code"
            ),
        }
    })
}
