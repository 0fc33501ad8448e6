//! The entries and returns of kernel functions.
//!
//! A few functions get a BPF trampoline each, which costs least per call and misses no return.
//! More share one program on kprobes, which are far quicker to attach.

mod kprobe;
mod signature;
mod trampoline;

use std::collections::{BTreeSet, HashMap, HashSet};

use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use self::signature::Signature;
use super::{Enabled, Probe, Provider, pattern, user};
use crate::kernel::Kernel;
use crate::kernel::btf::{Kind, TypeId};
use crate::lower::Generator;

const KPROBE_SOURCE: &str = "/sys/bus/event_source/devices/kprobe/type";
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
    /// Those that can be probed, once a description has needed them.
    functions: Option<Result<Vec<Function>, String>>,
    /// The modules whose types have been looked for.
    typed_modules: HashSet<String>,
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
        let functions = self.functions.iter().flatten().next();
        &functions.expect("a probe is of a known function")[probe.site as usize]
    }
}

impl Provider for Fbt {
    fn discover(
        &mut self,
        kernel: &mut Kernel,
        description: &ProbeName,
    ) -> Result<Vec<Probe>, String> {
        let any_function = user::any_function(&description.provider);
        let names = NAMES.map(|name| pattern::matches(&description.name, name).then_some(name));
        let named = any_function.is_some() || pattern::matches(&description.provider, "fbt");
        if !named || names == [None, None] {
            return Ok(Vec::new());
        }
        let functions = match self.functions.get_or_insert_with(|| list(kernel)) {
            Ok(functions) => functions,
            Err(why) if description.provider == "fbt" || any_function == Some(0) => {
                return Err(why.clone());
            }
            Err(_) => return Ok(Vec::new()),
        };
        let (mut probes, mut new_modules) = (Vec::new(), HashSet::new());
        for (function, site) in functions.iter().zip(0..) {
            let Function { module, name, .. } = function;
            if pattern::matches(&description.function, name)
                && pattern::module_matches(&description.module, module)
            {
                if self.typed_modules.insert(module.clone()) {
                    kernel.load_module(module);
                    new_modules.insert(module.clone());
                }
                probes.extend(names.iter().flatten().map(|last| Probe {
                    site,
                    ..Probe::new("fbt", module, name, last)
                }));
            }
        }
        if !new_modules.is_empty() {
            find_types(kernel, functions, &new_modules);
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
        let functions: BTreeSet<u64> = enabled.0.iter().map(|(_, probe)| probe.site).collect();
        let (direct, shared): (Vec<_>, Vec<_>) = wanted
            .partition(|probe| functions.len() <= MOST_TRAMPOLINES && trampoline::suits(probe));
        for probe in &direct {
            trampoline::generate(generator, probe);
        }
        if !shared.is_empty() {
            kprobe::generate(generator, &shared);
        }
    }
}

fn list(kernel: &Kernel) -> Result<Vec<Function>, String> {
    let system = &kernel.machine.system;
    if system.read(KPROBE_SOURCE).is_err() {
        return Err(
            "this kernel has no kprobes (CONFIG_KPROBE_EVENTS), so its functions cannot \
                    be traced; its tracepoints can: `tracer -lP sdt`"
                .into(),
        );
    }
    let text = system
        .read_tracefs("available_filter_functions")
        .map_err(|error| {
            format!(
                "cannot read the list of kernel functions from tracefs, \
                 which takes root and CONFIG_DYNAMIC_FTRACE: {error}"
            )
        })?;
    let text = String::from_utf8_lossy(&text);
    let mut lines: Vec<_> = text
        .lines()
        .map(|line| match line.split_once(' ') {
            Some((name, module)) => (name, module.trim_matches(['[', ']'])),
            None => (line, "vmlinux"),
        })
        .filter(|(name, _)| !UNSAFE.iter().any(|start| name.starts_with(start)))
        .collect();
    lines.sort_unstable();
    let mut functions = Vec::with_capacity(lines.len());
    for namesakes in lines.chunk_by(|a, b| a.0 == b.0) {
        functions.extend(namesakes.chunk_by(|a, b| a == b).map(|same| Function {
            module: same[0].1.into(),
            name: same[0].0.into(),
            unique: namesakes.len() == 1,
            ty: None,
        }));
    }
    Ok(functions)
}

/// Gives the functions of these modules their types. A name that has several gets none.
fn find_types(kernel: &Kernel, functions: &mut [Function], modules: &HashSet<String>) {
    let mut types = HashMap::new();
    for ty in kernel.btf.all(Kind::Function) {
        if modules.iter().any(|module| module == ty.module()) {
            types
                .entry((ty.module(), ty.name()))
                .and_modify(|known| *known = None)
                .or_insert(Some(ty.id));
        }
    }
    for function in functions {
        if modules.contains(&function.module) {
            let key = (function.module.as_str(), function.name.as_str());
            function.ty = types.get(&key).copied().flatten();
        }
    }
}
