//! The time and memory of tracer itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use tracer_tests::{Job, Output, Running, guest_kernel, tracer};

use crate::Scale;
use crate::row::Bound::AtMost;
use crate::row::{Pace, Row};
use crate::work::{PATIENCE, Work, Worker, bpftrace, equal, has_line, watch};

const MB: f64 = 1e6;
const BY_NAME: &str = "syscall:::entry /pid == $target/ { @[probefunc] = count(); }";

pub fn rows(scale: Scale) -> Vec<Row> {
    let title = "the largest bundled tool on 256 CPUs, by the model";
    let mut rows = vec![
        start(),
        start_all_calls(),
        memory(),
        keys("keys-time", "ms", scale, |cost| cost.milliseconds),
        keys("keys-memory", "MB", scale, |cost| cost.megabytes),
        Row::new("many-cpus", title, "MB")
            .side("tracer", largest_tool_on_many_cpus)
            .pace(Pace::Once)
            .figure(AtMost(256.0)),
        Row::new("binary-size", "the stripped static binary", "MB")
            .side("tracer", binary_size)
            .pace(Pace::Once)
            .figure(AtMost(12.0)),
        Row::new(
            "merge",
            "10,000 keys, each with a cell for every possible CPU",
            "ms",
        )
        .side("tracer", || {
            let cost = cost_of_keys(10_000)?;
            println!("    it holds {:.1} MB", cost.megabytes);
            Ok(cost.milliseconds)
        })
        .pace(Pace::Once),
    ];
    rows.extend(guest_kernel().map(|kernel| kernel_functions(&kernel)));
    rows
}

fn milliseconds(job: Job, answer: &str) -> Result<f64> {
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
    const THEIRS: &str = "tracepoint:syscalls:sys_enter_exit_group /pid == cpid/ { @ = count(); }";
    Row::new("start-to-exit", "one probe around /bin/true", "ms")
        .side("tracer", || ours_around_true(OURS, "1"))
        .side("bpftrace", || theirs_around_true(THEIRS, "@: 1"))
        .ratio(AtMost(1.0 / 8.0), "bpftrace")
        .ratio(AtMost(1.0 / 5.0), "bpftrace")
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

fn cost_of_keys(keys: u64) -> Result<Cost> {
    const PROGRAM: &str = r#"
        syscall::getpgid:entry /ppid == $ppid && execname == "calls"/ { @[arg0] = count(); }"#;
    let job = tracer(["-x", &format!("aggkeys={keys}"), "-qn", PROGRAM]);
    let calls = Job::new("calls").args(["1", &keys.to_string()]);
    let (output, cost) = cost_of(job, || calls.succeed().map(drop))?;
    let key = |row: &str| row.strip_suffix(" 1")?.trim().parse::<u64>().ok();
    let rows = output.stdout.lines().filter_map(key);
    equal(
        rows.zip(0..).filter(|(key, place)| key == place).count() as u64,
        keys,
    )?;
    Ok(cost)
}

fn keys(name: &'static str, unit: &'static str, scale: Scale, figure: fn(Cost) -> f64) -> Row {
    let sample = move |keys| cost_of_keys(keys).map(figure);
    Row::new(name, "reading, sorting and printing an aggregation", unit)
        .side("1,000,000 keys", move || sample(scale.of(1_000_000)))
        .side("100,000 keys", move || sample(scale.of(100_000)))
        .ratio(AtMost(12.0), "100,000 keys")
}

struct Cost {
    /// From SIGINT to exit.
    milliseconds: f64,
    /// The process at its peak, and what it holds in the kernel.
    megabytes: f64,
}

fn cost_of(job: Job, work: impl FnOnce() -> Result<()>) -> Result<(Output, Cost)> {
    release_heap();
    let running = watch(job)?;
    work()?;
    let in_kernel: u64 = held_by(&running)?.iter().map(|held| held.bytes).sum();
    let interrupted = Instant::now();
    let output = running.interrupt()?.success()?;
    let cost = Cost {
        milliseconds: (output.ended - interrupted).as_secs_f64() * 1e3,
        megabytes: (output.peak_resident_bytes + in_kernel) as f64 / MB,
    };
    Ok((output, cost))
}

/// A child's peak starts at the size of its parent, so hand back what earlier rows used.
fn release_heap() {
    // SAFETY: it only returns free memory to the kernel.
    unsafe { libc::malloc_trim(0) };
}

/// A map or a program.
struct Held {
    bytes: u64,
    /// What each further CPU would add.
    bytes_per_cpu: u64,
}

fn held_by(running: &Running) -> Result<Vec<Held>> {
    /// `BPF_MAP_TYPE_PERCPU_HASH`, `PERCPU_ARRAY` and `LRU_PERCPU_HASH`.
    const PER_CPU: [u64; 3] = [5, 6, 10];
    const NO_PREALLOC: u64 = 1;
    /// The model's use of a map that allocates on demand.
    const KEYS_IN_USE: u64 = 10_000;

    let mut objects = BTreeMap::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", running.pid()))? {
        let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        let field = |name: &str| {
            let text = info.lines().find_map(|line| line.strip_prefix(name))?;
            match text.trim().strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16).ok(),
                None => text.trim().parse().ok(),
            }
        };
        let per_cpu = || {
            field("map_type:").filter(|kind| PER_CPU.contains(kind))?;
            let mut entries = field("max_entries:")?;
            if field("map_flags:")? & NO_PREALLOC != 0 {
                entries = entries.min(KEYS_IN_USE);
            }
            Some(entries * field("value_size:")?.next_multiple_of(8))
        };
        if let Some(bytes) = field("memlock:") {
            let held = Held {
                bytes,
                bytes_per_cpu: per_cpu().unwrap_or(0),
            };
            objects.insert((field("map_id:"), field("prog_id:")), held);
        }
    }
    ensure!(!objects.is_empty(), "it holds nothing in the kernel");
    Ok(objects.into_values().collect())
}

/// The model: a tool's memory as measured here, and each per-CPU value 256 times more. It does
/// not see a shared map whose size tracer derives from the number of CPUs.
fn largest_tool_on_many_cpus() -> Result<f64> {
    let idle = Worker::start(Work::Calls(1000))?;
    let scripts = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts");
    let mut tools = Vec::new();
    for script in fs::read_dir(scripts).context("cannot list the bundled tools")? {
        let path = script?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        tools.extend(name.strip_suffix(".d").map(str::to_owned));
    }
    tools.sort();

    let mut sizes = Vec::new();
    for tool in tools {
        release_heap();
        let function = tool
            .starts_with("func")
            .then_some(["--module", "a.out", "main"]);
        let job = tracer([&tool, "-o", "/dev/null", "-p", &idle.pid()]);
        let running = job.args(function.into_iter().flatten()).spawn()?;
        running.wait_until_tracing()?;
        let held = held_by(&running)?;
        let now: u64 = held.iter().map(|map| map.bytes).sum();
        let more: u64 = held.iter().map(|map| 256 * map.bytes_per_cpu).sum();
        let resident = running.interrupt()?.success()?.peak_resident_bytes;
        let [idle, megabytes] = [0, more].map(|more| (resident + now + more) as f64 / MB);
        println!("    {tool:<14}{megabytes:>12.1}  ({idle:.1} here, idle)");
        sizes.push(megabytes);
    }
    let largest = sizes.into_iter().reduce(f64::max);
    largest.context("no bundled tool ran")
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
