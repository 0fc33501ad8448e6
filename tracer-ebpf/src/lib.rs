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
mod read;
mod settings;
mod stack;

pub use catalog::Catalog;
pub use error::Error;
pub use kernel::{CpuPlace, Machine, System, arch};
pub use settings::{DeviceNumber, Filter, Heeds, Settings};
use tracer_common::manifest::Manifest;
use tracer_lang::hir;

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
