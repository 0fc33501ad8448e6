//! Everything that runs in the kernel: a typed D program goes in, an eBPF object file comes out.
//!
//! The [`Catalog`] tells the type checker what exists. Each provider then builds a program for
//! each kernel hook that it needs, `lower` fills in the clauses, and `backend` makes instructions.

pub mod backend;
mod build;
mod builtins;
mod catalog;
mod error;
pub mod ir;
mod kernel;
mod lower;
mod providers;
mod stack;

pub use catalog::Catalog;
pub use error::Error;
pub use kernel::{CpuPlace, Machine, System};
use tracer_common::manifest::Manifest;
use tracer_common::process::Pid;
use tracer_lang::hir;

/// How the program will be run.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The process that will become the command: tracing begins when it calls `exec`.
    pub launched: Option<Pid>,
    /// Whether every record needs its time.
    pub record_times: bool,
    /// Whether the consumer reads aggregations while probes fire, even if no clause asks it to.
    pub live_aggregations: bool,
    /// Whether to log each clause that fires.
    pub debug: bool,
    /// The process that `$target` names.
    pub target: Option<Pid>,
    pub filter: Filter,
}

/// What `selected` asks of a thread, and `b_selected` of an I/O, besides that it be the target's.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The thread's name.
    pub comm: Option<Vec<u8>>,
    /// The ID of a version 2 cgroup that the thread is in or below: its folder's inode number.
    pub cgroup: Option<u64>,
    /// A disk or a partition.
    pub device: Option<DeviceNumber>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceNumber {
    pub major: u32,
    pub minor: u32,
}

/// Which parts of the [`Filter`] a script consults. Any other part would be silently ignored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Heeds {
    /// `comm` and `cgroup`, through `selected` or `b_selected`.
    pub threads: bool,
    /// `device`, through `b_selected`.
    pub device: bool,
}

pub struct Object {
    pub elf: Vec<u8>,
    pub manifest: Manifest,
    pub heeds: Heeds,
}

/// Compiles a program that was checked against `catalog`. The IR and the instructions are
/// appended to `listing`.
pub fn compile(
    program: &hir::Program,
    catalog: &Catalog,
    settings: &Settings,
    listing: Option<&mut String>,
) -> Result<Object, Error> {
    let instrumented = settings.debug.then(|| builtins::debug::instrument(program));
    let program = instrumented.as_ref().unwrap_or(program);
    let builder = build::Builder::new(&catalog.kernel);
    let generator = lower::Generator::new(&builder, program, catalog, settings);
    catalog.generate(&generator);
    let heeds = generator.heeds.take();
    let manifest = generator.finish();
    Ok(Object {
        elf: backend::assemble(builder.finish()?, listing)?,
        manifest,
        heeds,
    })
}
