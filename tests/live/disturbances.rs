//! Whatever happens around a run, it ends in a right result or a clear error.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tracer_tests::{Job, On, Output, Running, Test, shell, tracer, tracer_path, wait_until};

const PRINT_CALLS: &str = r#"syscall::getpgid:entry /pid == $target/ { printf("%d\n", arg0); }"#;
/// Far more than a pipe holds, without a pause.
const FLOOD: &str = r#"tick-1ms { printf("%4000d\n", 1); }"#;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("sigterm_prints_results", || prints_results(Signal::TERM)),
        Test::new("sighup_prints_results", || prints_results(Signal::HUP)),
        Test::new("nohup_is_respected", nohup_is_respected),
        Test::new("a_full_disk_is_named", a_full_disk_is_named),
        Test::new("a_limit_on_files_is_named", a_limit_on_files_is_named),
        Test::new("a_closed_pipe_ends_quietly", a_closed_pipe_ends_quietly),
        Test::new("a_stalled_reader", a_stalled_reader).on(On::Both),
        Test::new("a_second_ctrl_c", a_second_ctrl_c),
        Test::new("killed_before_the_command", killed_before_the_command),
        Test::new("a_target_that_is_dying", a_target_that_is_dying),
        Test::new("few_descriptors", few_descriptors),
        Test::new("little_memory", little_memory),
        Test::new("two_tracers_at_once", two_tracers_at_once),
        // Debian's arm64 kernels have no `scsi_debug`.
        (Test::new("a_disk_that_is_removed", a_disk_that_is_removed).on(On::Guest)).only("x86_64"),
        Test::new("an_offline_cpu", an_offline_cpu).on(On::Guest),
    ]
}

fn prints_results(signal: Signal) -> Result<()> {
    let program = r#"BEGIN { @ = sum(7); } END { trace("end"); }"#;
    let running = tracer(["-n", program, "-q"]).spawn()?;
    running.wait_until_tracing()?;
    running.signal(signal)?;
    assert_eq!(running.wait()?.success()?.lines(), ["end", "7"]);
    Ok(())
}

fn nohup_is_respected() -> Result<()> {
    let script = r#"exec nohup tracer -qn 'tick-10ms /++n == 50/ { exit(4); }'"#;
    let running = shell(script).spawn()?;
    running.wait_until_tracing()?;
    running.signal(Signal::HUP)?;
    assert_eq!(running.wait()?.status, 4);
    Ok(())
}

fn a_full_disk_is_named() -> Result<()> {
    let output = tracer(["-qn", FLOOD, "-o", "/dev/full"]).run()?;
    let named = output.stderr.contains("/dev/full: No space left");
    ensure!(output.status == 1 && named, "{output}");
    Ok(())
}

/// The limit still ends a traced command, as it would without tracer.
fn a_limit_on_files_is_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |script: &str| {
        let job = shell(script).env("PROGRAM", FLOOD);
        job.current_dir(&folder).run()
    };
    run(r#"tracer -qn "$PROGRAM" --format json -o all.json --duration 100ms"#)?.success()?;
    for command in [
        r#"-qn "$PROGRAM" -o out"#,
        "merge all.json -o out",
        "--help >out",
        "stat -e page-faults --interval 1ms -o out",
    ] {
        let output = run(&format!("ulimit -f 1; exec tracer {command}"))?;
        let named = output.stderr.contains("File too large") && output.stderr.contains("ulimit -f");
        ensure!(output.status == 1 && named, "{command}: {output}");
    }
    let traced = "sh -c 'exec 2>&-; head -c 9000 /dev/zero >out; echo $?'";
    let output = run(&format!("ulimit -c 0 -f 4; tracer -qn END -- {traced}"))?;
    assert_eq!(output.success()?.lines(), ["153"]);
    Ok(())
}

fn a_closed_pipe_ends_quietly() -> Result<()> {
    let script = r#"tracer -qn "$PROGRAM" -- sleep 100 | head -1 || echo "${PIPESTATUS[0]}""#;
    let output = shell(script).env("PROGRAM", FLOOD).succeed()?;
    assert_eq!(output.lines(), ["1", "141"]);
    assert_eq!(output.stderr, "");
    Ok(())
}

