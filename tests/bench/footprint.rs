//! The time and memory of tracer itself.

use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use tracer_tests::{Job, guest_kernel, tracer};

use crate::Scale;
use crate::cost::{Cost, MB, cost_of, cost_of_keys, release_heap};
use crate::row::Bound::AtMost;
use crate::row::{Pace, Row};
use crate::work::{PATIENCE, Work, Worker, bpftrace, has_line};

const BY_NAME: &str = "syscall:::entry /pid == $target/ { @[probefunc] = count(); }";

pub fn rows(scale: Scale) -> Vec<Row> {
    let mut rows = vec![
        start(),
        start_all_calls(),
        memory(),
        keys("keys-time", "ms", scale, |cost| cost.milliseconds),
        keys("keys-memory", "MB", scale, |cost| cost.megabytes),
        Row::new("binary-size", "the stripped static binary", "MB")
            .side("tracer", binary_size)
            .pace(Pace::Once)
            .figure(AtMost(12.0)),
    ];
    rows.extend(guest_kernel().map(|kernel| kernel_functions(&kernel)));
    rows
}

fn milliseconds(job: Job, answer: &str) -> Result<f64> {
    // Attaching to a tracepoint waits for the grace period that the last detach began.
    thread::sleep(Duration::from_millis(200));
    release_heap();
    let output = job.timeout(PATIENCE).succeed()?;
    has_line(&output, answer.to_owned())?;
    Ok((output.ended - output.started).as_secs_f64() * 1e3)
}

fn ours_around_true(program: &str, answer: &str) -> Result<f64> {
    milliseconds(tracer(["-qn", program, "--", "/bin/true"]), answer)
}

fn theirs_around_true(program: &str, answer: &str) -> Result<f64> {
    milliseconds(bpftrace(program).args(["-c", "/bin/true"]), answer)
}

fn start() -> Row {
    const OURS: &str = "syscall::exit_group:entry /pid == $target/ { @ = count(); }";
    /// Other processes could match this, so its end waits for an RCU grace period.
    const BY_COMM: &str = r#"syscall::exit_group:entry /execname == "true"/ { @ = count(); }"#;
    const THEIRS: &str = "tracepoint:syscalls:sys_enter_exit_group /pid == cpid/ { @ = count(); }";
    Row::new("start-to-exit", "one probe around /bin/true", "ms")
        .effort(3)
        .side("tracer", || ours_around_true(OURS, "1"))
        .side("bpftrace", || theirs_around_true(THEIRS, "@: 1"))
        .side("tracer, by name", || ours_around_true(BY_COMM, "1"))
        .ratio(AtMost(1.0 / 8.0), "bpftrace")
}

fn start_all_calls() -> Row {
    const THEIRS: &str = "tracepoint:syscalls:sys_enter_* /pid == cpid/ { @[probe] = count(); }";
    const ANSWER: &str = "@[tracepoint:syscalls:sys_enter_exit_group]: 1";
    let title = "start to exit around /bin/true, with every system call by name";
    Row::new("every-call", title, "ms")
        .side("tracer", || ours_around_true(BY_NAME, "exit_group 1"))
        .side("bpftrace", || theirs_around_true(THEIRS, ANSWER))
        .pace(Pace::Once)
        .ratio(AtMost(1.0 / 100.0), "bpftrace")
}

/// bpftrace counts by number, with one probe, which takes it less memory than one for each name.
fn memory() -> Row {
    const THEIRS: &str = "tracepoint:raw_syscalls:sys_enter /pid == $1/ { @[args->id] = count(); }";
    let peak = |job: fn(String) -> Job, answer: String| {
        let mut worker = Worker::start(Work::Calls(4000))?;
        let (output, cost) = cost_of(job(worker.pid()), || worker.run().map(drop))?;
        has_line(&output, answer)?;
        Ok(cost.megabytes)
    };
    let ours = |pid: String| tracer(["-qn", BY_NAME, "-p", &pid]);
    let theirs = |pid| bpftrace(THEIRS).arg(pid);
    let their_answer = || format!("@[{}]: 4000", libc::SYS_getpgid);
    let title = "counting every system call, with maps and programs";
    Row::new("peak-memory", title, "MB")
        .side("tracer", move || peak(ours, "getpgid 4000".to_owned()))
        .side("bpftrace", move || peak(theirs, their_answer()))
        .ratio(AtMost(1.0 / 3.0), "bpftrace")
}

/// Linux 6.1 attaches to one function at a time.
fn kernel_functions(kernel: &str) -> Row {
    const OURS: &str = r#"fbt::ext4_*:entry { @ = count(); } END { printf("end\n"); }"#;
    const THEIRS: &str =
        r#"kprobe:ext4_* { @ = count(); } interval:ms:1 { printf("end\n"); exit(); }"#;
    let theirs = || {
        milliseconds(
            bpftrace(THEIRS)
                .env("BPFTRACE_MAX_PROBES", "9999")
                .env("BPFTRACE_MAX_BPF_PROGS", "9999"),
            "end",
        )
    };
    Row::new("fbt", "start to exit with every ext4_* function", "ms")
        .side("tracer", || ours_around_true(OURS, "end"))
        .side("bpftrace", theirs)
        .pace(Pace::Once)
        .ratio(AtMost(if kernel == "6.1" { 1.0 } else { 0.2 }), "bpftrace")
}

fn keys(name: &'static str, unit: &'static str, scale: Scale, figure: fn(Cost) -> f64) -> Row {
    let sample = move |keys| cost_of_keys(keys).map(figure);
    Row::new(name, "reading, sorting and printing an aggregation", unit)
        .side("1,000,000 keys", move || sample(scale.of(1_000_000)))
        .side("100,000 keys", move || sample(scale.of(100_000)))
        .ratio(AtMost(12.0), "100,000 keys")
}

fn binary_size() -> Result<f64> {
    let stripped = tempfile::NamedTempFile::new()?.into_temp_path();
    let binary = tracer_tests::tracer_path().display().to_string();
    let strip = Job::new("strip").args([&binary, "-o"]);
    strip.arg(&stripped).succeed()?;
    let megabytes = stripped.metadata()?.len() as f64 / MB;
    let headers = Job::new("readelf").args(["-l", &binary]).succeed()?;
    ensure!(
        !headers.stdout.contains("INTERP"),
        "{binary} is not static; stripped, it has {megabytes:.1} MB"
    );
    Ok(megabytes)
}
