//! Probes in a process: on its functions (`pid`), and those that its authors put there (USDT).

mod program;

use std::collections::{BTreeMap, HashMap, HashSet};

use tracer_common::glob;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::process::{Pid, Place, Processes};
use tracer_common::value::IntType;
use tracer_lang::env::ArgumentType;

use self::program::{Placed, Scope};
use super::{Descriptor, Found, Hooks, Listed, Provider, Trial, native};
use crate::Error;
use crate::kernel::Kernel;
use crate::lower::Generator;

/// How many of the probes that were left out are named.
const EXAMPLES: usize = 3;

#[rustfmt::skip]
const REPLACES: &[(&[&str], &str)] = &[
    (&["uprobe", "uretprobe", "objc"], "`pid$target:MODULE:FUNCTION:entry` and `return`"),
    (&["usdt", "stapsdt"], "the program's own name for it: `postgresql$target:::query-start`"),
];

#[derive(Default)]
pub struct User {
    probes: HashMap<ProbeName, Known>,
}

struct Known {
    scope: Scope,
    /// Overloads, static functions and copies of an inlined marker all share a name.
    places: Vec<Box<dyn Place>>,
    /// Whether a description named its function without a glob, so that it must not be left out.
    required: bool,
}

/// Splits a provider into its name and its process. The name can end in digits of its own.
fn split<'p>(processes: &dyn Processes, provider: &'p str) -> Option<(&'p str, Pid)> {
    let shortest = provider
        .trim_end_matches(|c: char| c.is_ascii_digit())
        .len();
    let splits = (shortest.max(1)..provider.len()).filter(|&at| provider.is_char_boundary(at));
    let splits: Vec<_> = splits
        .filter_map(|at| Some((&provider[..at], Pid(provider[at..].parse().ok()?))))
        .collect();
    let first = *splits.first()?;
    if splits.len() == 1 || !glob::is_literal(first.0) || matches!(first.0, "pid" | "function") {
        return Some(first);
    }
    let exists = |&(_, pid): &(&str, Pid)| processes.exists(pid);
    Some(splits.into_iter().take(3).find(exists).unwrap_or(first))
}

impl Provider for User {
    const DESCRIPTOR: Descriptor = Descriptor {
        replaces: REPLACES,
        ..Descriptor::new("pid", Trial::Uprobes)
    };
    type Probe = ProbeName;

    fn discover(&mut self, kernel: &mut Kernel, description: &ProbeName) -> Found<ProbeName> {
        let (system, module) = (kernel.machine.system.as_ref(), &description.module);
        let is_kernel_module = || module == "vmlinux" || system.modules().contains(module);
        let processes = system.processes();
        let (provider, pid) = match split(processes, &description.provider) {
            None if description.provider == "pid" => {
                return Err("`pid` is followed by a process: `pid$target`, or `pid1234`".into());
            }
            None | Some(("function", Pid(0))) => return Ok(Vec::new()),
            Some(("function", _)) if is_kernel_module() => return Ok(Vec::new()),
            Some((_, Pid(0))) => {
                return Err("`$target` is a process only with -p PID or `-- COMMAND`".into());
            }
            Some(split) => split,
        };
        let descendants = !matches!(provider, "pid" | "function");
        let found = if descendants {
            processes.markers(pid, provider, description)?
        } else {
            processes.functions(pid, description)?
        };
        let mut probes = Vec::new();
        for (name, place) in found {
            let known = self.probes.entry(name.clone()).or_insert(Known {
                scope: Scope { pid, descendants },
                places: Vec::new(),
                required: false,
            });
            known.required |= glob::is_literal(&description.function);
            known.places.push(place);
            probes.push(Listed::new(name.clone(), name));
        }
        Ok(probes)
    }

    fn arguments(&self, _: &Kernel, probe: &ProbeName) -> Vec<ArgumentType> {
        let types = self.probes[probe].places[0].argument_types();
        let argument = |(ty, index): (IntType, u32)| {
            let sign = if ty.signed { "" } else { "u" };
            native(index, &format!("{sign}int{}_t", 8 * ty.bytes))
        };
        types.into_iter().zip(0..).map(argument).collect()
    }

    fn generate(&self, hooks: &Hooks<ProbeName>) {
        let (b, generator) = (hooks.b, hooks.generator);
        let mut by_scope = BTreeMap::<Scope, Vec<Placed>>::new();
        let mut refused = BTreeMap::<&str, Vec<&ProbeName>>::new();
        let mut left = hooks.enabled.len();
        for &(id, probe) in &hooks.enabled {
            let known = &self.probes[probe];
            match known.place(generator, id) {
                Ok(placed) => by_scope.entry(known.scope).or_default().extend(placed),
                Err(why) => {
                    left -= 1;
                    if known.required || left == 0 {
                        let name = probe.to_string();
                        let message = format!("cannot enable `{}`: {why}", name.escape_debug());
                        return b.fail(Error::new(message));
                    }
                    refused.entry(why).or_default().push(probe);
                }
            }
        }
        let system = b.kernel.machine.system.as_ref();
        for (why, probes) in refused {
            system.warn(&format!("left out {}: {why}", some_of(&probes)));
        }
        let names = hooks.enabled.iter().map(|&(_, name)| name);
        let looping: Vec<_> = names
            .filter(|name| self.probes[name].places.iter().any(|it| it.overcounts()))
            .collect();
        if !looping.is_empty() {
            system.warn(&format!(
                "{} also fire for each turn of a loop that starts at the function's first \
                 instruction; `return` fires once for each call",
                some_of(&looping)
            ));
        }
        for (scope, placed) in by_scope.iter().filter(|(_, placed)| !placed.is_empty()) {
            program::generate(generator, *scope, placed);
        }
    }
}

fn some_of(probes: &[&ProbeName]) -> String {
    let short = |probe: &&ProbeName| format!("{}:{}", probe.function.escape_debug(), probe.name);
    let examples: Vec<_> = probes.iter().take(EXAMPLES).map(short).collect();
    let more = if probes.len() > EXAMPLES { ", ..." } else { "" };
    let (count, examples) = (probes.len(), examples.join(", "));
    format!("{count} of the probes ({examples}{more})")
}

impl Known {
    fn place(&self, generator: &Generator, id: ProbeId) -> Result<Vec<Placed>, &'static str> {
        let (mut placed, mut seen) = (Vec::new(), HashSet::new());
        for place in &self.places {
            let mut sites = place.sites(generator.program.options.destructive)?;
            // Several descriptions can have found the same place.
            sites.retain(|site| seen.insert((site.file.clone(), site.offset)));
            placed.extend(sites.into_iter().map(|site| Placed { id, site }));
        }
        Ok(placed)
    }
}
