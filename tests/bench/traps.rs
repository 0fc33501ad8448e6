//! What the tools cost whose probes are breakpoints in the traced program.

use anyhow::{Context, Result};
use tracer_tests::{Job, Output, tracer};

use crate::Scale;
use crate::meter::Meter;
use crate::row::Row;
use crate::work::{Work, Worker, equal};

pub fn rows(scale: Scale) -> [Row; 2] {
    [bbcount(scale.of(40_000)), mpi(scale.of(20_000))]
}

fn largest(output: &Output, name: &str) -> Result<u64> {
    let values = output.rows(name)?.into_iter();
    let values = values.filter_map(|row| row["value"].as_u64());
    values.max().context("there are no rows")
}

fn bbcount(turns: u64) -> Row {
    let meter = Meter::new(Work::Calls(turns));
    let job = |it: &Worker| tracer(["bbcount", "calls", "--format", "json", "-p", &it.pid()]);
    let counts_all = |output, turns| equal(largest(&output, "block_runs")?, turns);
    (meter.row("bbcount", "counting the blocks of a loop around one call"))
        .side("tracer", meter.side(job, counts_all))
        .effort(1)
        .unreleased()
}

fn mpi(calls: u64) -> Row {
    const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/bench/exchange.c");
    const LAUNCHER: &str = "mpirun.mpich -iface lo -genv UCX_TLS self,posix -n 1 ./a.out";
    let run = move |job: Job| {
        let folder = tempfile::tempdir()?;
        let compiler = Job::new("mpicc.mpich").args(["-O2", SOURCE]);
        compiler.current_dir(&folder).succeed()?;
        let job = job.args(LAUNCHER.split(' ')).arg(calls.to_string());
        let output = job.current_dir(&folder).succeed()?;
        let each = output
            .stderr
            .lines()
            .find_map(|it| it.strip_prefix("each "));
        anyhow::Ok((each.context("it printed no figure")?.parse()?, output))
    };
    let traced = move || {
        let (each, output) = run(tracer(["mpi", "--format", "json", "--"]))?;
        equal(largest(&output, "sent_messages")?, calls)?;
        Ok(each)
    };
    Row::new("mpi", "a rank's `MPI_Sendrecv` to itself", "ns")
        .side("tracer", traced)
        .side("untraced", move || Ok(run(Job::new("env"))?.0))
        .unreleased()
}
