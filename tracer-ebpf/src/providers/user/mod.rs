//! Probes in a process: on its functions (`pid`), and those that its authors put there (USDT).

mod elf;
mod function;
mod location;
mod module;
mod process;
mod program;
#[cfg(test)]
mod tests;
mod x86;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use self::function::Point;
use self::location::Location;
use self::module::{Module, function_matches};
use self::process::Process;
use self::program::{Kind, Placed, Scope, Site};
use super::{Enabled, Probe, Provider, native, pattern};
use crate::Error;
use crate::kernel::{Kernel, System};
use crate::lower::Generator;

/// How many of the probes that were left out are named.
const EXAMPLES: usize = 3;

#[derive(Default)]
pub struct User {
    processes: HashMap<u32, Result<Rc<Process>, String>>,
    probes: HashMap<ProbeName, Known>,
}

struct Known {
    scope: Scope,
    /// Overloads, static functions and copies of an inlined marker all share a name.
    places: Vec<(Rc<Module>, Place)>,
    /// Whether a description spelled out its function, so that it must not be left out.
    insisted: bool,
}

/// A position among a module's functions or markers.
#[derive(Clone, Copy)]
enum Place {
    Function(usize, Point),
    Marker(usize),
}

type Found = Vec<(ProbeName, Rc<Module>, Place)>;

/// The process, or 0, of the provider `function$target`, which stands for both `fbt` and `pid`.
pub fn any_function(provider: &str) -> Option<u32> {
    match provider.strip_prefix("function")? {
        "" => Some(0),
        digits => digits.parse().ok(),
    }
}

fn is_kernel_module(system: &dyn System, name: &str) -> bool {
    name == "vmlinux"
        || system
            .read(&format!("/sys/module/{name}/initstate"))
            .is_ok()
}

fn is_glob(pattern: &str) -> bool {
    pattern.is_empty() || pattern.contains(['*', '?', '['])
}

impl User {
    fn process(&mut self, system: &dyn System, pid: u32) -> Result<Rc<Process>, String> {
        if pid == 0 {
            return Err("`$target` is a process only with -p PID or `-- COMMAND`".into());
        }
        let new = || Process::new(system, pid).map(Rc::new);
        self.processes.entry(pid).or_insert_with(new).clone()
    }

    /// Splits a provider into its name and its process. The name can end in digits of its own.
    fn split<'p>(&mut self, system: &dyn System, provider: &'p str) -> Option<(&'p str, u32)> {
        let shortest = provider
            .trim_end_matches(|c: char| c.is_ascii_digit())
            .len();
        let splits = (shortest.max(1)..provider.len()).filter(|&at| provider.is_char_boundary(at));
        let splits: Vec<_> = splits
            .filter_map(|at| Some((&provider[..at], provider[at..].parse().ok()?)))
            .collect();
        let first = *splits.first()?;
        if splits.len() == 1 || is_glob(first.0) || matches!(first.0, "pid" | "function") {
            return Some(first);
        }
        let exists = |&(_, pid): &(&str, u32)| self.process(system, pid).is_ok();
        Some(splits.into_iter().take(3).find(exists).unwrap_or(first))
    }
}

impl Provider for User {
    fn discover(
        &mut self,
        kernel: &mut Kernel,
        description: &ProbeName,
    ) -> Result<Vec<Probe>, String> {
        let system = kernel.machine.system.as_ref();
        let (provider, pid) = match self.split(system, &description.provider) {
            None if description.provider == "pid" => {
                return Err("`pid` is followed by a process: `pid$target`, or `pid1234`".into());
            }
            None | Some(("function", 0)) => return Ok(Vec::new()),
            Some(("function", _)) if is_kernel_module(system, &description.module) => {
                return Ok(Vec::new());
            }
            Some(split) => split,
        };
        let modules = self
            .process(system, pid)?
            .modules(system, &description.module)?;
        let descendants = !matches!(provider, "pid" | "function");
        let found = if descendants {
            markers(system, &modules, provider, pid, description)?
        } else {
            functions(system, &modules, pid, description)
        };
        let mut probes = Vec::new();
        for (name, module, place) in found {
            let known = self.probes.entry(name.clone()).or_insert(Known {
                scope: Scope { pid, descendants },
                places: Vec::new(),
                insisted: false,
            });
            known.insisted |= !is_glob(&description.function);
            known.places.push((module, place));
            probes.push(Probe {
                name,
                aliases: &[],
                site: 0,
            });
        }
        Ok(probes)
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let (module, Place::Marker(index)) = &self.probes[&probe.name].places[0] else {
            return Vec::new();
        };
        let texts = module.headers.markers[*index].arguments.split_whitespace();
        let types = texts.map_while(location::argument_type).zip(0..);
        types
            .map(|(ty, index)| {
                let sign = if ty.signed { "" } else { "u" };
                native(index, &format!("{sign}int{}_t", 8 * ty.bytes))
            })
            .collect()
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let b = generator.b;
        let mut by_scope = BTreeMap::<Scope, Vec<Placed>>::new();
        let mut refused = BTreeMap::<&str, Vec<&ProbeName>>::new();
        let mut left = enabled.0.len();
        for &(id, probe) in &enabled.0 {
            let known = &self.probes[&probe.name];
            match known.place(generator, id) {
                Ok(placed) => by_scope.entry(known.scope).or_default().extend(placed),
                Err(why) => {
                    left -= 1;
                    if known.insisted || left == 0 {
                        let name = probe.name.to_string();
                        let message = format!("cannot enable `{}`: {why}", name.escape_debug());
                        return b.fail(Error::new(message));
                    }
                    refused.entry(why).or_default().push(&probe.name);
                }
            }
        }
        let system = b.kernel.machine.system.as_ref();
        for (why, probes) in refused {
            system.warn(&format!("left out {}: {why}", some_of(&probes)));
        }
        let names = enabled.0.iter().map(|(_, probe)| &probe.name);
        let looping: Vec<_> = names
            .filter(|name| self.probes[name].overcounts(system))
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
    let spell = |probe: &&ProbeName| format!("{}:{}", probe.function.escape_debug(), probe.name);
    let examples: Vec<_> = probes.iter().take(EXAMPLES).map(spell).collect();
    let more = if probes.len() > EXAMPLES { ", ..." } else { "" };
    format!(
        "{} of the probes ({}{more})",
        probes.len(),
        examples.join(", ")
    )
}

impl Known {
    fn overcounts(&self, system: &dyn System) -> bool {
        self.places.iter().any(|(module, place)| match *place {
            Place::Function(index, Point::Entry) => {
                function::loops_to_start(module, &module.symbols(system).functions[index])
            }
            _ => false,
        })
    }

