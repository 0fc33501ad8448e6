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

use tracer_common::glob;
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
    "kernel.d",
    "process.d",
    "sched.d",
    "net.d",
    "registers.d"
);

/// Providers that other DTraces and bpftrace have, and the nearest thing here.
#[rustfmt::skip]
const SUBSTITUTES: [(&[&str], &str); 17] = [
    (&["fsinfo", "vfs"], "`syscall` with `fds[arg0].fi_pathname`, or `fbt::vfs_*:entry`"),
    (&["lockstat"], "`sdt:::contention_begin` and `contention_end`"),
    (&["plockstat"], "`syscall::futex:`, or `pid$target:libc:pthread_mutex_lock:`"),
    (&["ip"], "`sdt:::net_dev_queue` and `netif_receive_skb`, or the `tcp` provider"),
    (&["udp", "udplite"], "`fbt::udp_sendmsg:entry` and `fbt::udp_recvmsg:return`"),
    (&["sctp"], "`sdt:sctp::`"),
    (&["mib"], "the `tcp` provider, and `sdt:::tcp_*`"),
    (&["nfsv3", "nfsv4"], "`sdt:nfsd::` on a server, and `io:nfs::` on a client"),
    (&["iscsi", "fc", "srp"], "`sdt:::scsi_dispatch_cmd_*`"),
    (&["fpuinfo"], "`sdt:::x86_fpu_*`"),
    (&["rawtp", "tracepoint", "rawtracepoint", "perf"], "`sdt:::NAME`"),
    (&["rawfbt", "kinst", "kprobe", "fentry", "kfunc"], "`fbt::FUNCTION:entry`"),
    (&["kretprobe", "fexit", "kretfunc"], "`fbt::FUNCTION:return`"),
    (&["uprobe", "uretprobe", "objc"], "`pid$target:MODULE:FUNCTION:entry` and `return`"),
    (&["usdt", "stapsdt"], "the program's own name for it: `postgresql$target:::query-start`"),
    (&["hardware", "software"], "the `cpc` provider"),
    (&["interval"], "`tick-1s`"),
];

/// What to use in place of a provider that is not here. A process ID may follow its name.
pub fn substitute(provider: &str) -> Option<String> {
    let stem = provider.trim_end_matches(|c: char| c.is_ascii_digit() || c == '*');
    let (_, nearest) = SUBSTITUTES
        .iter()
        .find(|(names, _)| names.contains(&provider) || names.contains(&stem))?;
    Some(format!("there is no such provider here; try {nearest}"))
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
        glob::matches(&description.provider, &name.provider)
            && glob::matches(&description.name, &name.name)
            && (glob::matches(function, &name.function) || self.aliases.contains(&function))
            && pattern::module_matches(&description.module, &name.module)
    }
}

/// A provider's enabled probes, in order of ID.
pub struct Enabled<'c>(pub Vec<(ProbeId, &'c Probe)>);

impl Enabled<'_> {
    /// Whether any has one of these as the last part of its name.
    pub fn any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.named(name).is_some())
    }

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
