//! Whatever happens around `stat` or `pcie`, it ends in a right result or a clear error.

use std::path::Path;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use tracer_tests::{Job, On, Output, Running, Test, shell, tracer_path, wait_until};

/// Each command, and the type of its lines in JSON.
const COMMANDS: [Command; 2] = [
    Command("stat -e page-faults", "counter"),
    Command("pcie", "port"),
];

#[derive(Clone, Copy)]
struct Command(&'static str, &'static str);

type Case = fn(Command) -> Result<()>;

pub fn tests() -> Vec<Test> {
    let cases: [(&str, Case); 10] = [
        ("sigterm_prints_results", |it| {
            prints_results(it, Signal::TERM)
        }),
        ("sighup_prints_results", |it| {
            prints_results(it, Signal::HUP)
        }),
        ("nohup_is_respected", nohup_is_respected),
        ("a_full_disk_is_named", a_full_disk_is_named),
        ("a_closed_pipe_ends_quietly", a_closed_pipe_ends_quietly),
        ("a_second_ctrl_c", a_second_ctrl_c),
        ("killed_before_the_command", killed_before_the_command),
        ("a_target_that_is_dying", a_target_that_is_dying),
        ("few_descriptors", few_descriptors),
        ("little_memory", little_memory),
    ];
    let mut tests = vec![
        Test::new("stat::a_stalled_reader", a_stalled_reader),
        Test::new("stat::two_at_once", two_at_once),
        Test::new("stat::an_offline_cpu", an_offline_cpu).on(On::Guest),
        Test::new("pcie::a_disk_that_is_removed", a_disk_that_is_removed).on(On::Guest),
    ];
    for command in COMMANDS {
        let name = command.0.split(' ').next().unwrap_or_default();
        // Some virtual machines have no PCI.
        let has_ports =
            fs::read_dir("/sys/bus/pci/devices").is_ok_and(|mut it| it.next().is_some());
        let on = if name == "stat" || has_ports {
            On::Both
        } else {
            On::Guest
        };
        for (case, body) in cases {
            tests.push(Test::new(format!("{name}::{case}"), move || body(command)).on(on));
        }
    }
    tests
}

impl Command {
    /// In the script, `$COUNT` is the command with its output in JSON.
    fn script(self, script: &str) -> Job {
        shell(script).env("COUNT", format!("tracer {} --format json", self.0))
    }

    fn has_figures(self, output: &Output) -> bool {
        let figures = output.objects(self.1).is_ok_and(|it| !it.is_empty());
        output.status == 0 && figures && output.summary().is_ok()
    }
}

fn prints_results(command: Command, signal: Signal) -> Result<()> {
    let running = command.script("exec $COUNT").spawn()?;
    running.wait_until_tracing()?;
    running.signal(signal)?;
    let output = running.wait()?;
    ensure!(command.has_figures(&output), "{output}");
    Ok(())
}

fn nohup_is_respected(command: Command) -> Result<()> {
    let running = command
        .script("exec nohup $COUNT -- sh -c 'sleep 1; exit 4'")
        .spawn()?;
    running.wait_until_tracing()?;
    running.signal(Signal::HUP)?;
    assert_eq!(running.wait()?.status, 4);
    Ok(())
}

fn a_full_disk_is_named(command: Command) -> Result<()> {
    let output = command
        .script("exec $COUNT --interval 10ms -o /dev/full")
        .run()?;
    let named = output.stderr.contains("/dev/full: No space left");
    ensure!(output.status == 1 && named, "{output}");
    Ok(())
}

fn a_closed_pipe_ends_quietly(command: Command) -> Result<()> {
    let script =
        r#"$COUNT --interval 10ms -- sleep 100 | head -1 >/dev/null || echo "${PIPESTATUS[0]}""#;
    let output = command.script(script).succeed()?;
    let is_quiet = output
        .stderr
        .lines()
        .all(|it| it.contains("software cannot see"));
    ensure!(output.lines() == ["141"] && is_quiet, "{output}");
    Ok(())
}

fn wait_until_stalled(running: &Running) -> Result<()> {
    let place = format!("/proc/{}/wchan", running.pid());
    wait_until("the pipe is full", || {
        Ok(fs::read_to_string(&place)?.contains("pipe_write"))
    })
}

fn a_second_ctrl_c(command: Command) -> Result<()> {
    let running = command
        .script("exec $COUNT --interval 1ms > >(sleep 100)")
        .spawn()?;
    wait_until_stalled(&running)?;
    running.signal(Signal::INT)?;
    // Any sooner, and it would be taken for an echo of the first.
    thread::sleep(Duration::from_secs(1));
    assert_eq!(running.interrupt()?.status, 130);
    Ok(())
}

/// Opening a FIFO that nobody reads holds tracer before it releases the command.
fn killed_before_the_command(command: Command) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "mkfifo out; exec $COUNT -o out -- touch ran";
    let running = command.script(script).current_dir(&folder).spawn()?;
    let place = format!("/proc/{}/wchan", running.pid());
    wait_until("it opens the FIFO", || {
        Ok(fs::read_to_string(&place)? == "wait_for_partner")
    })?;
    let children = Job::new("pgrep")
        .args(["-P", &running.pid().to_string()])
        .run()?;
    running.signal(Signal::KILL)?;
    for child in children.lines() {
        let status = Path::new("/proc").join(child).join("status");
        let is_dead = || fs::read_to_string(&status).map_or(true, |it| it.contains("(zombie)"));
        wait_until("the command has gone", || Ok(is_dead()))?;
    }
    ensure!(!folder.path().join("ran").exists(), "the command ran");
    Ok(())
}