    fn place(&self, generator: &Generator, id: ProbeId) -> Result<Vec<Placed<'_>>, &'static str> {
        let system = generator.b.kernel.machine.system.as_ref();
        let destructive = generator.program.options.destructive;
        let (mut placed, mut seen) = (Vec::new(), BTreeSet::new());
        for (module, place) in &self.places {
            let symbols = module.symbols(system);
            let sites = match *place {
                Place::Function(index, point) => function::sites(
                    module,
                    symbols,
                    &symbols.functions[index],
                    point,
                    destructive,
                )?,
                Place::Marker(index) => vec![marker_site(symbols, &module.headers.markers[index])],
            };
            // Several descriptions can have found the same place.
            let file = (module.identity.device, module.identity.inode);
            let new = sites
                .into_iter()
                .filter(|site| seen.insert((file, site.address)));
            placed.extend(new.map(|site| Placed { id, module, site }));
        }
        Ok(placed)
    }
}

fn functions(
    system: &dyn System,
    modules: &[Rc<Module>],
    pid: u32,
    description: &ProbeName,
) -> Found {
    let (provider, last) = (format!("pid{pid}"), description.name.as_str());
    let offset = u64::from_str_radix(last.trim_start_matches("0x"), 16).ok();
    // A glob means every instruction too, but only in a function that is spelled out.
    let every_offset = is_glob(last) && !is_glob(&description.function);
    let mut found = Vec::new();
    for module in modules {
        for index in function::matching(system, module, &description.function) {
            let mut points: Vec<_> = [("entry", Point::Entry), ("return", Point::Return)]
                .map(|(name, point)| (name.to_owned(), point))
                .into();
            if offset.is_some() || every_offset {
                let offsets = function::offsets(module, &module.symbols(system).functions[index]);
                points.extend(
                    offsets
                        .iter()
                        .map(|&at| (format!("{at:x}"), Point::Offset(at))),
                );
            }
            let function = module.function_name(system, index);
            for (name, point) in points {
                if pattern::matches(last, &name) || offset.map(Point::Offset) == Some(point) {
                    let name = ProbeName::new(&provider, &module.name, function, &name);
                    found.push((name, module.clone(), Place::Function(index, point)));
                }
            }
        }
    }
    found
}

fn markers(
    system: &dyn System,
    modules: &[Rc<Module>],
    provider: &str,
    pid: u32,
    description: &ProbeName,
) -> Result<Found, String> {
    let dashed = |name: &str| name.replace("__", "-");
    let means = |pattern: &str, name: &str| pattern::matches(&dashed(pattern), &dashed(name));
    let (mut found, mut providers) = (Vec::new(), BTreeSet::new());
    for module in modules {
        for (index, marker) in module.headers.markers.iter().enumerate() {
            providers.insert(dashed(&marker.provider));
            if !means(provider, &marker.provider) || !means(&description.name, &marker.name) {
                continue;
            }
            let symbols = module.symbols(system);
            let (symbol, function) = symbols.containing(marker.address).map_or(("", ""), |at| {
                (
                    &symbols.functions[at].name,
                    module.function_name(system, at),
                )
            });
            if function_matches(&description.function, symbol, function) {
                let provider = format!("{}{pid}", dashed(&marker.provider));
                let name = ProbeName::new(&provider, &module.name, function, &dashed(&marker.name));
                found.push((name, module.clone(), Place::Marker(index)));
            }
        }
    }
    if providers.iter().any(|name| means(provider, name)) {
        return Ok(found);
    }
    let names = providers
        .iter()
        .take(16)
        .map(|name| format!(", `{}`", name.escape_debug()));
    Err(format!(
        "the process has no provider `{provider}`, only `pid`{}; \
         give the path of a file that it will load or run later as the module",
        names.collect::<String>()
    ))
}

fn marker_site(symbols: &elf::Symbols, marker: &elf::Marker) -> Site {
    let distance = |name: &str| {
        let address = symbols.variables.get(name).copied().flatten()?;
        Some(address.wrapping_sub(marker.address) as i64)
    };
    let texts = marker.arguments.split_whitespace();
    Site {
        address: marker.address,
        semaphore: marker.semaphore,
        kind: Kind::Plain,
        arguments: texts.map(|text| Location::parse(text, &distance)).collect(),
    }
}
