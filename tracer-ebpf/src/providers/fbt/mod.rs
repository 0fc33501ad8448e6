//! The entries and returns of kernel functions.
//!
//! A few functions get a BPF trampoline each, which costs least per call and misses no return.
//! More share one program on kprobes, which are far quicker to attach.

mod kprobe;
mod signature;
mod trampoline;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use tracer_common::glob;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use self::signature::Signature;
use super::{Descriptor, Found, Hooks, Provider, Trial, pattern};
use crate::kernel::Kernel;
use crate::kernel::btf::{BtfKind, TypeId};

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

#[rustfmt::skip]
const REPLACES: &[(&[&str], &str)] = &[
    (&["udp", "udplite"], "`fbt::udp_sendmsg:entry` and `fbt::udp_recvmsg:return`"),
    (&["rawfbt", "kinst", "kprobe", "fentry", "kfunc"], "`fbt::FUNCTION:entry`"),
    (&["kretprobe", "fexit", "kretfunc"], "`fbt::FUNCTION:return`"),
];

#[derive(Default)]
pub struct Fbt {
    /// The kernel's list of the functions that can be probed, once a description has needed it.
    list: Option<Result<String, String>>,
}

pub struct Probe {
    function: Rc<Function>,
    returning: bool,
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

impl Provider for Fbt {
    const DESCRIPTOR: Descriptor = Descriptor {
        replaces: REPLACES,
        ..Descriptor::new("fbt", Trial::Enable("fbt::vfs_statfs:entry"))
    };
    type Probe = Probe;

    fn discover(&mut self, kernel: &mut Kernel, description: &ProbeName) -> Found<Probe> {
        let any_function = pattern::any_function(&description.provider);
        let names = NAMES.map(|name| glob::matches(&description.name, name).then_some(name));
        let named = any_function.is_some() || Self::DESCRIPTOR.matches(description);
        if !named || names == [None, None] {
            return Ok(Vec::new());
        }
        let list = match self
            .list
            .get_or_insert_with(|| kernel.machine.system.kernel_functions())
        {
            Ok(list) => list,
            Err(why)
                if description.provider == Self::DESCRIPTOR.name || any_function == Some(0) =>
            {
                return Err(why.clone());
            }
            Err(why) if any_function.is_some() && description.module == "*" => {
                return Err(format!("the process has no such function, and {why}"));
            }
            Err(_) => return Ok(Vec::new()),
        };
        let mut probes = Vec::new();
        for function in matching(kernel, list, description) {
            let function = Rc::new(function);
            for &last in names.iter().flatten() {
                let (returning, name) =
                    (last == "return", [&*function.module, &function.name, last]);
                let function = function.clone();
                let probe = Probe {
                    function,
                    returning,
                };
                probes.push(Self::DESCRIPTOR.list(name, probe));
            }
        }
        Ok(probes)
    }

    fn arguments(&self, kernel: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        Signature::of(kernel, probe.function.ty).arguments(probe.returning)
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let generator = hooks.generator;
        let wanted = hooks.enabled.iter().map(|&(id, probe)| Wanted {
            id,
            function: &probe.function,
            returning: probe.returning,
            signature: Signature::of(hooks.b.kernel, probe.function.ty),
        });
        let names = hooks.enabled.iter().map(|(_, probe)| &probe.function.name);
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
    let mut literal_parts = description.function.split(['*', '?', '[', '\\']);
    let start = literal_parts.next().unwrap_or_default();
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
