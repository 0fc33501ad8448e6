//! `tracer stat` and `tracer pcie`, against perf, known workloads and a real InfluxDB.

use std::fs;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tracer_tests::{Job, On, Output, Test, shell, tracer, wait_until};

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("events_agree_with_perf", events_agree_with_perf).needs("perf"),
        Test::new(
            "cpu_share_tells_sleep_from_work",
            cpu_share_tells_sleep_from_work,
        )
        .alone(),
        Test::new("runs_are_averaged", runs_are_averaged).on(On::Both),
        Test::new("without_privilege_user_mode_is_counted", without_privilege).needs("setpriv"),
        Test::new("intervals_add_up", intervals_add_up),
        Test::new(
            "a_running_process_is_followed",
            a_running_process_is_followed,
        ),
        Test::new("each_cpu_has_its_own_figure", each_cpu_has_its_own_figure),
        Test::new("json_is_framed_as_a_trace_is", json_is_framed_as_a_trace_is),
        Test::new(
            "influxdb_returns_what_it_was_given",
            influxdb_returns_what_it_was_given,
        )
        .needs("influxd")
        .needs("curl"),
        Test::new(
            "a_disk_write_shows_on_its_port",
            a_disk_write_shows_on_its_port,
        )
        .on(On::Guest),
    ]
}

fn stat(arguments: &str) -> Job {
    tracer(["stat", "--format", "json"]).args(arguments.split(' '))
}

/// The lines for the counter or metric of this name.
fn named(output: &Output, name: &str) -> Result<Vec<Value>> {
    let mut lines = output.json()?;
    lines.retain(|line| line["event"] == name || line["name"] == name);
    Ok(lines)
}

/// Their sum.
fn total(output: &Output, name: &str) -> Result<f64> {
    let values = named(output, name)?
        .into_iter()
        .map(|line| line["value"].as_f64());
    values
        .reduce(|a, b| Some(a? + b?))
        .flatten()
        .with_context(|| format!("no figure for {name}\n{output}"))
}

/// perf attaches to the very run that tracer counts, since switches differ from run to run.
fn events_agree_with_perf() -> Result<()> {
    let events = "task-clock,page-faults,context-switches,instructions";
    let script = format!(
        "cd $1; mkfifo gate
        sh -c 'read _ < gate; exec steady 200' & work=$!
        tracer stat --format json -e {events} -p $work --interval 50ms -o ours & ours=$!
        until [ -s ours ]; do sleep 0.05; done
        perf stat -x, -e {events} -p $work -o perfs -- sh -c \"echo > gate; tail -s 0.05 --pid $ours -f /dev/null\" & perf=$!
        wait $work $ours $perf; cat ours; cat perfs >&2"
    );
    let folder = tempfile::tempdir()?;
    let output = shell(script).arg("bash").arg(folder.path()).succeed()?;
    for event in events.split(',') {
        let line = output
            .stderr
            .lines()
            .find(|line| line.contains(&format!(",{event},")));
        let fields: Vec<_> = line
            .with_context(|| format!("{output}"))?
            .split(',')
            .collect();
        if fields[0] == "<not supported>" {
            assert!(
                named(&output, event)?
                    .iter()
                    .all(|line| line["supported"] == false && line["value"].is_null())
            );
            continue;
        }
        let theirs = fields[0].parse::<f64>()? * if fields[1] == "msec" { 1e6 } else { 1.0 };
        let ours = total(&output, event)?;
        assert!(
            (ours / theirs - 1.0).abs() < 0.02,
            "{event}: {ours} and perf's {theirs}"
        );
    }
    Ok(())
}

fn cpu_share_tells_sleep_from_work() -> Result<()> {
    let sleeping = stat("-- sleep 0.5").succeed()?;
    let working = stat("-- steady 150").succeed()?;
    let (low, high) = (
        total(&sleeping, "cpu_share")?,
        total(&working, "cpu_share")?,
    );
    assert!(
        low < 2.0 && high > 5.0 * low && high <= 100.0,
        "{low}% and {high}%"
    );
    let accounted = total(&working, "user_time")? + total(&working, "system_time")?;
    assert!((0.29e9..0.4e9).contains(&accounted), "{working}");
    assert!(
        total(&sleeping, "wall_time")? >= 0.5e9 && total(&working, "peak_memory")? >= 1048576.0
    );
    Ok(())
}