/// Nothing is read until the command has made its last call, whose clause calls `exit()`.
fn a_stalled_reader() -> Result<()> {
    const CALLS: u64 = 50_000;
    let program = format!(
        r#"syscall::getpgid:entry /pid == $target/ {{ printf("%200d\n", arg0); }}
           syscall::getpgid:return /pid == $target && ++n == {CALLS}/ {{ exit(3); }}
           END {{ printf("end\n"); }}"#
    );
    let script = format!(
        r#"tracer -b 16k -qn "$PROGRAM" -- calls 1 {CALLS} | {{
               read -r first
               echo "$first"
               while pgrep -xf 'calls 1 {CALLS}' >/dev/null; do sleep 0.05; done
               cat
           }}"#
    );
    let output = shell(script).env("PROGRAM", program).run()?;
    let mut lines = output.lines();
    ensure!(output.status == 3, "{}", output.stderr);
    assert_eq!(lines.pop().as_deref(), Some("end"));
    let dropped = dropped_records(&output)?;
    // The record of `exit()` prints nothing, and may have been dropped too.
    let fired = lines.len() as u64 + dropped;
    ensure!(
        dropped > 0 && (CALLS..=CALLS + 1).contains(&fired),
        "{fired}"
    );
    Ok(())
}

fn dropped_records(output: &Output) -> Result<u64> {
    let mut lines = output.stderr.lines();
    let total = lines.find_map(|line| line.split_once(" records dropped: "));
    let (count, advice) = total.with_context(|| output.stderr.clone())?;
    ensure!(advice.contains("-b"), "{advice}");
    let counts = count.trim_start_matches("tracer: ").split_once(" of ");
    let (count, total) = counts.context("no total")?;
    let (count, total): (u64, u64) = (count.parse()?, total.parse()?);
    // All but that of `exit()` print a line.
    let unprinted = total - count - output.lines().len() as u64;
    ensure!(unprinted <= 1, "{}", output.stderr);
    Ok(count)
}

fn a_second_ctrl_c() -> Result<()> {
    let script = r#"exec tracer -qn "$PROGRAM" > >(sleep 100)"#;
    let running = shell(script).env("PROGRAM", FLOOD).spawn()?;
    let call = format!("/proc/{}/syscall", running.pid());
    let is_writing = format!("{} ", libc::SYS_write);
    wait_until("the pipe is full", || {
        Ok(fs::read_to_string(&call)?.starts_with(&is_writing))
    })?;
    running.signal(Signal::INT)?;
    // Any sooner, and it would be taken for an echo of the first.
    thread::sleep(Duration::from_secs(1));
    assert_eq!(running.interrupt()?.status, 130);
    Ok(())
}

/// Opening a FIFO that nobody reads holds tracer after the fork and before the release.
fn killed_before_the_command() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "mkfifo out; exec tracer -qn 'BEGIN { }' -o out -- touch ran";
    for signal in [Signal::INT, Signal::KILL] {
        let running = shell(script).current_dir(&folder).spawn()?;
        let held = held_command(&running)?;
        running.signal(signal)?;
        wait_until("the command has gone", || Ok(is_dead(&held)))?;
        assert_eq!(running.wait()?.status, 128 + signal.as_raw());
        ensure!(!folder.path().join("ran").exists(), "the command ran");
        fs::remove_file(folder.path().join("out"))?;
    }
    Ok(())
}

fn held_command(running: &Running) -> Result<String> {
    let pid = running.pid().to_string();
    let mut child = String::new();
    wait_until("tracer has forked", || {
        let found = Job::new("pgrep").args(["-P", &pid, "-x", "tracer"]);
        child = found.run()?.stdout.trim().to_owned();
        let name = fs::read_to_string(format!("/proc/{pid}/comm"))?;
        Ok(name == "tracer\n" && !child.is_empty())
    })?;
    Ok(child)
}

fn is_dead(pid: &str) -> bool {
    let status = fs::read_to_string(Path::new("/proc").join(pid).join("status"));
    status.map_or(true, |status| status.contains("(zombie)"))
}

