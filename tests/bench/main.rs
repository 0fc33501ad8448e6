//! The benchmark: tracer, its peers and hand-written C do the same work in turn. A side's figure
//! counts only once its answer is found right. Start it with `cargo xtask bench`.

mod calls;
mod cost;
mod cpus;
mod footprint;
mod instructions;
mod merging;
mod meter;
mod ring;
mod row;
mod runtimes;
mod starts;
mod tools;
mod traps;
mod work;

use std::env;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use rustix::mount::{MountFlags, mount};

use crate::instructions::Counter;
use crate::row::Verdict;
use crate::work::Bpftrace;

/// How much of the full work to do.
#[derive(Clone, Copy)]
pub struct Scale {
    shrink: u64,
}

impl Scale {
    fn of(self, full: u64) -> u64 {
        full / self.shrink
    }
}

fn main() -> Result<ExitCode> {
    tracer_tests::prepare()?;
    // The peers need tracefs; tracer does not.
    let tracefs = Path::new("/sys/kernel/tracing");
    if !tracefs.join("events").exists() {
        mount("tracefs", tracefs, "tracefs", MountFlags::empty(), c"").context("tracefs")?;
    }
    let rounds = env::var("BENCH_ROUNDS")?.parse()?;
    let scale = Scale {
        shrink: env::var("BENCH_SHRINK")?.parse()?,
    };

    let mut rows = calls::rows(scale);
    rows.extend(tools::rows(scale));
    rows.extend(runtimes::rows());
    rows.extend(traps::rows(scale));
    rows.extend(ring::rows(scale));
    rows.extend(starts::rows(rounds));
    rows.extend(footprint::rows(scale));
    rows.extend(merging::rows(scale));
    rows.extend(cpus::rows());
    let release = env::var("BENCH_RELEASE")?;
    let mut rows = Vec::from_iter(
        rows.into_iter()
            .map(|it| it.beside_release(release.as_ref())),
    );
    let names: Vec<_> = rows.iter().map(|row| row.name).collect();
    let filters: Vec<_> = env::args().skip(1).collect();
    rows.retain(|row| filters.is_empty() || filters.iter().any(|text| row.name.contains(text)));
    ensure!(!rows.is_empty(), "the rows are {}", names.join(", "));

    println!(
        "Linux {}, {} CPUs of {} possible. Median (and quartiles) of {rounds} or more interleaved rounds.",
        rustix::system::uname().release().to_string_lossy(),
        std::thread::available_parallelism()?,
        cpus::possible_cpus()?,
    );
    let version = Bpftrace::New.command().arg("--version").succeed()?.stdout;
    println!("The newest is {}.", version.trim());
    if Counter::of_children().read().is_none() {
        println!("This machine cannot count instructions.");
    }
    let verdicts: Vec<_> = rows.iter().map(|row| (row.name, row.run(rounds))).collect();
    println!();
    for verdict in [Verdict::Met, Verdict::Missed, Verdict::Failed] {
        let with_it = verdicts.iter().filter(|each| each.1 == verdict);
        let names: Vec<_> = with_it.map(|each| each.0).collect();
        if !names.is_empty() {
            println!("{verdict:?}: {}", names.join(", "));
        }
    }
    let all_met = verdicts.iter().all(|each| each.1 == Verdict::Met);
    Ok(ExitCode::from(u8::from(!all_met)))
}
