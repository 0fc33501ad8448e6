//! Where tracers are known to miscount, or to cut a string and say nothing.

use std::fs;

use anyhow::{Context, Result, ensure};
use tracer_tests::{On, Test, shell, tracer};

const CALL: &str = "syscall::getpgid:entry /pid == $target/";

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("printa_and_trunc_lose_nothing", printa_and_trunc),
        Test::new("a_full_map_counts_its_drops", a_full_map).on(On::Both),
        Test::new("a_small_ring_wraps_cleanly", a_small_ring_wraps),
        Test::new("the_last_record_comes_unprompted", the_last_record),
        Test::new(
            "records_wake_the_reader_in_batches",
            records_wake_the_reader_in_batches,
        ),
        Test::new("the_end_waits_for_probes", the_end_waits_for_probes),
        Test::new("fronts_give_way_to_arrays", fronts_give_way_to_arrays),
        Test::new("a_hundred_histograms_load", a_hundred_histograms).on(On::Both),
        Test::new("aggregations_that_share_maps_stay_apart", shared_maps),
        Test::new("wildcards_need_few_descriptors", wildcards),
        Test::new("long_paths_are_whole_or_visibly_cut", long_paths),
        Test::new("long_keys_stay_apart", long_keys_stay_apart).on(On::Both),
    ]
}

fn numbers(lines: &[String]) -> Result<Vec<u64>> {
    lines.iter().map(|line| Ok(line.parse()?)).collect()
}

