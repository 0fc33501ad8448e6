//! Providers. Each names its probes, and builds the programs that make them fire.

pub mod control;
mod cpc;
mod dtrace;
mod fbt;
mod io;
pub mod pattern;
mod proc;
mod profile;
pub mod sched;
mod sdt;
pub mod selection;
mod syscall;
mod sysinfo;
mod tcp;
pub mod triggers;
pub mod user;
mod vminfo;

use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::env::{ArgumentType, TypeRef};

use crate::kernel::Kernel;
use crate::lower::Generator;

/// In order of their probes' IDs, which is also the order in which their programs are attached.
pub fn all() -> Vec<Box<dyn Provider>> {
    vec![
        Box::new(dtrace::Dtrace),
        Box::new(io::Io),
        Box::new(profile::Profile),
        Box::new(syscall::Syscall),
        Box::<proc::Proc>::default(),
        Box::<sysinfo::Sysinfo>::default(),
        Box::<sched::Sched>::default(),
        Box::<fbt::Fbt>::default(),
        Box::<user::User>::default(),
        Box::<cpc::Cpc>::default(),
        Box::<sdt::Sdt>::default(),
        Box::<vminfo::Vminfo>::default(),
        Box::<tcp::Tcp>::default(),
    ]
}

macro_rules! libraries {
    ($($name:literal),*) => { &[$(($name, include_str!(concat!("../library/", $name)))),*] };
}

/// The providers' types and constants, in D.
pub const LIBRARIES: &[(&str, &str)] = libraries!(
    "errno.d",
    "signal.d",
    "file.d",
    "io.d",
    "process.d",
    "sched.d",
    "net.d",
    "registers.d"
);

/// What to use in place of a provider that other DTraces have.
pub fn substitute(provider: &str) -> Option<&'static str> {
    Some(match provider {
        "fsinfo" | "vfs" => {
            "there is no such provider here; `syscall` with `fds[arg0].fi_pathname` is nearest"
        }
        _ => return None,
    })
}

pub trait Provider {
    /// The probes that are always there. This runs at every start, so it must be quick.
    fn probes(&self, _kernel: &Kernel) -> Vec<Probe> {
        Vec::new()
    }

    /// The other probes that a description matches. An error says why there can be none.
    fn discover(
        &mut self,
        _kernel: &mut Kernel,
        _description: &ProbeName,
    ) -> Result<Vec<Probe>, String> {
        Ok(Vec::new())
    }

    fn arguments(&self, _kernel: &Kernel, _probe: &Probe) -> Vec<ArgumentType> {
        Vec::new()
    }

    /// Builds the programs for the enabled probes, of which there may be none.
    fn generate(&self, generator: &Generator, enabled: &Enabled);
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub name: ProbeName,
    /// Other spellings of the function, which match only when written out.
    pub aliases: &'static [&'static str],
    /// For the provider's own use.
    pub site: u64,
}

impl Probe {
    pub fn new(provider: &str, module: &str, function: &str, name: &str) -> Self {
        Self {
            name: ProbeName::new(provider, module, function, name),
            aliases: &[],
            site: 0,
        }
    }

    pub fn matches(&self, description: &ProbeName) -> bool {
        let (name, function) = (&self.name, description.function.as_str());
        pattern::matches(&description.provider, &name.provider)
            && pattern::matches(&description.name, &name.name)
            && (pattern::matches(function, &name.function) || self.aliases.contains(&function))
            && pattern::module_matches(&description.module, &name.module)
    }
}

/// A provider's enabled probes, in order of ID.
pub struct Enabled<'c>(pub Vec<(ProbeId, &'c Probe)>);

impl Enabled<'_> {
    /// The first with this last part of the name.
    pub fn named(&self, name: &str) -> Option<ProbeId> {
        self.0
            .iter()
            .find(|(_, probe)| probe.name.name == name)
            .map(|(id, _)| *id)
    }
}

/// Native argument `index`, of a type named in D.
fn native(index: u32, ty: &str) -> ArgumentType {
    ArgumentType {
        index,
        native: TypeRef::Named(ty.into()),
        translated: None,
    }
}

/// Native argument `index`, seen through the translator from one type to another.
fn translated(index: u32, from: &str, to: &'static str) -> ArgumentType {
    ArgumentType {
        translated: Some(to),
        ..native(index, from)
    }
}
