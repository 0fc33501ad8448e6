//! The entries and returns of kernel functions.
//!
//! A few functions get a BPF trampoline each, which costs least per call and misses no return.
//! More share one program on kprobes, which are far quicker to attach.

mod kprobe;
mod signature;
mod trampoline;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use tracer_common::glob;
use tracer_common::manifest::Trigger;
use tracer_common::probe::{ProbeId, ProbeName, UNFINISHED};
use tracer_common::state::Phase;
use tracer_lang::env::ArgumentType;

use self::signature::Signature;
use super::open_calls::{CallFact, OpenCalls, Point, Unfinished};
use super::{Descriptor, Found, Hooks, Provider, Trial, native, pattern};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::kernel::btf::{BtfKind, TypeId};
use crate::lower::{Cause, Event, Firing, Generator};
use crate::read::calls::Sites;

const POINTS: [(&str, Point); 3] = [
    ("entry", Point::Entry),
    ("return", Point::Return),
    (UNFINISHED, Point::Unfinished),
];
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
    point: Point,
}

struct Function {
    module: String,
    name: String,
    /// Whether no other function anywhere has its name.
    unique: bool,
    ty: Option<TypeId>,
}

/// An entry or a return to attach to.
struct Wanted<'f> {
    /// `None` if it is there only to keep track of calls.
    id: Option<ProbeId>,
    /// Its function's, if that is enabled.
    unfinished: Option<ProbeId>,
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
        let mut points = Vec::from(POINTS);
        points.retain(|(name, _)| pattern::name_matches(&description.name, name));
        let named = any_function.is_some() || Self::DESCRIPTOR.matches(description);
        if !named || points.is_empty() {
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
            for &(last, point) in &points {
                let name = [&*function.module, &function.name, last];
                let probe = Probe {
                    function: function.clone(),
                    point,
                };
                probes.push(Self::DESCRIPTOR.list(name, probe));
            }
        }
        Ok(probes)
    }

    fn arguments(&self, kernel: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        match probe.point {
            Point::Unfinished => vec![native(0, "nsec_t")],
            point => Signature::of(kernel, probe.function.ty).arguments(point == Point::Return),
        }
    }

    fn cause(probe: &Probe) -> Cause {
        match probe.point {
            Point::Unfinished => Cause::Report,
            _ => Cause::Other,
        }
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        let (b, generator) = (hooks.b, hooks.generator);
        let (wanted, functions) = wanted(hooks);
        let unfinished = hooks
            .enabled
            .iter()
            .filter(|(_, probe)| probe.point == Point::Unfinished);
        let unfinished: Vec<_> = unfinished.map(|(id, _)| *id).collect();
        let report = |id, event: Unfinished| {
            generator.fire(&Firing {
                probes: &unfinished,
                id,
                event: &event,
                context: None,
            });
        };
        let calls = (!unfinished.is_empty())
            .then(|| OpenCalls::new(generator, "kernel_calls", Some(&report)));
        if let Some(calls) = &calls {
            // Functions such as `do_exit` never return.
            calls.generate_visit(|entry, gone| {
                b.goto_if(
                    b.is_exiting(b.pointer(calls.table.load(entry, CallFact::Task), "task_struct")),
                    gone,
                );
            });
        }
        let programs = Programs { generator, calls };
        let (direct, shared): (Vec<_>, Vec<_>) = (wanted.into_iter())
            .partition(|probe| functions <= MOST_TRAMPOLINES && trampoline::suits(b, probe));
        for probe in &direct {
            trampoline::generate(&programs, probe);
        }
        if !shared.is_empty() {
            kprobe::generate(&programs, &shared);
        }
        programs.calls.iter().for_each(|calls| calls.table.finish());
    }
}

/// What to attach to, and how many names those functions have.
fn wanted<'f>(hooks: &Hooks<'f, Probe>) -> (Vec<Wanted<'f>>, usize) {
    let mut functions = BTreeMap::<_, (&Function, [Option<ProbeId>; 3])>::new();
    for &(id, Probe { function, point }) in &hooks.enabled {
        let known = functions.entry((&function.name, &function.module));
        known.or_insert((function, [None; 3])).1[*point as usize] = Some(id);
    }
    let names = BTreeSet::from_iter(functions.keys().map(|(name, _)| *name)).len();
    let ends = |(function, [entry, exit, unfinished]): (&'f Function, [Option<ProbeId>; 3])| {
        let ends = [(entry, false), (exit, true)].into_iter();
        ends.filter(move |(id, _)| id.or(unfinished).is_some())
            .map(move |(id, returning)| Wanted {
                id,
                unfinished,
                function,
                returning,
                signature: Signature::of(hooks.b.kernel, function.ty),
            })
    };
    (functions.into_values().flat_map(ends).collect(), names)
}

/// What the programs on trampolines and on kprobes share.
struct Programs<'p> {
    generator: &'p Generator<'p>,
    calls: Option<OpenCalls<'p>>,
}

impl Programs<'_> {
    /// Adds a program for the entries of some functions, or for their returns. `event` is given the
    /// context and the site that fired.
    fn add<'s, E: Event>(
        &self,
        trigger: Trigger,
        sites: &'s [&'s Wanted<'s>],
        event: impl FnOnce(Operand, Sites<'s, &'s Wanted<'s>>) -> E,
    ) {
        let (generator, b) = (self.generator, self.generator.b);
        let probes = Vec::from_iter(BTreeSet::from_iter(sites.iter().filter_map(|it| it.id)));
        generator.ungated_hook(trigger, |context| {
            b.block(|silent| {
                let unless_tracing =
                    || b.goto_if(generator.phase().differs(Phase::Running as i64), silent);
                let site = Sites::new(b, context, sites);
                let [id, unfinished] = [|it: &&Wanted| it.id, |it: &&Wanted| it.unfinished]
                    .map(|probe| site.property(b, |it| probe(it).map_or(0, |id| id.0)));
                let event = event(context, site);
                match self
                    .calls
                    .as_ref()
                    .zip(self.calls.as_ref().and_then(|_| event.call_frame(b)))
                {
                    None => unless_tracing(),
                    Some((calls, frame)) if sites[0].returning => {
                        let handle = calls.handle(0.into(), frame, unfinished);
                        b.block(|none| calls.leave(handle, calls.find(handle, none)));
                        unless_tracing();
                    }
                    Some((calls, frame)) => {
                        unless_tracing();
                        let handle = calls.handle(0.into(), frame, unfinished);
                        b.when(unfinished.nonzero(), || {
                            calls.enter(handle, [frame, 0.into(), unfinished])
                        });
                    }
                }
                if sites.iter().any(|it| it.id.is_none()) {
                    b.goto_if(id.zero(), silent);
                }
                if !probes.is_empty() {
                    generator.fire(&Firing {
                        probes: &probes,
                        id,
                        event: &event,
                        context: Some(context),
                    });
                }
            });
        });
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
