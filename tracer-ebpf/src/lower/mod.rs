//! From the typed program to IR. A provider opens a program with [`Generator::hook`], and says
//! where in it a probe fires with [`Generator::fire`].

mod aggregate;
mod array;
mod buckets;
mod builtin;
mod clause;
mod condition;
mod confined;
mod cost;
mod event;
mod expr;
mod fault;
mod handles;
mod key_cache;
mod layout;
mod loops;
mod pieces;
mod place;
mod pointer;
mod record;
mod ring;
mod speculation;
mod triggers;
mod truncation;
mod variable;
mod walk;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::sync::Arc;

use aggregate::Writers;
pub use builtin::Builtin;
pub use clause::{Lowerer, can_run};
pub use event::{Cause, Event, Firing, LateProbe, Scheduling};
pub use expr::Value;
use tracer_common::blocks;
use tracer_common::follow::LatePlan;
use tracer_common::manifest::{Hook, Manifest, Trigger, Visit};
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_common::state::{self, Phase};
use tracer_lang::hir;
use triggers::Nesting;
pub use triggers::tracepoint;

use crate::build::{Builder, Exclusion, Late, Test};
use crate::ir::Operand;
use crate::read::access::Pointer;
use crate::{Error, Heeds, Settings};

/// The probes and built-ins that a program refers to. The lowering knows them only through this.
pub trait Definitions {
    fn probe_name(&self, probe: ProbeId) -> &ProbeName;

    fn cause(&self, probe: ProbeId) -> Cause;

    /// If the probe stands in for those of files that are loaded later, which one it is, from 0.
    fn stand_in_number(&self, probe: ProbeId) -> Option<u32>;

    fn find_builtin(&self, name: &str) -> Option<&'static Builtin>;

    /// Whether some provider has a fact of this name, for `__fact()`.
    fn has_fact(&self, name: &str) -> bool;
}

/// Builds one object file.
pub struct Generator<'g> {
    pub b: &'g Builder<'g>,
    pub program: &'g hir::Program,
    pub definitions: &'g dyn Definitions,
    pub settings: &'g Settings,
    pub compares_kernel_stacks: bool,
    /// Code that consults a filter for the script says so here.
    pub heeds: RefCell<Heeds>,
    layout: layout::Layout<'g>,
    spilling: Vec<hir::VarId>,
    manifest: RefCell<Manifest>,
    faults: RefCell<fault::FaultSites>,
    last_fault_site: Late,
    writers: RefCell<Vec<Writers>>,
    /// Of the program being built.
    hook: Cell<(usize, Nesting)>,
    visits_threads: Cell<bool>,
    busiest: Cell<Option<usize>>,
}

impl<'g> Generator<'g> {
    pub fn new(
        b: &'g Builder<'g>,
        program: &'g hir::Program,
        definitions: &'g dyn Definitions,
        settings: &'g Settings,
    ) -> Self {
        let layout = layout::Layout::new(b, program, definitions, settings);
        let enabled: BTreeSet<_> = clause::live(program)
            .flat_map(|clause| &clause.probes)
            .collect();
        let manifest = Manifest {
            probes: enabled
                .into_iter()
                .map(|&id| (id, definitions.probe_name(id).clone()))
                .collect(),
            ends_with_target: (settings.target)
                .is_some_and(|pid| confined::to_process(program, definitions, pid)),
            stores_handles: handles::are_stored(program),
            ..Manifest::default()
        };
        let writers = Vec::from_iter(program.aggregations.iter().map(|_| Writers::new(b)));
        Self {
            b,
            program,
            compares_kernel_stacks: handles::compares_kernel_stacks(program),
            definitions,
            settings,
            heeds: RefCell::default(),
            layout,
            spilling: array::spilling(program, definitions),
            manifest: RefCell::new(manifest),
            faults: RefCell::default(),
            last_fault_site: b.late(),
            writers: RefCell::new(writers),
            hook: Cell::new((0, Nesting::Alone)),
            visits_threads: Cell::new(false),
            busiest: Cell::new(None),
        }
    }

    /// Every probe that a clause names, in order.
    pub fn enabled(&self) -> Vec<ProbeId> {
        self.manifest.borrow().probes.keys().copied().collect()
    }

    pub fn probe_name(&self, probe: ProbeId) -> &ProbeName {
        self.definitions.probe_name(probe)
    }

    /// Whether the clauses of these probes are so much code that they need a program to themselves.
    pub fn is_large(&self, probes: &[ProbeId]) -> bool {
        clause::complexity_at(self.program, probes).is_branchy()
    }

