//! `cargo xtask bench`: builds every side of the benchmark, then starts `tests/bench/` as root.

use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Args;

use crate::process::{self, CommandExt};
use crate::workspace::{self, Profile};
use crate::{packages, workloads};

#[derive(Args)]
pub struct Options {
    /// Run only the rows whose name contains one of these
    filters: Vec<String>,
    /// Measure this binary, and build none
    #[arg(long, value_name = "PATH")]
    tracer: Option<PathBuf>,
    /// Samples of each side
    #[arg(long, default_value_t = 7, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Divide the work by this, to try the benchmark itself
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    shrink: u32,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    packages::install(&["bench", "test"])?;
    let tracer = match &options.tracer {
        Some(path) => path::absolute(path)?,
        None => workspace::build_tracer(Profile::Static)?,
    };
    let workloads = workloads::build()?;
    build_limit(&workloads)?;
    let variables = [
        ("LIVE_TRACER", tracer.into()),
        ("LIVE_WORKLOADS", workloads.into()),
        ("BENCH_ROUNDS", options.rounds.to_string().into()),
        ("BENCH_SHRINK", options.shrink.to_string().into()),
    ];
    let runner = workspace::build_dev("benchmark")?;
    Err(process::as_root(runner, &variables)
        .args(&options.filters)
        .replace_us())
}

/// The hand-written programs and their loader.
fn build_limit(folder: &Path) -> Result<()> {
    let sources = workspace::root().join("tests/bench/limit");
    Command::new("clang")
        .current_dir(&sources)
        .args(["-O2", "-g", "-Wall", "-target", "bpf", "-mcpu=v3", "-c"])
        .args(["-I/usr/include/x86_64-linux-gnu", "limit.bpf.c", "-o"])
        .arg(folder.join("limit.bpf.o"))
        .run()?;
    Command::new("cc")
        .current_dir(&sources)
        .args(["-O2", "-Wall", "limit.c", "-lbpf", "-o"])
        .arg(folder.join("limit"))
        .run()
}
