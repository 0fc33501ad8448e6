//! Hides each provider's own type of probe behind a number, so that all fit in one list.

use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::ArgumentType;

use super::{Descriptor, Found, Hooks, Listed, Provider};
use crate::kernel::Kernel;
use crate::lower::{Cause, Generator};

/// The methods of [`Provider`], with numbers for probes.
pub trait AnyProvider {
    fn descriptor(&self) -> Descriptor;
    fn probes(&mut self, kernel: &Kernel) -> Vec<Listed<usize>>;
    fn discover(&mut self, kernel: &mut Kernel, description: &ProbeName) -> Found<usize>;
    fn stand_in(
        &mut self,
        kernel: &Kernel,
        description: &ProbeName,
        must_match: bool,
    ) -> Option<Listed<usize>>;
    fn awaits(&self, kernel: &Kernel, description: &ProbeName) -> bool;
    fn arguments(&self, kernel: &Kernel, probe: usize) -> Vec<ArgumentType>;
    fn cause(&self, probe: usize) -> Cause;
    fn generate(&self, generator: &Generator, enabled: &[(ProbeId, usize)]);
}

pub fn register<P: Provider>() -> Box<dyn AnyProvider> {
    let (provider, probes) = (P::default(), Vec::new());
    Box::new(Registered { provider, probes })
}

struct Registered<P: Provider> {
    provider: P,
    probes: Vec<P::Probe>,
}

impl<P: Provider> Registered<P> {
    fn number(&mut self, probes: Vec<Listed<P::Probe>>) -> Vec<Listed<usize>> {
        let number = |listed: Listed<_>| {
            self.probes.push(listed.probe);
            Listed {
                aliases: listed.aliases,
                ..Listed::new(listed.name, self.probes.len() - 1)
            }
        };
        probes.into_iter().map(number).collect()
    }
}

impl<P: Provider> AnyProvider for Registered<P> {
    fn descriptor(&self) -> Descriptor {
        P::DESCRIPTOR
    }

    fn probes(&mut self, kernel: &Kernel) -> Vec<Listed<usize>> {
        self.number(self.provider.probes(kernel))
    }

    fn discover(&mut self, kernel: &mut Kernel, description: &ProbeName) -> Found<usize> {
        let probes = self.provider.discover(kernel, description)?;
        Ok(self.number(probes))
    }

    fn stand_in(
        &mut self,
        kernel: &Kernel,
        description: &ProbeName,
        must_match: bool,
    ) -> Option<Listed<usize>> {
        let probe = self.provider.stand_in(kernel, description, must_match)?;
        self.number(vec![Listed::new(description.clone(), probe)])
            .pop()
    }

    fn awaits(&self, kernel: &Kernel, description: &ProbeName) -> bool {
        self.provider.awaits(kernel, description)
    }

    fn arguments(&self, kernel: &Kernel, probe: usize) -> Vec<ArgumentType> {
        self.provider.arguments(kernel, &self.probes[probe])
    }

    fn cause(&self, probe: usize) -> Cause {
        P::cause(&self.probes[probe])
    }

    fn generate(&self, generator: &Generator, enabled: &[(ProbeId, usize)]) {
        let enabled = enabled.iter().map(|&(id, n)| (id, &self.probes[n]));
        self.provider.generate(&Hooks {
            b: generator.b,
            generator,
            enabled: enabled.collect(),
        });
    }
}
