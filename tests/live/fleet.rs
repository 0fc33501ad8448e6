//! Many tracers as one: scraped by Prometheus, or merged from files.

use std::fs;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tracer_tests::{Job, Output, Running, Test, shell, tracer, wait_until};

const SCRIPT: &str = r#"syscall::getpgid:entry /selected/ {
    @calls[comm: execname] = count(); @sum[arg0 % 3] = sum(arg0); @mean = avg(arg0);
    @spread = stddev(arg0); @most = max(arg0); @powers = quantize(arg0); @fine = hdr(arg0 * 1000); }"#;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("prometheus_sums_three_tracers", prometheus).needs("curl"),
        Test::new("series_are_bounded", series_are_bounded).needs("curl"),
        Test::new("stat_is_served", stat_is_served).needs("curl"),
        Test::new("four_ranks_equal_one_trace", four_ranks).needs("mpirun"),
        Test::new("stacks_merge", stacks_merge),
        Test::new("rows_keep_their_units", rows_keep_their_units),
        Test::new("bad_files_are_named", bad_files_are_named),
    ]
}

/// Starts a tracer on a port of the kernel's choice, and gives its address.
fn serving(job: Job) -> Result<(Running, String)> {
    let running = job.timeout(Duration::from_secs(120)).spawn()?;
    running.wait_for_stderr("/metrics")?;
    let stderr = running.output()?.stderr;
    let address = stderr
        .split("http://")
        .nth(1)
        .and_then(|rest| rest.split('/').next());
    Ok((running, address.context("no address")?.to_owned()))
}

/// The page, once it has this line.
fn page_with(address: &str, line: &str) -> Result<String> {
    let mut page = String::new();
    wait_until(line, || {
        let url = format!("http://{address}/metrics");
        page = Job::new("curl").args(["-sf", &url]).succeed()?.stdout;
        Ok(page.contains(line))
    })
    .with_context(|| format!("{page:.2000}"))?;
    Ok(page)
}

/// Debian's package is unpacked, since installing it would start a server.
fn prometheus_programs(folder: &Path) -> Result<PathBuf> {
    let unpack = "apt-get -qq download prometheus 2>/dev/null; dpkg -x prometheus_*.deb .";
    shell(unpack)
        .current_dir(folder)
        .timeout(Duration::from_secs(120))
        .succeed()?;
    Ok(folder.join("usr/bin"))
}