    pub fn has_hook(&self, is_one: impl Fn(&Trigger) -> bool) -> bool {
        self.manifest
            .borrow()
            .hooks
            .iter()
            .any(|hook| is_one(&hook.trigger))
    }

    pub fn hook_count(&self) -> usize {
        self.manifest.borrow().hooks.len()
    }

    /// The program being built, for [`Self::on_behalf_of`].
    pub fn current_hook(&self) -> usize {
        self.hook.get().0
    }

    /// Builds code whose updates of aggregations count as another program's, so that they need not
    /// be atomic. Neither of the two programs may be able to interrupt the other.
    pub fn on_behalf_of(&self, hook: usize, body: impl FnOnce()) {
        let own = self.hook.replace((hook, self.hook.get().1));
        body();
        self.hook.set(own);
    }

    /// Gives the program being built slots of its own in the aggregations' caches, which it updates
    /// with no atomic instructions. Only the first to ask gets them. It must not interrupt itself.
    pub fn mark_as_busiest(&self) {
        self.busiest
            .set(self.busiest.get().or(Some(self.current_hook())));
    }

    /// Whether the program being built can read this task's memory, whichever process it is in.
    pub fn can_reach_memory(&self, task: Pointer) -> bool {
        self.visits_threads.get() && task.is_typed()
    }

    /// Whether any clause uses this built-in.
    pub fn uses(&self, builtin: &str) -> bool {
        self.calls(None, |name, _| name == builtin)
    }

    /// Whether any clause asks for one of these facts.
    pub fn uses_fact(&self, facts: &[&str]) -> bool {
        self.uses_fact_at(facts, None)
    }

    /// The same for the clauses of one probe, or of all.
    pub fn uses_fact_at(&self, facts: &[&str], probe: Option<ProbeId>) -> bool {
        self.calls(probe, |name, arguments| {
            let is_one = |text: &[u8]| facts.iter().any(|fact| fact.as_bytes() == text);
            name == "__fact"
                && matches!(&arguments[0].kind, hir::ExprKind::Text(text) if is_one(text))
        })
    }

    fn calls(&self, probe: Option<ProbeId>, is_one: impl Fn(&str, &[hir::Expr]) -> bool) -> bool {
        let mut used = false;
        for clause in
            clause::live(self.program).filter(|it| probe.is_none_or(|id| it.probes.contains(&id)))
        {
            walk::expressions(clause, &mut |expr| {
                used |= matches!(&expr.kind, hir::ExprKind::Builtin { name, arguments } if is_one(name, arguments));
            });
        }
        used
    }

    /// Whether these probes matter only for selected threads: each of their clauses has a
    /// predicate, and reads `selected` or a thread's own variable.
    pub fn only_for_selected(&self, is_one: impl Fn(ProbeId) -> bool) -> bool {
        let is_guarded = |clause: &hir::Clause| {
            let mut guarded = false;
            walk::expressions(clause, &mut |expr| {
                guarded |= match &expr.kind {
                    hir::ExprKind::Builtin { name, .. } => name == "selected",
                    hir::ExprKind::Load(place) => {
                        matches!(place.root, hir::Root::Variable { id, .. }
                        if self.program.variables[id.0 as usize].scope == hir::Scope::Thread)
                    }
                    _ => false,
                };
            });
            guarded && clause.predicate.is_some()
        };
        let live = clause::live(self.program);
        let mut own = live.filter(|clause| clause.probes.iter().copied().any(&is_one));
        self.uses("selected") && own.all(is_guarded)
    }

    /// Whether any clause of these probes reads or sets a thread's own variable.
    pub fn uses_thread_variables(&self, probes: &[ProbeId]) -> bool {
        let mut used = false;
        let is_own = |clause: &&hir::Clause| clause.probes.iter().any(|it| probes.contains(it));
        for clause in clause::live(self.program).filter(is_own) {
            walk::expressions(clause, &mut |expr| {
                used |= matches!(walk::place_of(expr).map(|place| &place.root), Some(hir::Root::Variable { id, .. })
                    if self.program.variables[id.0 as usize].scope == hir::Scope::Thread);
            });
        }
        used
    }

    /// Whether every clause of these probes has a predicate that is false unless `selected` is true.
    pub fn requires_selected(&self, is_one: impl Fn(ProbeId) -> bool) -> bool {
        fn requires(test: &hir::Expr) -> bool {
            match &test.kind {
                hir::ExprKind::And(left, right) => requires(left) || requires(right),
                hir::ExprKind::Narrow(inner) => requires(inner),
                hir::ExprKind::Builtin { name, .. } => name == "selected",
                _ => false,
            }
        }
        clause::live(self.program)
            .filter(|clause| clause.probes.iter().copied().any(&is_one))
            .all(|clause| clause.predicate.as_ref().is_some_and(requires))
    }

