//! The memory of tracer itself, and its time for large results.

use anyhow::{Result, ensure};
use tracer_tests::{Job, shell, tracer};

use crate::Scale;
use crate::cost::{Cost, MB, cost_of, cost_of_keys};
use crate::row::Bound::AtMost;
use crate::row::{Pace, Row};
use crate::starts::BY_NAME;
use crate::work::{Bpftrace, PATIENCE, Work, Worker, equal, has_line};

pub fn rows(scale: Scale) -> Vec<Row> {
    vec![
        memory(),
        many_files(scale.of(150_000)),
        keys("keys-time", "ms", scale, |cost| cost.milliseconds),
        keys("keys-memory", "MB", scale, |cost| cost.megabytes),
        Row::new("binary-size", "the static binary, as built", "MB")
            .side("tracer", binary_size)
            .pace(Pace::Once)
            .figure(AtMost(14.0))
            .since_release(AtMost(1.25)),
    ]
}

/// bpftrace counts by number, with one probe, which takes it less memory than one for each name.
fn memory() -> Row {
    const THEIRS: &str = "tracepoint:raw_syscalls:sys_enter /pid == $1/ { @[args->id] = count(); }";
    let peak = |job: &dyn Fn(String) -> Job, answer: String| {
        let mut worker = Worker::start(Work::Calls(4000))?;
        let (output, cost) = cost_of(job(worker.pid()), || worker.run().map(drop))?;
        has_line(&output, answer)?;
        Ok(cost.megabytes)
    };
    let ours = |pid: String| tracer(["-qn", BY_NAME, "-p", &pid]);
    let their_answer = || format!("@[{}]: 4000", libc::SYS_getpgid);
    let title = "counting every system call, with maps and programs";
    Row::new("peak-memory", title, "MB")
        .side("tracer", move || peak(&ours, "getpgid 4000".to_owned()))
        .beside_bpftrace(AtMost(1.0 / 3.0), Pace::Every, |peer: Bpftrace| {
            move || peak(&|pid| peer.run(THEIRS).arg(pid), their_answer())
        })
}

/// They are all read in one interval.
fn many_files(count: u64) -> Row {
    let sample = move || {
        let folder = tempfile::tempdir_in("/dev/shm")?;
        let script = format!(
            "head -c {count} /dev/zero | split -b 1 -a 6 -d - file-; mkfifo go done; echo ready
             read <go; find . -type f -exec cat {{}} + >/dev/null; echo >done; sleep 600"
        );
        let in_folder = |script: &str| shell(script).current_dir(&folder).timeout(PATIENCE);
        let reader = in_folder(&script).spawn()?;
        reader.wait_for_stdout("ready")?;
        let job = tracer(["rwtop", "--by", "file", "--interval", "1h", "-p"]);
        let (output, cost) = cost_of(job.arg(reader.pid().to_string()), || {
            in_folder("echo >go; read <done").succeed().map(drop)
        })?;
        equal(output.stdout.matches("/file-").count() as u64, count)?;
        Ok(cost.megabytes)
    };
    Row::new("many-files", "`rwtop --by file` for 150,000 files", "MB")
        .side("tracer", sample)
        .figure(AtMost(120.0))
}

fn keys(name: &'static str, unit: &'static str, scale: Scale, figure: fn(Cost) -> f64) -> Row {
    let sample = move |keys| cost_of_keys(keys).map(figure);
    Row::new(name, "reading, sorting and printing an aggregation", unit)
        .side("1,000,000 keys", move || sample(scale.of(1_000_000)))
        .side("100,000 keys", move || sample(scale.of(100_000)))
        .ratio(AtMost(12.0), "100,000 keys")
        .since_release(AtMost(0.5))
}

fn binary_size() -> Result<f64> {
    let megabytes = tracer_tests::tracer_path().metadata()?.len() as f64 / MB;
    let binary = tracer_tests::tracer_path().display().to_string();
    let headers = Job::new("readelf").args(["-l", &binary]).succeed()?;
    ensure!(
        !headers.stdout.contains("INTERP"),
        "{binary} is not static; it has {megabytes:.1} MB"
    );
    Ok(megabytes)
}
