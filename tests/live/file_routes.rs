//! The fsinfo provider and its tools, against fio's own figures for each of its engines.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tracer_tests::{Disk, FileSystem, Job, On, Output, Test, shell, tracer};

const FILE_BYTES: u64 = 2 << 20;
/// Each name, the route that it takes, and fio's options for it.
#[rustfmt::skip]
const ENGINES: [(&str, &str, &str); 7] = [
    ("psync", "syscall", "--ioengine=psync"),
    ("pvsync2", "syscall", "--ioengine=pvsync2"),
    ("libaio", "libaio", "--ioengine=libaio --iodepth=8"),
    ("libaio_own_reaping", "libaio", "--ioengine=libaio --iodepth=8 --userspace_reap --iodepth_batch_complete_min=0"),
    ("io_uring", "io_uring", "--ioengine=io_uring --iodepth=8"),
    ("io_uring_polled", "io_uring", "--ioengine=io_uring --iodepth=8 --sqthread_poll --registerfiles --fixedbufs"),
    ("splice", "splice", "--ioengine=splice"),
];
const TOTALS: &str = r#"
fsinfo:::read, fsinfo:::write /selected && args[2]->fo_stored && args[2]->fo_error <= 0/ {
    @ops[args[0]->fi_pathname, probename, args[2]->fo_route, execname] = count();
    @bytes[args[0]->fi_pathname, probename, args[2]->fo_route, execname] = sum(args[1]);
    @offsets[args[0]->fi_pathname, probename, args[2]->fo_route, execname] = sum(args[0]->fi_offset);
}"#;

pub fn tests() -> Vec<Test> {
    let mut tests = Vec::new();
    for kind in [FileSystem::Ext4, FileSystem::Xfs, FileSystem::Btrfs] {
        let totals = Test::new(format!("totals::{kind}"), move || totals_are_fios(kind));
        let mapped = Test::new(format!("mapped::{kind}"), move || mapped_pages(kind));
        tests.extend([totals, mapped].map(|test| test.on(On::Both).needs("fio")));
    }
    for engine in ["psync", "libaio", "io_uring"] {
        let test = Test::new(format!("slow_disk::{engine}"), move || slow_disk(engine));
        tests.push(test.on(On::Guest).needs("fio"));
    }
    tests
}

/// Runs fio under `job`. Gives the job's output, and fio's report on each of its own jobs.
fn with_fio(job: Job, options: &str) -> Result<(Output, Vec<Value>)> {
    let report = tempfile::NamedTempFile::new()?;
    let fio = job.args([
        "--format",
        "json",
        "--",
        "fio",
        "--output-format=json",
        "--output",
    ]);
    let output = fio.arg(report.path()).args(options.split(' '));
    let output = output.succeed()?.lossless()?;
    let report: Value = serde_json::from_reader(report)?;
    Ok((
        output,
        report["jobs"].as_array().context("no jobs")?.clone(),
    ))
}

/// Makes a file. Gives its path, and the options for a job on it that runs after those before.
fn job_on_new_file(disk: &Disk, name: &str, options: &str) -> Result<(String, String)> {
    let path = disk.mount_point().join(name).display().to_string();
    std::fs::write(&path, vec![1; FILE_BYTES as usize])?;
    std::fs::File::open(&path)?.sync_all()?;
    let job = format!("--name={name} --filename={path} --stonewall {options}");
    Ok((path, job))
}

/// The sum of the rows of a file and an operation. They must all have the route, and be fio's.
fn total(output: &Output, name: &str, [path, op, route]: [&str; 3]) -> Result<u64> {
    let mut sum = 0;
    for row in output.rows(name)? {
        if row["keys"][0] == path && row["keys"][1] == op {
            ensure!(row["keys"][2] == route && row["keys"][3] == "fio", "{row}");
            sum += row["value"].as_u64().context("no number")?;
        }
    }
    Ok(sum)
}

