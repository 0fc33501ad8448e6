//! All the probes there are, and everything else that the type checker asks about.

mod suggest;

use std::borrow::Cow;
use std::collections::HashMap;

use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::{
    ArgumentType, Builtin, Environment, KernelSymbol, KernelType, KernelTypeId, Namespace, TypeRef,
    Unmatched,
};

use crate::kernel::btf::BtfKind;
use crate::kernel::{Kernel, Machine, types};
use crate::lower::Generator;
use crate::providers::{self, Enabled, Probe, Provider, pattern};
use crate::{Error, builtins};

pub struct Catalog {
    pub(crate) kernel: Kernel,
    providers: Vec<Box<dyn Provider>>,
    /// In order of ID, each with the index of its provider.
    probes: Vec<(usize, Probe)>,
    discovered: HashMap<ProbeName, ProbeId>,
    matches: HashMap<ProbeName, Result<Vec<ProbeId>, Unmatched>>,
    /// How many probes exist without being asked for.
    fixed: usize,
}

impl Catalog {
    pub fn new(btf: impl Into<Cow<'static, [u8]>>, machine: Machine) -> Result<Self, Error> {
        let (kernel, providers) = (Kernel::new(btf, machine)?, providers::all());
        let of = |(index, provider): (usize, &dyn Provider)| {
            provider
                .probes(&kernel)
                .into_iter()
                .map(move |probe| (index, probe))
        };
        let probes: Vec<_> = providers
            .iter()
            .map(Box::as_ref)
            .enumerate()
            .flat_map(of)
            .collect();
        Ok(Self {
            kernel,
            providers,
            fixed: probes.len(),
            probes,
            discovered: HashMap::new(),
            matches: HashMap::new(),
        })
    }

    /// The probes that a description matches.
    pub fn list(&mut self, description: &ProbeName) -> Vec<ProbeId> {
        self.find_probes(description).unwrap_or_default()
    }

    pub fn name(&self, id: ProbeId) -> &ProbeName {
        &self.probe(id).name
    }

    /// The types of a probe's `args[]`, as D spells them.
    pub fn argument_names(&self, id: ProbeId) -> Vec<String> {
        let spell = |argument: ArgumentType| match (argument.translated, argument.native) {
            (Some(name), _) => name.into(),
            (None, TypeRef::Named(name)) => name,
            (None, TypeRef::Kernel(id)) => types::spell(self.kernel.btf.get(id)),
        };
        self.probe_arguments(id).into_iter().map(spell).collect()
    }

    fn probe(&self, id: ProbeId) -> &Probe {
        &self.probes[id.0 as usize - 1].1
    }

    /// Has each provider build the programs for its enabled probes.
    pub(crate) fn generate(&self, generator: &Generator) {
        providers::control::generate(generator);
        let mut enabled = vec![Vec::new(); self.providers.len()];
        for id in generator.enabled() {
            let (provider, probe) = &self.probes[id.0 as usize - 1];
            enabled[*provider].push((id, probe));
        }
        for (provider, probes) in self.providers.iter().zip(enabled) {
            provider.generate(generator, &Enabled(probes));
        }
        providers::selection::generate(generator);
        crate::stack::generate(generator);
    }

    fn search(&mut self, description: &ProbeName) -> Result<Vec<ProbeId>, Unmatched> {
        let fixed = self.probes[..self.fixed].iter().zip((1..).map(ProbeId));
        let mut found: Vec<_> = fixed
            .filter(|((_, probe), _)| probe.matches(description))
            .map(|(_, id)| id)
            .collect();
        let mut hint = None;
        for (index, provider) in self.providers.iter_mut().enumerate() {
            let probes = provider
                .discover(&mut self.kernel, description)
                .unwrap_or_else(|why| {
                    hint.get_or_insert(why);
                    Vec::new()
                });
            for probe in probes {
                let mut known = self.probes[..self.fixed]
                    .iter()
                    .filter(|(provider, _)| *provider == index);
                if !known.any(|(_, known)| known.name == probe.name) {
                    found.push(
                        *self
                            .discovered
                            .entry(probe.name.clone())
                            .or_insert_with(|| {
                                self.probes.push((index, probe));
                                ProbeId(self.probes.len() as u32)
                            }),
                    );
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        if found.is_empty() {
            Err(Unmatched {
                hint: providers::substitute(&description.provider)
                    .or(hint)
                    .or_else(|| self.suggest(description)),
            })
        } else {
            Ok(found)
        }
    }
}

impl Environment for Catalog {
    fn libraries(&self) -> Vec<(&'static str, &'static str)> {
        let arch = &self.kernel.machine.architecture;
        [providers::LIBRARIES, &[(arch.name, arch.library)]].concat()
    }

    fn find_probes(&mut self, description: &ProbeName) -> Result<Vec<ProbeId>, Unmatched> {
        if !self.matches.contains_key(description) {
            let found = self.search(description);
            self.matches.insert(description.clone(), found);
        }
        self.matches[description].clone()
    }

    fn probe_arguments(&self, id: ProbeId) -> Vec<ArgumentType> {
        let (provider, probe) = &self.probes[id.0 as usize - 1];
        self.providers[*provider].arguments(&self.kernel, probe)
    }

    fn builtin(&self, name: &str) -> Option<Builtin> {
        builtins::find(name).map(|builtin| Builtin {
            signature: builtin.signature,
            destructive: builtin.destructive,
        })
    }

    fn builtin_names(&self) -> Vec<&'static str> {
        builtins::all().map(builtins::Builtin::name).collect()
    }

    fn find_kernel_type(&self, namespace: Namespace, name: &str) -> Option<KernelTypeId> {
        types::find(&self.kernel.btf, namespace, name)
    }

    fn kernel_type(&self, id: KernelTypeId) -> KernelType {
        types::describe(self.kernel.btf.get(id))
    }

    fn kernel_enumerator(&self, name: &str) -> Option<i64> {
        self.kernel.btf.enumerator(name)
    }

    fn kernel_symbol(&mut self, module: &str, name: &str) -> Option<KernelSymbol> {
        let mut symbols = self.kernel.symbols().filter(|symbol| symbol.address != 0);
        let symbol = symbols
            .find(|symbol| symbol.name == name && pattern::module_matches(module, symbol.module))?;
        let ty = self
            .kernel
            .btf
            .find(BtfKind::Variable, name)
            .map(|variable| TypeRef::Kernel(variable.target().unqualified().id));
        Some(KernelSymbol {
            address: symbol.address,
            ty,
        })
    }
}
