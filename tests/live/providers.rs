//! The one-liners of `docs/providers.md`, as they are written there. They watch the whole
//! machine, so they run in the guest.

use anyhow::{Context, Result, ensure};
use tracer_tests::{On, Test, shell};

const MANUAL: &str = include_str!("../../docs/providers.md");

/// For each section: what to add to its first one-liner, and words of one line that it must print.
#[rustfmt::skip]
const RUNS: &[(&str, &str, &str)] = &[
    ("dtrace", "", "hello"),
    ("syscall", "-- calls 2 50", "calls getpgid 100"),
    ("profile", "-- calls 1 300000", "calls"),
    ("cpc", "-- pages new 100", "pages"),
    ("proc", "-- env calls 1 5", "calls 1 5"),
    ("sched", "-- sleep 0.1", "sleep"),
    ("io", "-- dd if=/dev/zero of=/mnt/manual bs=64k count=20 oflag=direct", "dd /mnt/manual 1310720"),
    ("fsinfo", "-- dd if=/dev/zero of=/dev/null bs=1000 count=77 status=none", "dd syscall /dev/zero 77000"),
    ("sysinfo", "-- dd if=/dev/zero of=/dev/null bs=1000 count=77 status=none", "dd 77000"),
    ("vminfo", "-- pages new 100", "pages"),
    ("tcp", "-- loopback 6 1000 234", "::1 1234"),
    ("ip", "-- loopback 6 1000 234", "::1 TCP"),
    ("udp", "-- bash -c 'printf hello >/dev/udp/127.0.0.1/9'", "bash 127.0.0.1 9 5"),
    ("sdt", "-- sleep 0.1", "sleep"),
    ("fbt", "-- dd if=/dev/zero of=/dev/null bs=1000 count=77 status=none", "dd"),
    // A terminal's reader sleeps with a mutex held, so a second one is sure to wait for it.
    ("lockstat", r#"-- sh -c 'exec 3</dev/ptmx; dd <&3 & a=$!; dd <&3 & b=$!
        until grep -q n_tty_read /proc/$a/wchan /proc/$b/wchan; do sleep 0.1; done; kill $a $b; wait'"#, "dd"),
    ("pid", "", "Distribution"),
    ("plockstat", "-- lockers", "lockers`contend"),
    ("mpi", r#"-- sh -c 'echo "main() { int n; MPI_Init(0, 0); MPI_Sendrecv_replace(&n, 1, MPI_INT, 0, 0, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE); }" |
        mpicc.mpich -w -include mpi.h -xc - -o /tmp/alone && UCX_TLS=self /tmp/alone'"#, "4 |@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@@ 1"),
    ("USDT", "", "_find_and_load"),
];

pub fn tests() -> Vec<Test> {
    let sections = MANUAL.split("\n## ").skip(1);
    let test = |section: &'static str| {
        let name = section.lines().next().unwrap_or_default();
        Test::new(name.to_lowercase(), move || check(name, section)).on(On::Guest)
    };
    sections.map(test).collect()
}

fn check(name: &str, section: &str) -> Result<()> {
    let (_, rest, words) = (RUNS.iter().find(|run| run.0 == name)).context("no run is given")?;
    let mut lines = section.lines();
    let line = lines.find(|line| line.starts_with("    tracer "));
    let line = line.context("the section has no one-liner")?;
    let command = line.split_once("  # ").map_or(line, |(command, _)| command);
    let printed = shell(format!("{command} {rest}")).succeed()?.lines();
    let wanted = format!(" {words} ");
    let has_them = |line: &String| format!(" {line} ").replace('+', " ").contains(&wanted);
    ensure!(printed.iter().any(has_them), "no `{words}` in {printed:#?}");
    Ok(())
}