fn printa_and_trunc() -> Result<()> {
    let program =
        format!(r#"{CALL} {{ @ = count(); }} tick-10ms, END {{ printa("%@d\n", @); trunc(@); }}"#);
    let job = tracer(["-qn", &program, "--", "calls", "8", "1000000"]);
    let counts = numbers(&job.succeed()?.lines())?;
    ensure!(counts.len() > 10, "too few intervals: {counts:?}");
    assert_eq!(counts.iter().sum::<u64>(), 8_000_000);
    Ok(())
}

fn a_full_map() -> Result<()> {
    let program = format!("{CALL} {{ @[arg0] = count(); }}");
    let job = tracer(["--format", "json", "-x", "aggkeys=100", "-qn", &program]);
    let output = job.args(["--", "calls", "2", "5000"]).succeed()?;
    let rows = output.rows("_")?;
    let kept: u64 = rows.iter().filter_map(|row| row["value"].as_u64()).sum();
    let dropped = output.summary()?["lost"]["aggregations"].as_u64();
    let dropped = dropped.context("no count of drops")?;
    ensure!(
        dropped > 0 && kept + dropped == 10_000,
        "{kept} + {dropped}"
    );
    Ok(())
}

/// 4 KiB holds some hundred records. Those that find no room are counted.
fn a_small_ring_wraps() -> Result<()> {
    const CALLS: u64 = 3_000_000;
    let program = format!(r#"{CALL} {{ printf("%d\n", arg0); }}"#);
    let job = tracer(["-b", "4k", "--format", "json", "-qn", &program]);
    let output = job
        .args(["--", "calls", "1", &CALLS.to_string()])
        .succeed()?;
    let values = output.stdout.lines().filter_map(|line| {
        let value = line.split_once("\"arg0\":")?.1.trim_end_matches('}');
        value.parse::<u64>().ok()
    });
    let values: Vec<u64> = values.collect();
    ensure!(values.len() > 1000, "the ring hardly wrapped");
    ensure!(values.is_sorted_by(|a, b| a < b), "a record came twice");
    let summary: serde_json::Value =
        serde_json::from_str(output.stdout.lines().last().unwrap_or(""))?;
    assert_eq!(summary["lost"]["records"], CALLS - values.len() as u64);
    Ok(())
}

fn the_last_record() -> Result<()> {
    let program = r#"syscall::getpgid:entry /selected/ { printf("[%d]\n", arg0); }"#;
    let job = tracer(["-qn", program, "--", "sh", "-c"]);
    let running = job.arg("calls 1 50000; exec sleep 600").spawn()?;
    running.wait_for_stdout("[49999]")
}

/// Each wake-up costs the traced thread an interrupt.
fn records_wake_the_reader_in_batches() -> Result<()> {
    let program = r#"syscall::munmap:entry /selected && arg1 == 1 << 20/ { printf("round\n"); }"#;
    let report = "steady 500; grep ^voluntary_ctxt_switches /proc/$PPID/status >&2";
    let output = tracer(["-qn", program, "--", "sh", "-c", report]).succeed()?;
    assert_eq!(output.lines(), ["round"; 500]);
    let sleeps = output.stderr.split_whitespace().next_back();
    let sleeps: u64 = sleeps.context("no count of switches")?.parse()?;
    ensure!(sleeps < 250, "the reader slept {sleeps} times");
    Ok(())
}

/// The wait is an update of a map of maps, the only update that tracer makes once tracing is live.
fn the_end_waits_for_probes() -> Result<()> {
    const WATCH: &str = "
        syscall::bpf:entry /selected && arg0 == BPF_RAW_TRACEPOINT_OPEN/ { self->live = 1; }
        syscall::bpf:entry /self->live && arg0 == BPF_MAP_UPDATE_ELEM/ { printf(\"wait\\n\"); }";
    for (head, waits) in [
        ("syscall::getpgid:entry /pid == $target/", false),
        ("syscall::getpgid: /$target == pid && arg0/", false),
        (
            "syscall::getpgid:entry /pid == $target || arg0 == -9/",
            true,
        ),
        ("syscall::getpgid:entry /++n && pid == $target/", true),
        ("syscall::getpgid:entry /pid == $pid/", true),
        ("syscall::getpgid:entry /selected/", true),
        ("sched:::off-cpu /pid == $target/", true),
    ] {
        let inner = format!("int n; {head} {{ @ = count(); }}");
        let job = tracer(["-qn", WATCH, "--", "tracer", "-qn", &inner, "--", "true"]);
        let output = job.succeed()?;
        assert_eq!(output.stdout.contains("wait"), waits, "{head}");
    }
    Ok(())
}

/// A program may use 64 maps, and what only adds speed must not take one that is needed.
fn fronts_give_way_to_arrays() -> Result<()> {
    let aggregations = (0..8).map(|n| format!("@a{n}[arg0] = count();"));
    let arrays = (0..40).map(|n| format!("a{n}[arg0] = 1;"));
    let program = format!(
        "{CALL} {{ {} }}",
        String::from_iter(aggregations.chain(arrays))
    );
    let job = tracer([
        "-x",
        "dynvarkeys=8",
        "-qn",
        &program,
        "--",
        "emit",
        "7",
        "7",
        "7",
    ]);
    assert_eq!(job.succeed()?.lines(), ["7 3"; 8]);
    Ok(())
}

fn a_hundred_histograms() -> Result<()> {
    let body: String = (0..100)
        .map(|n| format!("@h{n} = quantize(arg0 + {n});"))
        .collect();
    let program = format!("{CALL} {{ {body} }}");
    let job = tracer(["--format", "json", "-qn", &program, "--", "emit", "1", "2"]);
    let printed = job.succeed()?.lossless()?.objects("aggregation")?;
    let counted_both = |it: &&serde_json::Value| it["rows"][0]["value"]["count"] == 2;
    assert_eq!(printed.iter().filter(counted_both).count(), 100);
    Ok(())
}

/// Keys of several sizes and cells of two, cut while they are written.
fn shared_maps() -> Result<()> {
    let statement = |n| match n % 3 {
        0 => format!("@a{n} = sum({n});"),
        1 => format!("@a{n}[arg0 % 2, execname] = sum({n});"),
        _ => format!("@a{n}[arg0 % 2] = avg({n});"),
    };
    let program = format!(
        "{CALL} {{ {} }}",
        (0..60).map(statement).collect::<String>()
    );
    let job = tracer(["--format", "json", "--interval", "10ms", "-qn", &program]);
    let output = job
        .args(["--", "calls", "2", "20000"])
        .succeed()?
        .lossless()?;
    let printed = output.objects("aggregation")?;
    for n in 0..60 {
        let own = printed.iter().filter(|it| it["name"] == format!("a{n}"));
        let rows = own.filter_map(|it| it["rows"].as_array()).flatten();
        let sums = rows.filter_map(|row| row["sum"].as_u64().or(row["value"].as_u64()));
        assert_eq!(sums.sum::<u64>(), n * 40_000, "@a{n}");
    }
    Ok(())
}

fn wildcards() -> Result<()> {
    let script = r#"
        ulimit -n 1024
        tracer -qn 'syscall:::, proc:::, sysinfo::: /pid == $target && probefunc == "getpgid"/ { @ = count(); }' -- emit 0
    "#;
    assert_eq!(shell(script).succeed()?.lines(), ["2"]);
    Ok(())
}

/// A path of this many bytes inside `folder`, whose own folders exist.
fn long_path(folder: &str, length: usize) -> Result<String> {
    let mut path = folder.to_owned();
    while length - path.len() > 250 {
        path = format!("{path}/{}", "d".repeat(200));
    }
    fs::create_dir_all(&path)?;
    Ok(format!("{path}/{}z", "f".repeat(length - path.len() - 2)))
}

fn long_paths() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path().to_str().context("the folder is not UTF-8")?;
    let program =
        r#"syscall::write:entry /pid == $target/ { printf("%s\n", fds[arg0].fi_pathname); }"#;
    for length in [255, 256, 257, 1023, 4095] {
        let path = long_path(folder, length)?;
        let target = format!("of={path}");
        let command = [
            "--",
            "dd",
            "if=/dev/zero",
            &target,
            "count=1",
            "status=none",
        ];

        let shown = tracer(["-qn", program]).args(command).succeed()?.lines();
        let expected = match length.checked_sub(257) {
            None => path.clone(),
            Some(_) => format!("...{}", &path[length - 253..]),
        };
        assert_eq!(shown, [expected], "{length} bytes");

        for tool in ["opensnoop", "rwsnoop"] {
            let output = tracer([tool]).args(command).succeed()?;
            let whole = output.stdout.contains(&format!(" {path}\n"));
            ensure!(whole, "{tool} cut {length} bytes\n{output}");
        }
    }
    Ok(())
}

fn long_keys_stay_apart() -> Result<()> {
    let program = r#"
        syscall::chdir:entry /pid == $target/ { @[copyinstr(arg0)] = count(); }
        END { printa("%s %@d\n", @); }"#;
    let [a, b] = ["a", "b"].map(|last| "x".repeat(4094) + last);
    let job = tracer([
        "-x",
        "strsize=4096",
        "-qn",
        program,
        "--",
        "emit",
        &a,
        &b,
        &b,
    ]);
    assert_eq!(job.succeed()?.lines(), [a + " 1", b + " 2"]);
    Ok(())
}
