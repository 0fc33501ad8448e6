//! Block I/O under merging, splitting, writeback and stacking, against fio's own figures.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tracer_tests::{Disk, FileSystem, Job, On, Output, Test, shell, tracer};

const MIB: u64 = 1 << 20;

const SLOW_DISK_NS: u32 = 10_000_000;

pub fn tests() -> Vec<Test> {
    let mut tests = vec![
        Test::new("merged_requests_pair", merged_requests_pair)
            .on(On::Both)
            .needs("fio"),
        Test::new("split_requests_pair", split_requests_pair).on(On::Both),
        Test::new("two_devices_at_the_same_sectors", two_devices).needs("fio"),
        Test::new("io_uring_workers_of_forked_jobs", io_uring_workers).needs("fio"),
        Test::new("writeback_of_two_writers", two_writers).on(On::Both),
        Test::new("a_rewritten_file_has_a_new_owner", rewritten).on(On::Both),
        Test::new("names_stay_text", names_stay_text),
        Test::new("operations_on_a_partition", operations_on_a_partition).on(On::Both),
        Test::new("median_of_a_slow_disk_is_fios", median_is_fios)
            .on(On::Guest)
            .needs("fio"),
        Test::new("median_lies_between_delay_and_fios", median_is_bounded)
            .on(On::Guest)
            .needs("fio"),
        Test::new("stacked_device_counts_once", stacked_device)
            .on(On::Guest)
            .needs("dmsetup"),
    ];
    for (name, kind) in [
        ("ext4", FileSystem::Ext4),
        ("xfs", FileSystem::Xfs),
        ("btrfs", FileSystem::Btrfs),
    ] {
        tests.push(
            Test::new(format!("writeback_names_its_owner::{name}"), move || {
                writeback(kind)
            })
            .on(On::Both),
        );
    }
    for engine in ["psync", "libaio", "io_uring"] {
        for scheduler in ["none", "mq-deadline"] {
            let name = format!("rows_name_the_writer::{engine}::{scheduler}");
            tests.push(
                Test::new(name, move || rows_name_the_writer(engine, scheduler)).needs("fio"),
            );
        }
    }
    tests
}

fn tool(name: &str, device: &str) -> Job {
    tracer([name, "--format", "json", "--device", device])
}

/// Runs fio under `job`. Gives the job's output and fio's report on `direction`.
fn with_fio(job: Job, direction: &str, options: &str) -> Result<(Output, Value)> {
    let report = tempfile::NamedTempFile::new()?;
    let fio = job.args([
        "--",
        "fio",
        "--name=job",
        "--direct=1",
        "--output-format=json",
        "--output",
    ]);
    let output = fio
        .arg(report.path())
        .args(options.split(' '))
        .succeed()?
        .lossless()?;
    let report: Value = serde_json::from_reader(report)?;
    Ok((output, report["jobs"][0][direction].clone()))
}

/// How many rows there are with each combination of these fields, and their bytes.
fn totals(rows: &[Value], names: &[&str]) -> BTreeMap<String, (u64, u64)> {
    let mut totals = BTreeMap::<_, (u64, u64)>::new();
    for row in rows {
        let words: Vec<_> = names
            .iter()
            .map(|name| row[name].to_string().replace('"', ""))
            .collect();
        let total = totals.entry(words.join(" ")).or_default();
        *total = (total.0 + 1, total.1 + row["bytes"].as_u64().unwrap_or(0));
    }
    totals
}

fn rows_name_the_writer(engine: &str, scheduler: &str) -> Result<()> {
    let disk = Disk::raw(64 * MIB)?;
    std::fs::write(
        format!("/sys/block/{}/queue/scheduler", disk.name()),
        scheduler,
    )?;
    let depth = if engine == "psync" { 1 } else { 16 };
    let options = format!(
        "--filename={} --ioengine={engine} --iodepth={depth} --rw=randwrite --bsrange=4k-32k --number_ios=2000",
        disk.device().display()
    );
    let (output, fio) = with_fio(tool("iosnoop", disk.name()), "write", &options)?;
    let expected = (
        fio["total_ios"].as_u64().context("no count")?,
        fio["io_bytes"].as_u64().context("no size")?,
    );
    assert_eq!(expected.0, 2000);
    assert_eq!(
        totals(&output.fields()?, &["op", "comm", "owner"])["write fio fio"],
        expected
    );
    assert!(output.fields()?.iter().all(|row| row["comm"] == "fio"));
    Ok(())
}