/// The target lives for about as long as tracer takes to start.
fn a_target_that_is_dying() -> Result<()> {
    for life in ["0.005", "0.01", "0.02", "0.04"] {
        let script =
            format!(r#"sleep {life} & tracer -p $! -qn '{PRINT_CALLS} END {{ trace("end"); }}'"#);
        let output = shell(script).run()?;
        let ended = output.status == 0 && output.lines() == ["end"];
        let refused = output.status == 1 && output.stderr.contains("there is no process");
        ensure!(ended || refused, "{output}");
    }
    Ok(())
}

fn few_descriptors() -> Result<()> {
    let run = |limit: &str| {
        let script = format!("ulimit {limit}; exec tracer -qn '{PRINT_CALLS}' -- emit 7");
        shell(script).run()
    };
    // A soft limit is ours to raise, and the command's to keep.
    assert_eq!(run("-Sn 16")?.success()?.lines(), ["7"]);
    for limit in 6..40 {
        let output = run(&format!("-n {limit}"))?;
        let worked = output.status == 0 && output.lines() == ["7"];
        let refused = output.status == 1 && output.stderr.contains("ulimit -n");
        ensure!(worked || refused, "{output}");
    }
    // So few would starve the probes of the kernel's features, which must then not begin.
    let starved = run("-n 10")?;
    ensure!(starved.stderr.contains("cannot start tracing"), "{starved}");
    Ok(())
}

/// The CPU that made the calls is offline when its counts are read, and when the second run starts.
fn an_offline_cpu() -> Result<()> {
    let script = r#"
        online=/sys/devices/system/cpu/cpu1/online
        trap 'echo 1 >$online' EXIT
        program='syscall::getpgid:entry /progenyof($target)/ { @ = count(); } profile-97 { n++; }'
        tracer -qn "$program" -- sh -c "taskset 2 calls 1 100; echo 0 >$online; calls 1 20"
        tracer -qn "$program" -- calls 1 30
    "#;
    assert_eq!(shell(script).succeed()?.lines(), ["120", "30"]);
    Ok(())
}

fn little_memory() -> Result<()> {
    let mut outcomes = [0, 0];
    // With no room for the program itself, the dynamic linker fails before any of it runs.
    let own = std::fs::metadata(tracer_path())?.len() >> 20;
    for mib in [8, 24, 40, 72, 104, 232, 2048].map(|more| own + more) {
        let script = format!(
            "ulimit -v {}; exec tracer -qn '{PRINT_CALLS}' -- emit 7",
            mib << 10
        );
        let output = shell(script).run()?;
        let worked = output.status == 0 && output.lines() == ["7"];
        let refused = output.status == 1 && output.stderr.contains("memory");
        ensure!(worked || refused, "{mib} MiB: {output}");
        outcomes[usize::from(worked)] += 1;
    }
    ensure!(!outcomes.contains(&0), "refused and worked: {outcomes:?}");
    Ok(())
}

fn two_tracers_at_once() -> Result<()> {
    let program =
        r#"syscall::getpgid:entry /selected/ { self->n++; @ = max(self->n); @all = count(); }"#;
    let both = tracer(["-qn", program, "--", "tracer", "-qn", program]);
    let output = both.args(["--", "calls", "2", "50000"]).succeed()?;
    assert_eq!(output.lines(), ["50000", "100000", "50000", "100000"]);
    Ok(())
}

/// The disk goes while a reader is busy with it. Each read that starts also ends.
fn a_disk_that_is_removed() -> Result<()> {
    let script = r#"
        modprobe scsi_debug dev_size_mb=16 ndelay=5000000
        modprobe sd_mod
        trap 'rmmod scsi_debug' EXIT
        until disk=$(ls /sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*/block 2>/dev/null) &&
            [ -b /dev/$disk ]; do sleep 0.1; done
        tracer --fail-on-loss -qn '
            io:::start /args[0]->b_selected/ { @started = count(); }
            io:::done /args[0]->b_selected/ { @ended = count(); }' --device $disk -- sh -c "
            dd if=/dev/$disk of=/dev/null bs=512 iflag=direct 2>/dev/null &
            until grep -q 'read_bytes: [1-9]....' /proc/\$!/io; do sleep 0.1; done
            echo 1 >/sys/block/$disk/device/delete
            wait"
    "#;
    let counts = shell(script).succeed()?.lines();
    ensure!(counts.len() == 2 && counts[0] == counts[1], "{counts:?}");
    Ok(())
}
