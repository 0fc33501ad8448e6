//! BEGIN, END and ERROR. The consumer runs the first two, and a fault fires the third.

use tracer_common::manifest::Trigger;

use super::{Descriptor, Hooks, Listed, Provider, Trial};
use crate::kernel::Kernel;
use crate::lower::Cause;

named! {
    pub enum Probe {
        Begin = "BEGIN",
        End = "END",
        Error = "ERROR",
    }
}

#[derive(Default)]
pub struct Dtrace;

impl Provider for Dtrace {
    const DESCRIPTOR: Descriptor = Descriptor::new("dtrace", Trial::Enable("END"));
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Self::DESCRIPTOR.list_all("")
    }

    fn cause(_: &Probe) -> Cause {
        Cause::Tracer
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        for (probe, trigger) in [(Probe::Begin, Trigger::Begin), (Probe::End, Trigger::End)] {
            if hooks.any(&[probe]) {
                let fire = |context| hooks.fire(probe, context, &[]);
                hooks.generator.ungated_hook(trigger, fire);
            }
        }
    }
}