/// The reads are submitted by threads that the kernel starts in a child of the command.
fn io_uring_workers() -> Result<()> {
    let disk = Disk::raw(16 * MIB)?;
    for mode in ["--force_async=1", "--sqthread_poll=1"] {
        let options = format!(
            "--filename={} --ioengine=io_uring --iodepth=4 {mode} --rw=randread --number_ios=500",
            disk.device().display()
        );
        let (output, _) = with_fio(tool("iosnoop", disk.name()), "read", &options)?;
        assert_eq!(
            totals(&output.fields()?, &["op", "comm"])["read fio"],
            (500, 500 * 4096)
        );
    }
    Ok(())
}

/// Runs `script` on `disk`, and totals by owner the I/O of the file `f`.
fn owners_of_f(disk: &Disk, script: &str) -> Result<BTreeMap<String, (u64, u64)>> {
    let job = tool("iosnoop", disk.name()).args(["--", "sh", "-ec", script]);
    let mut rows = job.current_dir(disk.mount_point()).succeed()?.fields()?;
    rows.retain(|row| {
        row["path"]
            .as_str()
            .is_some_and(|path| path.ends_with("/f"))
    });
    Ok(totals(&rows, &["owner"]))
}

/// One I/O can carry both halves of the file. Neither writer may be charged with the other's.
fn two_writers() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script =
        "head -c 256K /dev/zero >f; dd if=/dev/zero bs=256K count=1 status=none >>f; sync f";
    let totals = owners_of_f(&disk, script)?;
    let bytes = |owner| totals.get(owner).map_or(0, |total| total.1);
    assert!(bytes("head").max(bytes("dd")) <= MIB / 4, "{totals:?}");
    assert_eq!(
        bytes("head") + bytes("dd") + bytes("<several>"),
        MIB / 2,
        "{totals:?}"
    );
    Ok(())
}

/// The second writer's folios can be large, where the first's were small.
fn rewritten() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Xfs)?;
    let script = "head -c 4M /dev/zero >f; sync f; dd if=/dev/zero of=f bs=4M count=1 conv=fsync status=none";
    let totals = owners_of_f(&disk, script)?;
    let bytes: Vec<_> = totals
        .iter()
        .map(|(owner, total)| (&**owner, total.1))
        .collect();
    assert_eq!(bytes, [("dd", 4 * MIB), ("head", 4 * MIB)]);
    Ok(())
}