fn totals_are_fios(kind: FileSystem) -> Result<()> {
    // fio's splice engine moves its data through a pipe, which holds this much.
    const BLOCK: u64 = 16 << 10;
    let disk = Disk::mounted(kind)?;
    let (mut files, mut jobs) = (Vec::new(), Vec::new());
    for (name, route, engine) in ENGINES {
        for direct in [0, 1] {
            let options = format!("{engine} --direct={direct} --rw=randrw --bs={BLOCK}");
            let (path, job) = job_on_new_file(&disk, &format!("{name}{direct}"), &options)?;
            files.push((path, route));
            jobs.push(job);
        }
    }
    let (output, reports) = with_fio(tracer(["-n", TOTALS]), &jobs.join(" "))?;
    assert_eq!(reports.len(), files.len());
    for ((path, route), report) in files.into_iter().zip(reports) {
        let mut offsets = 0;
        for op in ["read", "write"] {
            let ours = |name| total(&output, name, [&path, op, route]);
            let fios = ["total_ios", "io_bytes"].map(|it| report[op][it].as_u64());
            ensure!(fios[0] > Some(0), "fio did no {op} of {path}");
            assert_eq!(
                [ours("ops")?, ours("bytes")?].map(Some),
                fios,
                "{op} of {path}"
            );
            offsets += ours("offsets")?;
        }
        // fio takes each block once.
        let all = (0..FILE_BYTES).step_by(BLOCK as usize);
        assert_eq!(offsets, all.sum::<u64>(), "{path}");
    }
    Ok(())
}

/// Each page is mapped once, whether fio reads or writes it, in order or not, cold or warm.
fn mapped_pages(kind: FileSystem) -> Result<()> {
    let disk = Disk::mounted(kind)?;
    let (mut files, mut jobs) = (Vec::new(), Vec::new());
    for pattern in ["read", "randread", "write", "randwrite"] {
        for is_cold in [0, 1] {
            let options = format!("--ioengine=mmap --rw={pattern} --invalidate={is_cold}");
            let (path, job) = job_on_new_file(&disk, &format!("{pattern}{is_cold}"), &options)?;
            files.push((path, pattern.trim_start_matches("rand")));
            jobs.push(job);
        }
    }
    let (output, _) = with_fio(tracer(["-n", TOTALS]), &jobs.join(" "))?;
    for (path, op) in files {
        assert_eq!(
            total(&output, "bytes", [&path, op, "mmap"])?,
            FILE_BYTES,
            "{path}"
        );
    }
    Ok(())
}

/// On a disk that takes 10 ms, `filelatency` agrees with fio, and `fileslower` blames the disk.
fn slow_disk(engine: &str) -> Result<()> {
    const DISK_NS: u64 = 10_000_000;
    let load = format!(
        "modprobe null_blk irqmode=2 completion_nsec={DISK_NS}; dd if=/dev/nullb0 of=/dev/null count=1"
    );
    shell(load).succeed()?;
    let options = format!(
        "--name=job --filename=/dev/nullb0 --ioengine={engine} --direct=1 --rw=randread --number_ios=100 --lat_percentiles=1"
    );
    let runs = [
        ["filelatency", "--by", "file"],
        ["fileslower", "--min-latency", "9ms"],
    ];
    let runs = runs.map(|tool| with_fio(tracer(tool), &options));
    shell("rmmod null_blk").succeed()?;
    let [latency, slower] = runs;

    let (output, reports) = latency?;
    let rows = output.rows("latency")?;
    let is_own = |row: &&Value| row["keys"][0] == "/dev/nullb0" && row["keys"][1] == "read";
    let histogram = &rows.iter().find(is_own).context("no reads")?["value"];
    assert_eq!(histogram["count"], 100);
    let ours = histogram["p50"].as_f64().context("no median")?;
    let fios = reports[0]["read"]["lat_ns"]["percentile"]["50.000000"].as_f64();
    let fios = fios.context("no median from fio")?;
    ensure!(
        (ours / fios - 1.0).abs() < 0.1,
        "{ours} against fio's {fios}"
    );

    let rows = slower?.0.fields()?;
    let is_own = |row: &&Value| row["path"] == "/dev/nullb0" && row["op"] == "read";
    let rows = Vec::from_iter(rows.iter().filter(is_own));
    assert_eq!(rows.len(), 100);
    for row in rows {
        let [disk, latency] = ["disk_ns", "latency_ns"].map(|it| row[it].as_u64().unwrap_or(0));
        ensure!((DISK_NS / 2..=latency).contains(&disk), "{row}");
    }
    Ok(())
}
