//! BEGIN, END and ERROR. The consumer runs the first two, and a fault fires the third.

use tracer_common::manifest::Trigger;

use super::{Enabled, Probe, Provider};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Generator};

pub struct Dtrace;

impl Provider for Dtrace {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        ["BEGIN", "END", "ERROR"]
            .map(|name| Probe::new("dtrace", "", "", name))
            .into()
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        for (name, trigger) in [("BEGIN", Trigger::Begin), ("END", Trigger::End)] {
            if let probe @ Some(_) = enabled.named(name) {
                generator.ungated_hook(trigger, |context| {
                    generator.fire_one(probe, context, &Arguments(&[]))
                });
            }
        }
    }
}