/// A program with a hostile name writes a file of that name.
fn names_stay_text() -> Result<()> {
    let disk = Disk::mounted(FileSystem::Ext4)?;
    let script = r#"
        name=$'="<b>,\n\e[2J\xff'
        mkdir -p bin && ln -sf /usr/bin/dd "bin/$name"
        tracer $TOOL -- "bin/$name" if=/dev/zero "of=$name" bs=4k count=1 oflag=direct status=none"#;
    for (tool, spelled) in [
        ("iosnoop", r#"/="<b>,\n\x1b[2J\xff"#),
        ("iofile", r#"/="<b>,\n\x1b[2J\xff"#),
        (
            "iotop --format json",
            "\"=\\\"<b>,\\n\\u001b[2J\u{fffd}ff\"",
        ),
        ("iosnoop --format csv", "\"'=\"\"<b>,\n\\x1b[2J\\xff\""),
        ("bitesize --format svg", r"&lt;b&gt;,\n\x1b[2J\xff"),
    ] {
        let job = shell(script)
            .env("TOOL", tool)
            .current_dir(disk.mount_point());
        let text = String::from_utf8(job.succeed()?.stdout_bytes)?;
        assert!(
            text.contains(spelled) && !text.contains('\x1b'),
            "{tool}: {text}"
        );
    }
    Ok(())
}

fn writeback(kind: FileSystem) -> Result<()> {
    let disk = Disk::mounted(kind)?;
    let file = disk.mount_point().join("dirty");
    let script = format!("head -c 8M /dev/zero >{0} && sync -f {0}", file.display());
    let output = tool("iosnoop", disk.name())
        .args(["--", "sh", "-c", &script])
        .succeed()?
        .lossless()?;
    let mut rows = output.fields()?;
    rows.retain(|row| {
        row["path"]
            .as_str()
            .is_some_and(|path| !path.starts_with('<'))
    });
    let totals = totals(&rows, &["op", "owner", "path"]);
    assert_eq!(totals.len(), 1, "{totals:?}");
    assert_eq!(totals[&format!("write head {}", file.display())].1, 8 * MIB);
    assert!(
        rows.iter()
            .all(|row| row["comm"] != "head" && row["pid"] != row["owner_pid"])
    );
    Ok(())
}

/// Pairs starts with dones as DTrace scripts do, by device and block.
fn pairing() -> Job {
    let program = r#"
        io:::start /args[0]->b_flags & B_WRITE && selected && args[0]->b_bcount && args[1]->dev_major == 7/ {
            size[args[0]->b_edev, args[0]->b_blkno] = args[0]->b_bcount;
            @ios["start"] = count();
            @bytes["start"] = sum(args[0]->b_bcount);
        }
        io:::done /size[args[0]->b_edev, args[0]->b_blkno] == args[0]->b_bcount && args[0]->b_bcount/ {
            size[args[0]->b_edev, args[0]->b_blkno] = 0;
            @ios["done"] = count();
            @bytes["done"] = sum(args[0]->b_bcount);
        }"#;
    tracer(["--format", "json", "-n", program])
}

/// Checks that every start has its done, and gives the number of each and their bytes.
fn paired(output: &Output) -> Result<Value> {
    let (ios, bytes) = (output.rows("ios")?, output.rows("bytes")?);
    assert_eq!(
        (ios.len(), &ios[0]["value"], &bytes[0]["value"]),
        (2, &ios[1]["value"], &bytes[1]["value"])
    );
    Ok(json!([ios[0]["value"], bytes[0]["value"]]))
}

/// A counter of `/sys/block/NAME/stat`.
fn statistic(disk: &Disk, position: usize) -> Result<u64> {
    let line = std::fs::read_to_string(format!("/sys/block/{}/stat", disk.name()))?;
    Ok(line
        .split_whitespace()
        .nth(position)
        .context("too few counters")?
        .parse()?)
}

const WRITE_REQUESTS: usize = 4;

fn merged_requests_pair() -> Result<()> {
    let disk = Disk::raw(16 * MIB)?;
    std::fs::write(format!("/sys/block/{}/queue/nomerges", disk.name()), "0")?;
    let before = statistic(&disk, WRITE_REQUESTS)?;
    let batch = "--ioengine=libaio --iodepth=32 --iodepth_batch=32 --rw=write --bs=4k --size=128k";
    let (output, _) = with_fio(
        pairing(),
        "write",
        &format!("--filename={} {batch}", disk.device().display()),
    )?;
    assert_eq!(paired(&output)?, json!([32, 32 * 4096]));
    assert!(
        statistic(&disk, WRITE_REQUESTS)? - before < 32,
        "nothing was merged"
    );
    Ok(())
}

fn split_requests_pair() -> Result<()> {
    let disk = Disk::raw(16 * MIB)?;
    let limit = format!("/sys/block/{}/queue/max_sectors_kb", disk.name());
    let usual = std::fs::read(&limit)?;
    std::fs::write(&limit, "64")?;
    let before = statistic(&disk, WRITE_REQUESTS)?;
    let output = pairing()
        .args([
            "--",
            "dd",
            "if=/dev/zero",
            "bs=8M",
            "count=1",
            "oflag=direct",
            "status=none",
        ])
        .arg(format!("of={}", disk.device().display()))
        .succeed();
    std::fs::write(&limit, usual)?;
    let totals = paired(&output?.lossless()?)?;
    assert_eq!(totals[1], 8 * MIB);
    assert!(
        totals[0].as_u64() < Some(statistic(&disk, WRITE_REQUESTS)? - before),
        "nothing was split"
    );
    Ok(())
}

fn two_devices() -> Result<()> {
    let disks = [Disk::raw(16 * MIB)?, Disk::raw(16 * MIB)?];
    let files = format!(
        "--filename={}:{}",
        disks[0].device().display(),
        disks[1].device().display()
    );
    let options =
        format!("{files} --ioengine=libaio --iodepth=16 --rw=write --bs=4k --number_ios=1000");
    assert_eq!(
        paired(&with_fio(pairing(), "write", &options)?.0)?,
        json!([1000, 1000 * 4096])
    );
    Ok(())
}

fn operations_on_a_partition() -> Result<()> {
    let disk = Disk::raw(32 * MIB)?;
    let (device, partition) = (
        disk.device().display().to_string(),
        format!("{}p2", disk.name()),
    );
    shell(format!(
        "addpart {device} 1 2048 8192; addpart {device} 2 16384 32768"
    ))
    .succeed()?;
    let script = format!(
        "dd if=/dev/{partition} of=/dev/null bs=8k count=3 iflag=direct status=none
         dd if=/dev/zero of=/dev/{partition} bs=4k count=2 seek=1 oflag=direct conv=fsync status=none
         dd if=/dev/zero of={device}p1 bs=4k count=1 oflag=direct status=none
         blkdiscard -f -o 1M -l 2M /dev/{partition}"
    );
    let output = tool("iosnoop", &partition)
        .args(["--", "sh", "-ec", &script])
        .succeed()?
        .lossless()?;
    let mut rows = output.fields()?;
    // blkdiscard looks for a file system's signature first.
    rows.retain(|row| row["comm"] == "dd" || row["op"] != "read");
    let seen: Vec<_> = rows
        .iter()
        .map(|row| {
            json!([
                row["op"],
                row["bytes"],
                row["sector"].as_u64().filter(|_| row["op"] != "flush")
            ])
        })
        .collect();
    let expected = json!([
        ["read", 8192, 16384],
        ["read", 8192, 16400],
        ["read", 8192, 16416],
        ["write", 4096, 16392],
        ["write", 4096, 16400],
        ["flush", 0, null],
        ["discard", 2 * MIB, 18432],
    ]);
    assert_eq!(json!(seen), expected);
    assert!(
        rows.iter()
            .all(|row| row["device"] == partition && row["path"] == "<none>")
    );
    Ok(())
}

/// Our median and fio's, in nanoseconds, on a disk that holds each read for `SLOW_DISK_NS`.
fn slow_disk_medians() -> Result<[f64; 2]> {
    shell(format!(
        "modprobe null_blk irqmode=2 completion_nsec={SLOW_DISK_NS}"
    ))
    .succeed()?;
    let result = with_fio(
        tool("biolatency", "nullb0"),
        "read",
        "--filename=/dev/nullb0 --rw=randread --number_ios=100",
    );
    shell("rmmod null_blk").succeed()?;
    let (output, fio) = result?;
    let ours = &output.rows("latency")?[0]["value"];
    let medians = [&ours["p50"], &fio["clat_ns"]["percentile"]["50.000000"]]
        .map(|median| median.as_f64().unwrap_or(0.0));
    println!("median: ours {} ns, fio's {} ns", medians[0], medians[1]);
    assert_eq!(ours["count"], 100);
    Ok(medians)
}

/// fio's time includes its own wake-up, so this needs a host that is not overloaded.
fn median_is_fios() -> Result<()> {
    let [ours, fios] = slow_disk_medians()?;
    assert!((ours / fios - 1.0).abs() < 0.1, "{ours} against {fios}");
    Ok(())
}

/// Holds under any load. Each histogram is good to 1%.
fn median_is_bounded() -> Result<()> {
    let [ours, fios] = slow_disk_medians()?;
    let possible = f64::from(SLOW_DISK_NS) * 0.99..=fios * 1.02;
    assert!(possible.contains(&ours), "{ours} is not in {possible:?}");
    Ok(())
}

fn stacked_device() -> Result<()> {
    let disk = Disk::raw(16 * MIB)?;
    let table = format!("0 32768 delay {} 0 30", disk.device().display());
    shell(format!(
        "modprobe dm-delay; dmsetup create slow --noudevsync --table '{table}'; dmsetup mknodes"
    ))
    .succeed()?;
    let read = |name, count| {
        let dd = [
            "--",
            "dd",
            "if=/dev/mapper/slow",
            "of=/dev/null",
            "bs=4k",
            "iflag=direct",
            "status=none",
            count,
        ];
        tracer([name, "--format", "json"])
            .args(dd)
            .succeed()?
            .lossless()
    };
    let (each, total) = (read("biolatency", "count=100"), read("iotop", "count=10"));
    shell("dmsetup remove --noudevsync slow").succeed()?;

    let rows = each?.rows("latency")?;
    let of = |prefix: &str| {
        rows.iter().find(|row| {
            row["keys"][0]
                .as_str()
                .is_some_and(|name| name.starts_with(prefix))
        })
    };
    let (above, below) = (
        &of("dm-").context("no upper row")?["value"],
        &of(disk.name()).context("no lower row")?["value"],
    );
    assert_eq!(
        (&above["count"], &below["count"]),
        (&json!(100), &json!(100))
    );
    assert!(
        above["min"].as_u64() > Some(25_000_000) && below["p50"].as_u64() < Some(15_000_000),
        "{rows:?}"
    );
    assert_eq!(
        total?
            .rows("bytes")?
            .iter()
            .filter_map(|row| row["value"].as_u64())
            .sum::<u64>(),
        10 * 4096
    );
    Ok(())
}
