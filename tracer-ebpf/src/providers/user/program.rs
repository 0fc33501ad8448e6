//! The programs that run at breakpoints in a process.

use tracer_common::manifest::{Trigger, Uprobes, UserSite};
use tracer_common::probe::ProbeId;
use tracer_common::process::{Location, Pid, Site, UserFile};
use tracer_common::state::Loss;

use crate::Error;
use crate::build::Builder;
use crate::ir::{Operand, Width, helpers};
use crate::lower::{Event, Firing, Generator};
use crate::read::calls::Sites;
use crate::selection;

/// `MAX_URETPROBE_DEPTH`: a thread with this many returns pending gets no more, silently.
const PENDING_RETURNS: u32 = 64;

pub struct Placed {
    pub id: ProbeId,
    pub site: Site,
}

/// Whose threads a probe fires in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Scope {
    pub pid: Pid,
    pub descendants: bool,
}

/// `placed` is in order of ID.
pub fn generate(generator: &Generator, scope: Scope, placed: &[Placed]) {
    let b = generator.b;
    let mut probes: Vec<_> = placed.iter().map(|placed| placed.id).collect();
    probes.dedup();
    generator.hook(trigger(generator, scope, placed, false), |context| {
        b.when(is_in_scope(generator, scope).nonzero(), || {
            let sites = Sites::new(b, context, placed);
            generator.fire(&Firing {
                probes: &probes,
                id: sites.property(b, |placed| placed.id.0),
                event: &Hit { sites, context },
                context: Some(context),
            });
        });
    });
    if placed.iter().any(|placed| placed.site.after_return) {
        generator.hook(trigger(generator, scope, placed, true), |_| {
            let pending = b.field(b.current_task(), "utask->depth");
            b.rarely(!pending.below(PENDING_RETURNS), || b.lose(Loss::Probes));
        });
    }
}

/// With `guards`, it is for the program that counts the returns that the kernel will drop, which
/// runs at the entries of the same functions.
fn trigger(generator: &Generator, scope: Scope, placed: &[Placed], guards: bool) -> Trigger {
    let mut files: Vec<(UserFile, Vec<UserSite>)> = Vec::new();
    let numbered = placed.iter().zip(0..);
    for (Placed { id, site }, cookie) in numbered.filter(|(it, _)| it.site.after_return || !guards)
    {
        let known = files.iter().rposition(|(file, _)| *file == site.file);
        let position = known.unwrap_or_else(|| {
            files.push((site.file.clone(), Vec::new()));
            files.len() - 1
        });
        files[position].1.push(UserSite {
            name: generator.probe_name(*id).to_string(),
            offset: site.offset,
            semaphore: site.semaphore,
            returning: site.after_return && !guards,
            cookie,
        });
    }
    let kernel = generator.b.kernel;
    Trigger::Uprobes(Uprobes {
        files,
        process: (!scope.descendants).then_some(scope.pid),
        multi: kernel.structure("bpf_uprobe_multi_link").is_some(),
    })
}

/// Even one process's breakpoints can be hit by another: a child of `vfork` shares its memory.
fn is_in_scope(generator: &Generator, scope: Scope) -> Operand {
    let (b, task) = (generator.b, generator.b.current_task());
    if !scope.descendants {
        return b.truth(b.process_id(task).is(scope.pid.0));
    }
    let is_target = generator.settings.target == Some(scope.pid);
    let marked = is_target
        .then(|| selection::passes(generator, task))
        .flatten();
    marked.unwrap_or_else(|| b.descends_from(task, scope.pid.0.into()))
}

struct Hit<'h> {
    sites: Sites<'h, Placed>,
    context: Operand,
}

impl Hit<'_> {
    /// The register that the site names, or 0 if it names none.
    fn register(&self, b: &Builder, name: impl Fn(&Placed) -> Option<&'static str>) -> Operand {
        let first = name(&self.sites.all[0]);
        if self.sites.all.iter().all(|placed| name(placed) == first) {
            return first.map_or(0.into(), |name| b.saved_register(self.context, name));
        }
        let offset = |placed: &Placed| name(placed).map_or(0, |name| b.offset_of("pt_regs", name));
        let address = b.add(b.scalar(self.context), self.sites.property(b, offset));
        let named = self
            .sites
            .property(b, |placed| name(placed).is_some().into());
        b.mul(b.peek(address, 0, Width::W64), named)
    }
}

impl Event for Hit<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        const ZERO: Location = Location::constant(0);
        let sites = &self.sites;
        let given = |placed: &Placed| placed.site.arguments.get(index as usize).copied();
        let unreadable = |placed: &Placed| given(placed) == Some(None);
        let at = |placed: &Placed| given(placed).flatten().unwrap_or(ZERO);
        if sites.all.iter().all(unreadable) {
            b.fail(Error::new(format!(
                "`arg{index}` of this probe cannot be read: it is in a vector register, \
                 or in a variable whose symbol has been stripped"
            )));
        }
        let scale = sites.property(b, |placed| at(placed).scale.into());
        let indexed = b.mul(self.register(b, |placed| at(placed).index), scale);
        let sum = b.add(
            b.add(self.register(b, |placed| at(placed).base), indexed),
            sites.wide_property(b, |placed| at(placed).displacement),
        );
        let failed = b.var(sites.property(b, |placed| unreadable(placed).into()));
        let read = || {
            let size = sites.property(b, |placed| at(placed).ty.bytes.into());
            b.with_key(0, |word| {
                let error = b.call(helpers::PROBE_READ_USER, &[word, b.bound(size, 8), sum]);
                b.assign(failed, error);
                b.load(word, 0, Width::W64)
            })
        };
        let in_memory = sites.property(b, |placed| at(placed).in_memory.into());
        let value = b.choose(in_memory.nonzero(), read, sum);
        b.rarely(b.read(failed).nonzero(), || b.lose(Loss::Probes));
        let value = b.lshr(value, sites.property(b, |placed| at(placed).shift.into()));
        sites.narrow(b, value, |placed| at(placed).ty)
    }

    /// Where the return address is, or was.
    fn call_frame(&self, b: &Builder) -> Option<Operand> {
        let popped = |it: &Placed| b.arch().calls.pushed * u32::from(it.site.after_return);
        let top = b.saved_register(self.context, b.arch().stack_pointer);
        Some(b.sub(top, self.sites.property(b, popped)))
    }
}
