//! Time, memory and block I/O, from the kernel's own accounts.

use crate::machine::{Machine, Resources};
use crate::measure::Subject;
use crate::report::{Figure, Kind, Missing, Row};
use crate::topology::{Scope, field};

/// Times in /proc are in hundredths of a second.
const TICK_NS: u64 = 10_000_000;

pub fn read(machine: &dyn Machine, subject: &Subject) -> Resources {
    match subject {
        Subject::Command(pid) => machine
            .final_resources(*pid)
            .unwrap_or_else(|| of_process(machine, *pid)),
        Subject::Process(pid) => of_process(machine, *pid),
        Subject::Cpus(cpus) => of_cpus(machine, cpus),
    }
}

fn ticks(numbers: &str, columns: &[usize]) -> Option<u64> {
    let time = |&column: &usize| {
        Some(
            numbers
                .split_whitespace()
                .nth(column)?
                .parse::<u64>()
                .ok()?
                * TICK_NS,
        )
    };
    columns.iter().map(time).sum()
}

fn of_process(machine: &dyn Machine, pid: u32) -> Resources {
    let [stat, status, io] = ["stat", "status", "io"].map(|name| {
        machine
            .read(&format!("/proc/{pid}/{name}"))
            .unwrap_or_default()
    });
    let after_name = stat.rsplit(')').next().unwrap_or_default();
    let number = |text, key| {
        field(text, key)?
            .trim_end_matches(" kB")
            .parse::<u64>()
            .ok()
    };
    Resources {
        // Its own, and that of the children that it has waited for.
        user_ns: ticks(after_name, &[11, 13]),
        system_ns: ticks(after_name, &[12, 14]),
        peak_bytes: number(&status, "VmHWM").map(|kib| kib * 1024),
        read_bytes: number(&io, "read_bytes"),
        written_bytes: number(&io, "write_bytes"),
    }
}

fn of_cpus(machine: &dyn Machine, cpus: &[u32]) -> Resources {
    let [stat, vmstat] =
        ["/proc/stat", "/proc/vmstat"].map(|path| machine.read(path).unwrap_or_default());
    let chosen = stat.lines().filter_map(|line| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        cpus.binary_search(&cpu.parse().ok()?).ok().map(|_| times)
    });
    let time = |columns| chosen.clone().map(|times| ticks(times, columns)).sum();
    let bytes = |key| {
        Some(
            vmstat
                .lines()
                .find_map(|line| line.strip_prefix(key))?
                .parse::<u64>()
                .ok()?
                * 1024,
        )
    };
    Resources {
        // User and nice; system, interrupts and soft interrupts.
        user_ns: time(&[0, 1]),
        system_ns: time(&[2, 5, 6]),
        peak_bytes: None,
        read_bytes: bytes("pgpgin "),
        written_bytes: bytes("pgpgout "),
    }
}

/// `on_cpu_ns` is a process's task clock, which unlike its account includes living descendants.
pub fn rows(
    scope: Scope,
    [before, now]: [Resources; 2],
    wall_ns: f64,
    on_cpu_ns: Option<f64>,
) -> Vec<Row> {
    let grown = |total: fn(Resources) -> Option<u64>| {
        Some(total(now)?.saturating_sub(total(before)?) as f64)
    };
    let (user, system) = (grown(|each| each.user_ns), grown(|each| each.system_ns));
    let busy = on_cpu_ns.or(user.zip(system).map(|(user, system)| user + system));
    let peak = (
        "peak_memory",
        now.peak_bytes.map(|bytes| bytes as f64),
        "bytes",
    );
    let times = [
        ("wall_time", Some(wall_ns), "ns"),
        ("user_time", user, "ns"),
        ("system_time", system, "ns"),
        ("cpu_share", busy.map(|busy| 100.0 * busy / wall_ns), "%"),
    ];
    let blocks = [
        ("blocks_in", grown(|each| each.read_bytes), "bytes"),
        ("blocks_out", grown(|each| each.written_bytes), "bytes"),
    ];
    let figures = times
        .into_iter()
        .chain((scope == Scope::Process).then_some(peak))
        .chain(blocks);
    let row = |(name, value, unit): (&str, Option<f64>, &str)| Row {
        kind: Kind::Metric,
        name: name.to_owned(),
        scope,
        id: None,
        value: value.map(Figure::exact).ok_or(Missing::NotCounted),
        unit: unit.to_owned(),
        stddev: None,
    };
    figures.map(row).collect()
}