fn prometheus() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let programs = prometheus_programs(folder.path())?;
    let work =
        r#"name=$'"\\,{}\n\e\xff'; cp "$(which calls)" "$0$name"; "$0$name" 1 $1; exec sleep 600"#;
    let mut tracers = Vec::new();
    for calls in ["1000", "2000", "3000"] {
        let own = folder.path().join(calls).join("");
        fs::create_dir(&own)?;
        let job = tracer(["--listen", "0", "-qn", SCRIPT, "--", "bash", "-c", work]);
        let (running, address) = serving(job.arg(own).arg(calls))?;
        let mut stalled = TcpStream::connect(&address)?;
        stalled.write_all(b"GET /met")?;
        let page = page_with(&address, &format!("tracer_fine_count {calls}\n"))?;
        fs::write(folder.path().join("page"), page)?;
        let check = shell(r#""$PROMTOOL" check metrics <page"#).current_dir(&folder);
        check.env("PROMTOOL", programs.join("promtool")).succeed()?;
        tracers.push((running, address, stalled));
    }

    let targets: Vec<_> = tracers.iter().map(|each| &each.1).collect();
    let settings = json!({
        "global": {"scrape_interval": "200ms"},
        "scrape_configs": [{"job_name": "tracer", "static_configs": [{"targets": targets}]}],
    });
    fs::write(folder.path().join("prometheus.yml"), settings.to_string())?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let _server = Job::new(programs.join("prometheus"))
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"])
        .arg(format!("--web.listen-address={address}"))
        .current_dir(&folder)
        .spawn()?;
    for (query, answer) in [
        ("sum(tracer_calls_total)", "6000"),
        ("sum(tracer_sum_total)", "6997000"),
        (r#"sum(tracer_powers_bucket{le="1023"})"#, "3048"),
        ("sum(tracer_lost_total)", "0"),
    ] {
        wait_until(&format!("{query} is {answer}"), || {
            let ask = Job::new("curl").args(["-s", "--data-urlencode", &format!("query={query}")]);
            let reply = ask.arg(format!("http://{address}/api/v1/query")).run()?;
            let reply: Value = serde_json::from_str(&reply.stdout).unwrap_or_default();
            Ok(reply["data"]["result"][0]["value"][1] == answer)
        })?;
    }
    Ok(())
}

fn series_are_bounded() -> Result<()> {
    let program = "syscall::getpgid:entry /selected/ { @keys[arg0] = count(); }";
    let job = tracer(["--listen", "0", "-qn", program, "--", "sh", "-c"]);
    let (running, address) = serving(job.arg("calls 1 12000; exec sleep 600"))?;
    let page = page_with(&address, "tracer_keys_total{overflow=\"true\"} 2000\n")?;
    assert_eq!(page.matches("\ntracer_keys_total{").count(), 10_001);
    assert_eq!(running.interrupt()?.lines().len(), 12_000);
    Ok(())
}

fn stat_is_served() -> Result<()> {
    let job = tracer("stat --listen 0 --interval 50ms -e page-faults -- sh -c".split(' '));
    let (_running, address) = serving(job.arg("pages new 10000; exec sleep 600"))?;
    wait_until("the faults are counted", || {
        let start = "\ntracer_stat_events_total{name=\"page-faults\"";
        let page = page_with(&address, start)?;
        let line = page
            .split(start)
            .nth(1)
            .and_then(|rest| rest.lines().next());
        let count: u64 = line
            .and_then(|line| line.rsplit(' ').next())
            .context("no count")?
            .parse()?;
        Ok((10_000..11_000).contains(&count))
    })
}

/// Each aggregation's name and rows, in an order that does not depend on who printed them.
fn contents(output: &Output) -> Result<Vec<String>> {
    let mut rows = Vec::new();
    for each in output.objects("aggregation")? {
        let own = each["rows"].as_array().context("no rows")?;
        rows.extend(own.iter().map(|row| format!("{} {row}", each["name"])));
    }
    rows.sort();
    Ok(rows)
}

fn four_ranks() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let launch = "mpirun --allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n 4";
    let each = [
        "tracer",
        "--format",
        "json",
        "--interval",
        "5ms",
        "-o",
        "%h.%r.json",
        "-qn",
        SCRIPT,
    ];
    let work = [
        "--",
        "sh",
        "-c",
        "exec calls 1 $((OMPI_COMM_WORLD_RANK * 7001 + 5000))",
    ];
    let whole = tracer(["--format", "json", "-qn", SCRIPT, "--"]).args(launch.split(' '));
    let whole = whole
        .args(each)
        .args(work)
        .current_dir(&folder)
        .succeed()?
        .lossless()?;
    assert_eq!(whole.rows("calls")?[0]["value"], 62_006);
    let merged = shell("tracer merge --format json *.[0-3].json").current_dir(&folder);
    assert_eq!(contents(&merged.succeed()?.lossless()?)?, contents(&whole)?);
    Ok(())
}

fn stacks_merge() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = r#"
        for calls in 100 23; do
            tracer --format json -o $calls.json -qn 'syscall::getpgid:entry /pid == $target/ {
                @[execname, ustack()] = count(); }' -- calls 1 $calls
        done
        tracer merge --format folded *.json"#;
    let lines = shell(script).current_dir(&folder).succeed()?.lines();
    ensure!(
        lines.len() == 1 && lines[0].starts_with("calls;_start;"),
        "{lines:?}"
    );
    ensure!(lines[0].ends_with("syscall 123"), "{lines:?}");
    Ok(())
}

fn rows_keep_their_units() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let script = r#"
        tracer --format json -o run.json -n 'BEGIN {
            printf("%d apples\n", 3); this->now = timestamp;
            row(wait: timestamp - this->now + 1500, also: 7); exit(0); }'
        grep -q '"type":"notice"' run.json
        tracer merge run.json | cut -d' ' -f2-"#;
    let lines = shell(script).current_dir(&folder).succeed()?.lines();
    assert_eq!(
        lines,
        ["VALUE TEXT", "3 3 apples", "WAIT ALSO", "1.500us 7"]
    );
    Ok(())
}

fn bad_files_are_named() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let make = r#"
        tracer --format json -o good.json -qn 'BEGIN { @ = sum(1); exit(0); }'
        tracer --format json -o other.json -qn 'BEGIN { @ = sum(2); exit(0); }'
        head -2 good.json >short.json
        head -c -10 good.json >torn.json
        sed 's/"format_version":1/"format_version":99/' good.json >newer.json
        cp good.json twice.json
        tracer merge --format json -o merged.json good.json
        tracer stat --format json -o stat.json -- true"#;
    shell(make).current_dir(&folder).succeed()?;
    for (file, cause) in [
        ("other.json", "another script"),
        ("short.json", "cut short"),
        ("torn.json", "cut short"),
        ("newer.json", "version"),
        ("twice.json", "already"),
        ("merged.json", "already"),
        ("stat.json", "only traces"),
    ] {
        let output = tracer(["merge", "good.json", file])
            .current_dir(&folder)
            .run()?;
        let named = output.stderr.contains(file) && output.stderr.contains(cause);
        ensure!(
            output.status == 1 && named && output.stdout.is_empty(),
            "{output}"
        );
    }
    Ok(())
}