fn assert_faults(output: &Output, rounds: f64) -> Result<()> {
    let for_starting = total(output, "page-faults")? - 256.0 * rounds;
    assert!((0.0..200.0).contains(&for_starting), "{output}");
    Ok(())
}

fn runs_are_averaged() -> Result<()> {
    let output = stat("-r 3 -e page-faults -- steady 10").succeed()?;
    let line = &named(&output, "page-faults")?[0];
    assert!(
        line["runs"] == 3 && line["stddev"].as_f64().is_some_and(|stddev| stddev < 20.0),
        "{line}"
    );
    assert_faults(&output, 10.0)
}

/// What a user may count is up to the machine's `perf_event_paranoid`.
fn without_privilege() -> Result<()> {
    let paranoia = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?;
    let paranoia: i32 = paranoia.trim().parse()?;
    let folder = tempfile::tempdir()?;
    let script = r#"
        chmod 755 .; cp "$(which tracer)" "$(which steady)" .
        printf 'EVENTSET\nF page-faults\nMETRICS\ntwice 2*F\n' >G.txt
        setpriv --reuid nobody --regid nogroup --clear-groups \
            ./tracer stat --format $0 -e $1 -g G.txt -- ./steady 10"#;
    let run = |format, event| {
        shell(script)
            .args([format, event])
            .current_dir(&folder)
            .run()
    };
    let output = run("json", "page-faults")?;
    if paranoia > 2 && output.status == 1 {
        assert!(output.stderr.contains("no permission to count"), "{output}");
        return Ok(());
    }
    let mark = if paranoia >= 2 { ":u" } else { "" };
    let (event, metric) = (format!("page-faults{mark}"), format!("twice{mark}"));
    let faults = total(&output, &event)?;
    assert!((2560.0..2760.0).contains(&faults), "{output}");
    assert_eq!(total(&output, &metric)?, 2.0 * faults);
    assert_eq!(output.objects("notice")?.len(), usize::from(paranoia >= 2));
    for format in ["text", "csv", "influx"] {
        let output = run(format, "page-faults")?.success()?;
        assert!(
            output.stdout.contains(&event) && output.stdout.contains(&metric),
            "{output}"
        );
    }
    // A mode that was asked for is never swapped for another.
    assert_eq!(
        run("text", "page-faults:k")?.status,
        i32::from(paranoia >= 2)
    );
    Ok(())
}

fn intervals_add_up() -> Result<()> {
    let output = stat("--interval 20ms -e {page-faults,task-clock} -- steady 100").succeed()?;
    assert!(named(&output, "page-faults")?.len() > 2, "{output}");
    assert_faults(&output, 100.0)
}

fn a_running_process_is_followed() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = "cd $1; mkfifo gate; sh -c 'read _ < gate; steady 20' &
        tracer stat --format json -p $! --interval 20ms -o out &
        until [ -s out ]; do sleep 0.02; done; echo > gate; wait; cat out";
    assert_faults(
        &shell(script).arg("bash").arg(folder.path()).succeed()?,
        20.0,
    )
}

fn each_cpu_has_its_own_figure() -> Result<()> {
    let output = stat("-C 0 --per thread -e page-faults -- taskset -c 0 steady 20").succeed()?;
    let lines = named(&output, "page-faults")?;
    assert_eq!(
        (lines.len(), &lines[0]["scope"], &lines[0]["id"]),
        (1, &json!("hwthread"), &json!(0))
    );
    assert!(total(&output, "page-faults")? >= 20.0 * 256.0, "{output}");
    Ok(())
}

fn json_is_framed_as_a_trace_is() -> Result<()> {
    let ours = stat("-- echo noise").succeed()?.lossless()?;
    let trace = tracer(["--format", "json", "-n", "BEGIN { exit(0); }"]).succeed()?;
    let (header, theirs) = (&ours.json()?[0], &trace.json()?[0]);
    for key in ["type", "format_version", "host"] {
        assert_eq!(header[key], theirs[key]);
    }
    assert_eq!(ours.summary()?["lost"], trace.summary()?["lost"]);
    Ok(())
}

