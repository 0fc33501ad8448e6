//! What a provider builds its programs with.

use tracer_common::manifest::Trigger;
use tracer_common::probe::ProbeId;

use crate::build::Builder;
use crate::ir::Operand;
use crate::lower::{Event, Generator, tracepoint};

pub struct Hooks<'h, P> {
    pub b: &'h Builder<'h>,
    pub generator: &'h Generator<'h>,
    /// The provider's probes that the script names, in order of ID.
    pub enabled: Vec<(ProbeId, &'h P)>,
}

impl<P> Hooks<'_, P> {
    /// Adds a program on a perf event that fires a probe, with the interrupted kernel and user
    /// addresses as its arguments.
    pub fn sample(&self, probe: ProbeId, trigger: Trigger) {
        self.generator.hook(trigger, |context| {
            (self.generator).fire_one(probe, context, &self.b.sampled_counters(context));
        });
    }
}

impl<P: Copy + PartialEq> Hooks<'_, P> {
    /// `None` unless the probe is enabled.
    pub fn id(&self, probe: P) -> Option<ProbeId> {
        let found = self.enabled.iter().find(|(_, it)| **it == probe);
        found.map(|(id, _)| *id)
    }

    /// Whether any of these probes is enabled.
    pub fn any(&self, probes: &[P]) -> bool {
        probes.iter().any(|&probe| self.id(probe).is_some())
    }

    /// Adds a program on a tracepoint, if any of these probes is enabled.
    pub fn hook(&self, name: &str, probes: &[P], body: impl FnOnce(Operand)) {
        if self.any(probes) {
            self.generator.hook(tracepoint(name), body);
        }
    }

    /// Runs the probe's clauses, if it is enabled.
    pub fn fire(&self, probe: P, context: Operand, event: &dyn Event) {
        if let Some(id) = self.id(probe) {
            self.generator.fire_one(id, context, event);
        }
    }
}
