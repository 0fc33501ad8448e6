//! From the typed program to IR. A provider opens a program with [`Generator::hook`], and says
//! where in it a probe fires with [`Generator::fire`].

mod aggregate;
mod buckets;
mod clause;
mod condition;
mod confined;
mod expr;
mod fault;
mod key_cache;
mod layout;
mod place;
mod pointer;
mod record;
mod ring;
mod speculation;
mod variable;
mod walk;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

pub use clause::Lowerer;
pub use expr::Value;
use tracer_common::manifest::{Hook, Manifest, Trigger};
use tracer_common::probe::ProbeId;
use tracer_common::state::{self, Phase};
use tracer_lang::hir;

use crate::build::{Builder, Exclusion, Late};
use crate::ir::Operand;
use crate::read::access::Pointer;
use crate::{Catalog, Error, Heeds, Settings};

/// Builds one object file.
pub struct Generator<'g> {
    pub b: &'g Builder<'g>,
    pub program: &'g hir::Program,
    pub catalog: &'g Catalog,
    pub settings: &'g Settings,
    /// Code that consults a filter for the script says so here.
    pub heeds: RefCell<Heeds>,
    layout: layout::Layout,
    manifest: RefCell<Manifest>,
    faults: RefCell<fault::FaultSites>,
    last_fault_site: Late,
    writers: RefCell<Vec<aggregate::Writers>>,
    /// Of the program being built.
    hook: Cell<(usize, Nesting)>,
}

/// How a program's firings can overlap others on one CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Nesting {
    /// The consumer runs it while no probe fires.
    Alone,
    /// It can be interrupted, but not by itself.
    Ordinary,
    /// It also interrupts other programs at any instruction.
    Interrupting,
    /// Another thread can preempt it and run it too.
    Preemptible,
}

/// The facts of one firing, which only its provider knows. Each method builds the code for one,
/// at the place where a clause first needs it.
pub trait Event {
    /// The native argument: `arg0` and so on, and what `args[]` is translated from.
    fn argument(&self, b: &Builder, index: u32) -> Operand;

    /// A number that the provider's D library asks for with `__fact("name")`.
    fn fact(&self, _b: &Builder, _name: &str) -> Option<Operand> {
        None
    }

    /// The thread on whose behalf the probe fires.
    fn task(&self, b: &Builder) -> Pointer {
        b.current_task()
    }
}

/// An event that is nothing but its arguments.
pub struct Arguments<'a>(pub &'a [Operand]);

impl Event for Arguments<'_> {
    fn argument(&self, _: &Builder, index: u32) -> Operand {
        self.0
            .get(index as usize)
            .copied()
            .unwrap_or(Operand::Imm(0))
    }
}

pub struct Firing<'f> {
    /// The enabled probes that can fire here, in order.
    pub probes: &'f [ProbeId],
    /// Which of them it is.
    pub id: Operand,
    pub event: &'f dyn Event,
    /// The program's context, which ERROR does not have.
    pub context: Option<Operand>,
}

impl<'g> Generator<'g> {
    pub fn new(
        b: &'g Builder<'g>,
        program: &'g hir::Program,
        catalog: &'g Catalog,
        settings: &'g Settings,
    ) -> Self {
        let layout = layout::Layout::new(b, program, catalog, settings);
        let enabled: BTreeSet<_> = program
            .clauses
            .iter()
            .filter(|clause| clause::can_run(clause))
            .flat_map(|clause| &clause.probes)
            .collect();
        let manifest = Manifest {
            probes: enabled
                .into_iter()
                .map(|&id| (id, catalog.name(id).clone()))
                .collect(),
            ends_with_target: (settings.target)
                .is_some_and(|pid| confined::to_process(program, catalog, pid)),
            ..Manifest::default()
        };
        let writers = program
            .aggregations
            .iter()
            .map(|_| aggregate::Writers::new(b))
            .collect();
        Self {
            b,
            program,
            catalog,
            settings,
            heeds: RefCell::default(),
            layout,
            manifest: RefCell::new(manifest),
            faults: RefCell::default(),
            last_fault_site: b.late(),
            writers: RefCell::new(writers),
            hook: Cell::new((0, Nesting::Alone)),
        }
    }

