//! What a provider builds its programs with.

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

/// A probe that fires as a system call returns, before the thread's `errno` has been saved.
pub struct AtReturn<const N: usize> {
    pub arguments: [Operand; N],
    pub errno: Operand,
}

impl<const N: usize> AtReturn<N> {
    pub fn success(arguments: [Operand; N]) -> Self {
        let errno = 0.into();
        Self { arguments, errno }
    }
}

impl<const N: usize> Event for AtReturn<N> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        self.arguments.argument(b, index)
    }

    fn errno(&self, _: &Builder) -> Option<Operand> {
        Some(self.errno)
    }
}
