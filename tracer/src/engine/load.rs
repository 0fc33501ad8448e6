//! Hands the object file to the kernel, and explains a refusal.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::{io, thread};

use anyhow::{Context, Result, anyhow, bail, ensure};
use aya::programs::{Program, ProgramError};
use aya::{Ebpf, EbpfLoader};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;
use tracer_common::manifest::{Hook, Manifest};
use tracer_common::threads::side_by_side;
use tracer_process::proc;

use super::typed::{self, Linked};
use tracer_sys::program::Refusal;

const WHOLE_LOG: &str = "TRACER_VERIFIER_LOG";
const LOG_LINES: usize = 6;
/// More than aya's feature probes and the compiler hold together, and fewer than any run needs.
const SPARE_DESCRIPTORS: usize = 12;

pub struct Loader(EbpfLoader<'static>);

/// Maps and programs in the kernel.
pub struct Loaded {
    pub ebpf: Ebpf,
    /// The programs that [`Linked`] has loaded in aya's place.
    typed: HashMap<String, OwnedFd>,
}

impl Loader {
    /// Also lets this process open as many descriptors as it may: a timer takes two on each CPU.
    pub fn new() -> Result<Self> {
        // aya's constructor parses the kernel's BTF if it can open it, for relocations that we
        // never emit. That takes 30 ms, and the only way to decline is to have no descriptor free.
        // Another thread would fail to open its files meanwhile, so with one we pay the time.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let limit_to = |current| _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        if proc::is_single_threaded() {
            limit_to(Some(0));
        }
        let mut loader = EbpfLoader::new();
        limit_to(maximum);
        loader.allow_unsupported_maps();
        // aya probes the kernel's features once, on first use. Let that overlap compilation.
        // It takes a probe that finds no descriptor free for a feature that the kernel lacks.
        require_spare_descriptors().context("cannot start tracing")?;
        let _ = thread::Builder::new().spawn(aya::features);
        Ok(Self(loader))
    }

    /// Creates the maps and loads every program, attaching none.
    pub fn load(mut self, elf: &[u8], manifest: &Manifest) -> Result<Loaded> {
        require_privilege()?;
        let mut ebpf = self
            .0
            .load(elf)
            .map_err(|error| explain(error, "create the program's maps"))?;
        let linked = Linked::new(elf, &ebpf).map_err(|error| explain(error, "link the program"))?;
        let is_ayas = |hook: &&Hook| {
            let program = ebpf.program(&hook.program);
            matches!(
                program,
                Some(Program::RawTracePoint(_) | Program::PerfEvent(_))
            )
        };
        let (ayas, ours): (Vec<_>, Vec<_>) = manifest.hooks.iter().partition(is_ayas);
        let typed = load_side_by_side(&linked, ours, || {
            (ayas.iter()).try_for_each(|hook| load_by_aya(&mut ebpf, &hook.program))
        })?;
        Ok(Loaded { ebpf, typed })
    }
}

/// The verifier is most of a tool's start, and checks any number of programs at once. This thread
/// joins in once it has done `first`.
fn load_side_by_side(
    linked: &Linked,
    mut hooks: Vec<&Hook>,
    first: impl FnOnce() -> Result<()>,
) -> Result<HashMap<String, OwnedFd>> {
    // One program may serve several hooks. The longest are begun first.
    hooks.sort_by_key(|hook| (Reverse(linked.length(&hook.program)), &hook.program));
    hooks.dedup_by_key(|hook| &hook.program);
    let loaded = side_by_side(&hooks, hooks.len() + 1, first, |hook| {
        let name = hook.program.clone();
        let program = (linked.load(&name, &typed::purpose(hook)?)?)
            .map_err(|Refusal { error, log }| rejection(&name, error, &log))?;
        Ok((name, program))
    });
    loaded.map(HashMap::from_iter)
}

fn load_by_aya(ebpf: &mut Ebpf, name: &str) -> Result<()> {
    let result = match ebpf.program_mut(name) {
        Some(Program::RawTracePoint(program)) => program.load(),
        Some(Program::PerfEvent(program)) => program.load(),
        _ => bail!("`{name}` is of an unexpected kind"),
    };
    match result {
        Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(()),
        Err(ProgramError::LoadError {
            io_error,
            verifier_log,
        }) => Err(rejection(name, io_error, &verifier_log.to_string())),
        Err(error) => Err(explain(error, "load the program")),
    }
}

impl Loaded {
    pub fn program(&mut self, name: &str) -> Result<&mut Program> {
        self.ebpf
            .program_mut(name)
            .with_context(|| format!("the object file has no program `{name}`"))
    }

    /// Of a program that has been loaded, whether by aya or by us.
    pub fn descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        match self.typed.get(name) {
            Some(program) => Ok(program.as_fd()),
            None => Ok(self
                .ebpf
                .program(name)
                .context("a program is missing")?
                .fd()?
                .as_fd()),
        }
    }
}

fn rejection(program: &str, error: io::Error, log: &str) -> anyhow::Error {
    if remedy(&error).is_some() || error.raw_os_error() == Some(libc::EMFILE) {
        return explain(error, "load the program");
    }
    let lines: Vec<&str> = log.lines().collect();
    let (shown, advice) = match std::env::var_os(WHOLE_LOG) {
        Some(_) => (lines.len(), String::new()),
        None => (
            LOG_LINES,
            format!(" Set {WHOLE_LOG}=1 to see the verifier's whole log."),
        ),
    };
    anyhow!(
        "the kernel refused the code generated for `{program}`: {error}\n\
         This is a bug in tracer, not in your script: please report it.{advice}\n    {}",
        lines[lines.len().saturating_sub(shown)..].join("\n    ")
    )
}

fn require_spare_descriptors() -> io::Result<()> {
    let spare = (0..SPARE_DESCRIPTORS).map(|_| io::stderr().as_fd().try_clone_to_owned());
    spare.collect::<io::Result<Vec<_>>>().map(drop)
}

fn require_privilege() -> Result<()> {
    let held = rustix::thread::capabilities(None)
        .context("cannot read our capabilities")?
        .effective;
    let missing: Vec<&str> = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ]
    .into_iter()
    .filter(|&(needed, _)| !held.intersects(needed | CapabilitySet::SYS_ADMIN))
    .map(|(_, name)| name)
    .collect();
    ensure!(
        missing.is_empty(),
        "tracing needs privilege, and this process lacks {}: run it as root, with sudo for example",
        missing.join(" and ")
    );
    Ok(())
}

/// Describes a failed system call: what we were doing, why it failed, and what to do about it.
pub fn explain(error: impl Into<anyhow::Error>, doing: &str) -> anyhow::Error {
    let error = error.into();
    let cause = error
        .chain()
        .find_map(|cause| cause.downcast_ref::<io::Error>());
    match cause.and_then(|cause| Some((cause, remedy(cause)?))) {
        Some((cause, remedy)) => anyhow!("cannot {doing}: {cause}; {remedy}"),
        None => error.context(format!("cannot {doing}")),
    }
}

fn remedy(error: &io::Error) -> Option<&'static str> {
    Some(match error.raw_os_error()? {
        libc::EPERM => {
            "tracing needs root (or CAP_BPF and CAP_PERFMON) on the host itself, \
             and a container, seccomp or kernel lockdown can forbid it"
        }
        libc::ENOSYS => "this kernel was built without CONFIG_BPF_SYSCALL or CONFIG_PERF_EVENTS",
        libc::ENOMEM => "lower -b, -x aggkeys or -x dynvarkeys to use less memory",
        _ => return None,
    })
}