fn influxdb_returns_what_it_was_given() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = |name: &str| folder.path().join(name).display().to_string();
    let listeners = [
        TcpListener::bind("127.0.0.1:0")?,
        TcpListener::bind("127.0.0.1:0")?,
    ];
    let (http, backup) = (listeners[0].local_addr()?, listeners[1].local_addr()?);
    drop(listeners);
    // Debian's build spells the switch for usage reports the other way round.
    let settings = format!(
        "reporting-disabled = true\nreporting-enabled = false\nbind-address = '{backup}'
        [meta]\ndir = '{0}/meta'\n[data]\ndir = '{0}/data'\nwal-dir = '{0}/wal'
        [monitor]\nstore-enabled = false\n[http]\nbind-address = '{http}'",
        folder.path().display()
    );
    fs::write(path("influxdb.conf"), settings)?;
    let _server = Job::new("influxd")
        .args(["-config", &path("influxdb.conf")])
        .spawn()?;
    let curl = |endpoint: &str| {
        Job::new("curl").args([
            "-sS",
            "--fail-with-body",
            &format!("http://{http}/{endpoint}"),
        ])
    };
    let query = |text: &str| curl("query?db=d").args(["--data-urlencode", &format!("q={text}")]);
    wait_until("InfluxDB answers", || {
        Ok(query("CREATE DATABASE d").run()?.status == 0)
    })?;

    let metrics = [
        ("Faults, minor and major", "a=b, c", "F/F*41.5", 41.5),
        ("Größe \"x\"=1", "Gbyte/s", "2.5E-07", 2.5e-7),
    ];
    let lines = metrics.map(|(name, unit, formula, _)| format!("{name} [{unit}] {formula}\n"));
    fs::write(
        path("G.txt"),
        format!("EVENTSET\nF cpu-clock\nMETRICS\n{}", lines.concat()),
    )?;
    let options = "stat --format influx -C 0 --per socket --duration 50ms --tag".split(' ');
    tracer(options)
        .args(["cluster=a b,c", "-g", &path("G.txt"), "-o", &path("lines")])
        .succeed()?;
    curl("write?db=d")
        .args(["--data-binary", &format!("@{}", path("lines"))])
        .succeed()?;

    let answer = query("SELECT value FROM /./ GROUP BY *")
        .succeed()?
        .json()?
        .remove(0);
    let series = answer["results"][0]["series"]
        .as_array()
        .with_context(|| answer.to_string())?;
    let host = fs::read_to_string("/proc/sys/kernel/hostname")?;
    assert_eq!(series.len(), metrics.len());
    for (series, (name, unit, _, value)) in series.iter().zip(metrics) {
        let tags = json!({"cluster": "a b,c", "cpus": "0", "hostname": host.trim().split('.').next(), "type": "socket", "type-id": "0", "unit": unit});
        assert_eq!(
            (&series["name"], &series["tags"], &series["values"][0][1]),
            (&json!(name), &tags, &json!(value))
        );
    }
    Ok(())
}

fn a_disk_write_shows_on_its_port() -> Result<()> {
    const MIB: u64 = 1 << 20;
    let command = "pcie --format json -- dd if=/dev/zero of=/dev/nvme0n1 bs=4M count=256 oflag=direct status=none";
    let output = tracer(command.split(' '))
        .timeout(Duration::from_secs(90))
        .succeed()?;
    let path = fs::canonicalize("/sys/block/nvme0n1/device/device")?;
    let own = path
        .parent()
        .and_then(|port| port.file_name()?.to_str())
        .context("no port")?;
    let ports = output.objects("port")?;
    assert!(
        ports.len() > 1
            && ports
                .iter()
                .any(|port| port["port"] == own && port["inbound_read_share"].is_f64()),
        "{output}"
    );
    for port in ports {
        let mib = ["inbound_read_bytes", "inbound_write_bytes"]
            .map(|flow| port[flow].as_u64().unwrap_or(0) / MIB);
        let expected = if port["port"] == own { 1024 } else { 0 };
        assert!(
            mib[0].abs_diff(expected) < 8 && mib[1] < 8 && port["source"] == "software",
            "{port}"
        );
    }
    Ok(())
}