    /// Adds a program that runs `body`, with its context, only while tracing is under way.
    pub fn hook(&self, trigger: Trigger, body: impl FnOnce(Operand)) {
        self.ungated_hook(trigger, |context| self.while_tracing(|| body(context)));
    }

    pub fn while_tracing(&self, body: impl FnOnce()) {
        self.b.when(self.phase().is(Phase::Running as i64), body);
    }

    pub fn has_stopped(&self) -> Test {
        self.phase().is(Phase::Stopped as i64)
    }

    /// Adds a program that is run for each thread when the consumer asks what is unfinished.
    /// `body` gets the context and the thread.
    pub fn visit_threads(&self, visit: Visit, body: impl FnOnce(Operand, Pointer)) {
        let b = self.b;
        self.ungated_hook(Trigger::Unfinished(visit), |context| {
            b.block(|none| body(context, b.visited_task(context, none)));
        });
    }

    /// Adds a program that runs whenever it is attached.
    pub fn ungated_hook(&self, trigger: Trigger, body: impl FnOnce(Operand)) {
        let (stem, section, nesting) = triggers::describe(self.b.kernel, &trigger);
        let index = self.manifest.borrow().hooks.len();
        let program = format!("d{index}_{stem}");
        self.hook.set((index, nesting));
        self.visits_threads.set(trigger.visits_threads());
        let exclusion = if nesting == Nesting::Preemptible {
            Exclusion::None
        } else {
            Exclusion::PerCpu
        };
        let skipped = triggers::skipped(&trigger);
        self.b.program(&program, &section, exclusion, |context| {
            if let Some(loss) = skipped.as_ref().filter(|_| triggers::is_tallied(&trigger)) {
                self.b.tally(loss);
            }
            body(context);
        });
        self.manifest.borrow_mut().hooks.push(Hook {
            program,
            type_id: triggers::type_id(self.b.kernel, &trigger),
            trigger,
            skipped,
        });
    }

    pub fn add_blocks(&self, functions: impl Iterator<Item = Arc<blocks::Function>>) {
        self.manifest.borrow().blocks.extend(functions);
    }

    pub fn plan_late(&self, plan: LatePlan) {
        self.manifest.borrow_mut().late = plan;
    }

    /// The bytes of the longest string, with its terminator.
    pub fn string_size(&self) -> u32 {
        self.layout.string_size
    }

    pub fn phase(&self) -> Operand {
        self.b.load_word(self.b.state(0), state::PHASE)
    }

    /// Runs the clauses of whichever probe `firing.id` names.
    pub fn fire(&self, firing: &Firing) {
        let b = self.b;
        let is_unbound =
            |&probe: &ProbeId| matches!(self.definitions.cause(probe), Cause::Tracer | Cause::Tick);
        let clauses = || b.scope(|| Lowerer::new(self, firing).clauses());
        let run = || self.metered(firing, clauses);
        match self.program.options.cpu {
            Some(cpu) if cpu >= b.kernel.machine.cpus => {
                b.fail(Error::new(format!("there is no CPU {cpu}")));
            }
            Some(cpu) if !firing.probes.iter().all(is_unbound) => {
                let current = b.field(firing.event.task(b), "thread_info.cpu");
                b.when(current.is(cpu), run);
            }
            _ => run(),
        }
    }

    /// Runs the clauses of one enabled probe.
    pub fn fire_one(&self, probe: ProbeId, context: Operand, event: &dyn Event) {
        self.fire(&Firing {
            probes: &[probe],
            id: probe.0.into(),
            event,
            context: Some(context),
        });
    }

    pub fn finish(self) -> Manifest {
        self.ring();
        for (writers, layout) in self.writers.borrow().iter().zip(&self.layout.aggregations) {
            writers.resolve(self.b);
            // The consumer opens the map even of one that no clause can update.
            self.aggregation_map(layout, 1);
        }
        Manifest {
            records: Vec::from_iter(self.layout.records.into_iter().map(|it| it.layout)),
            aggregations: self.layout.aggregations,
            halved: self.layout.double_buffered,
            threads: self.settings.record_times,
            per: self.settings.per,
            maps_tell_memory: self.settings.cost
                && self.b.kernel.has("bpf_map_ops", "map_mem_usage"),
            losses: self.b.finish_losses(),
            fault_sites: self.faults.into_inner().sites,
            ..self.manifest.into_inner()
        }
    }
}