fn a_target_that_is_dying(command: Command) -> Result<()> {
    for life in ["0.001", "0.002", "0.004", "0.008", "0.02"] {
        let output = command
            .script(&format!("sleep {life} & $COUNT -p $!"))
            .run()?;
        let refused = output.status == 1 && output.stderr.contains("there is no process");
        ensure!(command.has_figures(&output) || refused, "{output}");
    }
    Ok(())
}

/// Under each limit it must give the figures that it gives under none, or name the limit.
fn under_limits(command: Command, limits: impl Iterator<Item = String>, cause: &str) -> Result<()> {
    let run = |limit: &str| {
        command
            .script(&format!("ulimit {limit}; exec $COUNT -- true"))
            .run()
    };
    let shape = |output: &Output| -> Result<Vec<String>> {
        let members = |line: serde_json::Value| {
            let members = line.as_object().into_iter().flatten();
            String::from_iter(members.filter(|it| !it.1.is_null()).map(|it| it.0.as_str()))
        };
        Ok(output
            .objects(command.1)?
            .into_iter()
            .map(members)
            .collect())
    };
    let (whole, mut outcomes) = (shape(&run("-c 0")?.success()?)?, [0, 0]);
    for limit in limits {
        let output = run(&limit)?;
        let worked = command.has_figures(&output) && shape(&output)? == whole;
        // The runtimes of C and Rust abort by themselves if they run out as a thread starts.
        let aborted = ["register TLS destructor", "allocate an alternative stack"];
        let aborted = aborted.iter().any(|it| output.stderr.contains(it));
        let refused = (output.status == 1 || aborted) && output.stderr.contains(cause);
        ensure!(worked || refused, "ulimit {limit}: {output}");
        outcomes[usize::from(worked)] += 1;
    }
    ensure!(!outcomes.contains(&0), "refused and worked: {outcomes:?}");
    Ok(())
}

fn few_descriptors(command: Command) -> Result<()> {
    under_limits(command, (4..32).map(|it| format!("-n {it}")), "ulimit -n")
}

fn little_memory(command: Command) -> Result<()> {
    let own = fs::metadata(tracer_path())?.len() >> 10;
    let limits = (own / 2..own + 8192)
        .step_by(512)
        .map(|it| format!("-v {it}"));
    // With no room for the program itself, the dynamic linker fails before any of it runs.
    let runs = |limit: &String| {
        let output = shell(format!("ulimit {limit}; exec tracer --version")).run();
        output.is_ok_and(|it| it.status <= 1)
    };
    let limits = Vec::from_iter(limits.filter(runs));
    under_limits(command, limits.into_iter(), "memory")
}

/// `steady` makes 256 faults in each round, and a few as it starts.
fn assert_faults(output: &Output, rounds: u64) -> Result<()> {
    let figures = output.objects("counter")?.into_iter();
    let faults: f64 = figures.filter_map(|it| it["value"].as_f64()).sum();
    ensure!(
        (0.0..400.0).contains(&(faults - 256.0 * rounds as f64)),
        "{faults} faults"
    );
    Ok(())
}

/// Nothing is read until the command has done all its work.
fn a_stalled_reader() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "mkfifo go done
        exec $COUNT --interval 1ms -- sh -c 'read _ <go; steady 50; : >done' > >(cat done - >results)";
    let running = COMMANDS[0].script(script).current_dir(&folder).spawn()?;
    wait_until_stalled(&running)?;
    fs::write(folder.path().join("go"), "\n")?;
    wait_until("all is written", || {
        let results = fs::read_to_string(folder.path().join("results"))?;
        Ok(results.contains(r#""type":"summary""#) && results.ends_with('\n'))
    })?;
    running.wait()?.success()?;
    assert_faults(&shell("cat results").current_dir(&folder).succeed()?, 50)
}

/// The inner one's figures go to the outer one's standard error.
fn two_at_once() -> Result<()> {
    let output = COMMANDS[0]
        .script("$COUNT -o /dev/null -- $COUNT -- steady 20")
        .succeed()?;
    assert_faults(&output, 20)
}

/// The CPU that did the work is offline when its counts are read, and when the second run starts.
fn an_offline_cpu() -> Result<()> {
    let online = "/sys/devices/system/cpu/cpu1/online";
    let first = format!("exec $COUNT -a -- sh -c 'taskset 2 steady 40; echo 0 >{online}'");
    let outputs =
        [&first, "exec $COUNT -a -- steady 40"].map(|it| COMMANDS[0].script(it).succeed());
    fs::write(online, "1")?;
    for output in outputs {
        let output = output?;
        let faults = output.objects("counter")?[0]["value"].as_f64();
        ensure!(
            faults.is_some_and(|it| (10_240.0..12_000.0).contains(&it)),
            "{output}"
        );
    }
    Ok(())
}

/// Its port's bytes are then not known, and are not said to be 0.
fn a_disk_that_is_removed() -> Result<()> {
    let script = r#"
        device=$(realpath /sys/block/nvme0n1/device/device)
        trap 'echo 1 >/sys/bus/pci/rescan; until [ -b /dev/nvme0n1 ]; do sleep 0.1; done' EXIT
        $COUNT $(basename ${device%/*}) -- sh -c "
            dd if=/dev/zero of=/dev/nvme0n1 bs=1M count=8 oflag=direct status=none
            echo 1 >$device/remove""#;
    let output = COMMANDS[1].script(script).succeed()?;
    let port = &output.objects("port")?[0];
    let is_explained = output.stderr.contains("has gone");
    ensure!(
        port["inbound_read_bytes"].is_null() && is_explained,
        "{output}"
    );
    Ok(())
}