    /// Every probe that a clause names, in order.
    pub fn enabled(&self) -> Vec<ProbeId> {
        self.manifest.borrow().probes.keys().copied().collect()
    }

    /// Whether any clause uses this built-in.
    pub fn uses(&self, builtin: &str) -> bool {
        let mut used = false;
        for clause in self
            .program
            .clauses
            .iter()
            .filter(|clause| clause::can_run(clause))
        {
            walk::expressions(clause, &mut |expr| {
                used |=
                    matches!(&expr.kind, hir::ExprKind::Builtin { name, .. } if name == builtin);
            });
        }
        used
    }

    /// Whether these probes matter only for selected threads: each of their clauses has a
    /// predicate, and reads `selected` or a thread's own variable.
    pub fn keeps_to_selected(&self, is_one: impl Fn(ProbeId) -> bool) -> bool {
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
        let live = self
            .program
            .clauses
            .iter()
            .filter(|clause| clause::can_run(clause));
        let mut own = live.filter(|clause| clause.probes.iter().copied().any(&is_one));
        self.uses("selected") && own.all(is_guarded)
    }

    /// Adds a program that runs `body`, with its context, only while tracing is under way.
    pub fn hook(&self, trigger: Trigger, body: impl FnOnce(Operand)) {
        self.ungated_hook(trigger, |context| self.while_tracing(|| body(context)));
    }

    pub fn while_tracing(&self, body: impl FnOnce()) {
        self.b.when(self.phase().is(Phase::Running as i64), body);
    }

    /// Adds a program that runs whenever it is attached.
    pub fn ungated_hook(&self, trigger: Trigger, body: impl FnOnce(Operand)) {
        let (stem, section, nesting) =
            crate::providers::triggers::describe(self.b.kernel, &trigger);
        let index = self.manifest.borrow().hooks.len();
        let program = format!("d{index}_{stem}");
        self.hook.set((index, nesting));
        let exclusion = if nesting == Nesting::Preemptible {
            Exclusion::None
        } else {
            Exclusion::PerCpu
        };
        self.b.program(&program, &section, exclusion, body);
        self.manifest.borrow_mut().hooks.push(Hook {
            program,
            type_id: crate::providers::triggers::type_id(self.b.kernel, &trigger),
            trigger,
        });
    }

    pub fn phase(&self) -> Operand {
        self.b.load_word(self.b.state(0), state::PHASE)
    }

    /// Runs the clauses of whichever probe `firing.id` names.
    pub fn fire(&self, firing: &Firing) {
        let b = self.b;
        // These fire on whichever CPU is at hand.
        let is_unbound = |&probe: &ProbeId| {
            let name = self.catalog.name(probe);
            name.provider == "dtrace" || name.name.starts_with("tick-")
        };
        let run = || b.scope(|| Lowerer::new(self, firing).clauses());
        match self.program.options.cpu {
            Some(cpu) if cpu >= b.kernel.machine.cpus => {
                b.fail(Error::new(format!("there is no CPU {cpu}")));
            }
            Some(cpu) if !firing.probes.iter().all(is_unbound) => {
                b.when(
                    b.field(firing.event.task(b), "thread_info.cpu").is(cpu),
                    run,
                );
            }
            _ => run(),
        }
    }

    /// Runs the clauses of one probe, if it is enabled.
    pub fn fire_one(&self, probe: Option<ProbeId>, context: Operand, event: &dyn Event) {
        if let Some(probe) = probe {
            self.fire(&Firing {
                probes: &[probe],
                id: probe.0.into(),
                event,
                context: Some(context),
            });
        }
    }

    pub fn finish(self) -> Manifest {
        self.ring();
        for (writers, layout) in self.writers.borrow().iter().zip(&self.layout.aggregations) {
            writers.resolve(self.b);
            // The consumer opens the map even of one that no clause can update.
            self.aggregation_map(layout, 1);
        }
        Manifest {
            records: self
                .layout
                .records
                .into_iter()
                .map(|record| record.layout)
                .collect(),
            aggregations: self.layout.aggregations,
            halved: self.layout.halved,
            threads: self.settings.record_times,
            fault_sites: self.faults.into_inner().sites,
            ..self.manifest.into_inner()
        }
    }
}
