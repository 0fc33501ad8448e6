//! The entries and returns of kernel functions.
//!
//! A few functions get a BPF trampoline each, which costs least per call and misses no return.
//! More share one program on kprobes, which are far quicker to attach.

mod kprobe;
mod signature;
mod trampoline;

use std::collections::{BTreeSet, HashMap};

use tracer_common::glob;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use self::signature::Signature;
use super::{Enabled, Probe, Provider, pattern, user};
use crate::kernel::Kernel;
use crate::kernel::btf::{BtfKind, TypeId};
use crate::lower::Generator;

const NAMES: [&str; 2] = ["entry", "return"];
/// Each trampoline takes the kernel a few grace periods to remove.
const MOST_TRAMPOLINES: usize = 4;
/// Listed by the kernel, but either no function or run where no BPF program may be.
const UNSAFE: [&str; 4] = [
    "__ftrace_invalid_address__",
    "arch_cpu_idle",
    "bpf_dispatcher_",
    "default_idle",
];

#[derive(Default)]
pub struct Fbt {
    /// The kernel's list of the functions that can be probed, once a description has needed it.
    list: Option<Result<String, String>>,
    /// Those that descriptions have matched. A probe's site is a position here.
    functions: Vec<Function>,
}

struct Function {
    module: String,
    name: String,
    /// Whether no other function anywhere has its name.
    unique: bool,
    ty: Option<TypeId>,
}

/// An enabled probe.
struct Wanted<'f> {
    id: ProbeId,
    function: &'f Function,
    returning: bool,
    signature: Signature,
}

impl Fbt {
    fn function(&self, probe: &Probe) -> &Function {
        &self.functions[probe.site as usize]
    }
}

impl Provider for Fbt {
    fn discover(
        &mut self,
        kernel: &mut Kernel,
        description: &ProbeName,
    ) -> Result<Vec<Probe>, String> {
        let any_function = user::any_function(&description.provider);
        let names = NAMES.map(|name| glob::matches(&description.name, name).then_some(name));
        let named = any_function.is_some() || glob::matches(&description.provider, "fbt");
        if !named || names == [None, None] {
            return Ok(Vec::new());
        }
        let list = match self
            .list
            .get_or_insert_with(|| kernel.machine.system.kernel_functions())
        {
            Ok(list) => list,
            Err(why) if description.provider == "fbt" || any_function == Some(0) => {
                return Err(why.clone());
            }
            Err(why) if any_function.is_some() && description.module == "*" => {
                return Err(format!("the process has no such function, and {why}"));
            }
            Err(_) => return Ok(Vec::new()),
        };
        let mut probes = Vec::new();
        for function in matching(kernel, list, description) {
            probes.extend(names.iter().flatten().map(|last| Probe {
                site: self.functions.len() as u64,
                ..Probe::new("fbt", &function.module, &function.name, last)
            }));
            self.functions.push(function);
        }
        Ok(probes)
    }

    fn arguments(&self, kernel: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        Signature::of(kernel, self.function(probe).ty).arguments(probe.name.name == "return")
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let wanted = enabled.0.iter().map(|&(id, probe)| {
            let function = self.function(probe);
            Wanted {
                id,
                function,
                returning: probe.name.name == "return",
                signature: Signature::of(generator.b.kernel, function.ty),
            }
        });
        let names = enabled.0.iter().map(|(_, probe)| &probe.name.function);
        let functions: BTreeSet<_> = names.collect();
        let (direct, shared): (Vec<_>, Vec<_>) = wanted.partition(|probe| {
            functions.len() <= MOST_TRAMPOLINES && trampoline::suits(generator.b, probe)
        });
        for probe in &direct {
            trampoline::generate(generator, probe);
        }
        if !shared.is_empty() {
            kprobe::generate(generator, &shared);
        }
    }
}

fn matching(kernel: &mut Kernel, list: &str, description: &ProbeName) -> Vec<Function> {
    let is_wanted = |name: &str| glob::matches(&description.function, name);
    // This spares most of the list the cost of a glob.
    let start = description
        .function
        .split(['*', '?', '[', '\\'])
        .next()
        .unwrap_or_default();
    let mut lines: Vec<_> = list
        .lines()
        .filter(|line| line.starts_with(start))
        .map(|line| match line.split_once(' ') {
            Some((name, module)) => (name, module.trim_matches(['[', ']'])),
            None => (line, "vmlinux"),
        })
        .filter(|(name, _)| is_wanted(name) && !UNSAFE.iter().any(|it| name.starts_with(it)))
        .collect();
    lines.sort_unstable();
    let mut found = Vec::new();
    for namesakes in lines.chunk_by(|a, b| a.0 == b.0) {
        let each = namesakes.chunk_by(|a, b| a == b).map(|same| same[0]);
        let wanted =
            each.filter(|(_, module)| pattern::module_matches(&description.module, module));
        found.extend(wanted.map(|(name, module)| (name, module, namesakes.len() == 1)));
    }

    let modules: BTreeSet<_> = found.iter().map(|&(_, module, _)| module).collect();
    modules
        .iter()
        .for_each(|module| _ = kernel.load_module(module));
    let mut types = HashMap::new();
    for ty in kernel.btf.all(BtfKind::Function) {
        if modules.contains(ty.module()) && ty.name().starts_with(start) {
            // A name that has several types gets none.
            let known = types.entry((ty.name(), ty.module()));
            known
                .and_modify(|known| *known = None)
                .or_insert(Some(ty.id));
        }
    }
    let function = |(name, module, unique): (&str, &str, bool)| Function {
        module: module.into(),
        name: name.into(),
        unique,
        ty: types.get(&(name, module)).copied().flatten(),
    };
    found.into_iter().map(function).collect()
}
