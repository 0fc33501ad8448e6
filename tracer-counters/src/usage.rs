//! Time, memory and block I/O, from the kernel's own accounting.

use procfs_core::VmStat;
use procfs_core::process::{Io, Stat, Status};
use tracer_report::model::counters::{Figure, FigureKind, Missing, Row, Scope};

use crate::machine::{Machine, Resources, Subject, parse_proc};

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

fn of_process(machine: &dyn Machine, pid: u32) -> Resources {
    let stat = parse_proc::<Stat>(machine, &format!("/proc/{pid}/stat"));
    let status = parse_proc::<Status>(machine, &format!("/proc/{pid}/status"));
    let io = parse_proc::<Io>(machine, &format!("/proc/{pid}/io"));
    // Its own, and that of the children that it has waited for.
    let time = |own: u64, children: i64| own.saturating_add_signed(children) * TICK_NS;
    Resources {
        user_ns: stat.as_ref().map(|stat| time(stat.utime, stat.cutime)),
        system_ns: stat.map(|stat| time(stat.stime, stat.cstime)),
        peak_bytes: status.and_then(|status| Some(status.vmhwm? * 1024)),
        read_bytes: io.map(|io| io.read_bytes),
        written_bytes: io.map(|io| io.write_bytes),
    }
}

fn of_cpus(machine: &dyn Machine, cpus: &[u32]) -> Resources {
    // procfs-core drops each line's CPU number, which matters once a CPU is offline.
    let stat = machine.read("/proc/stat").unwrap_or_default();
    let chosen = stat.lines().filter_map(|line| {
        let (cpu, times) = line.strip_prefix("cpu")?.split_once(' ')?;
        cpus.binary_search(&cpu.parse().ok()?).ok().map(|_| times)
    });
    let time = |columns: &[usize]| {
        let cells = chosen
            .clone()
            .flat_map(|times| columns.iter().map(|&at| times.split_whitespace().nth(at)));
        cells
            .map(|ticks| Some(ticks?.parse::<u64>().ok()? * TICK_NS))
            .sum()
    };
    let vmstat = parse_proc::<VmStat>(machine, "/proc/vmstat");
    let bytes = |key| Some(*vmstat.as_ref()?.0.get(key)? as u64 * 1024);
    Resources {
        // User and nice; system, interrupts and soft interrupts.
        user_ns: time(&[0, 1]),
        system_ns: time(&[2, 5, 6]),
        peak_bytes: None,
        read_bytes: bytes("pgpgin"),
        written_bytes: bytes("pgpgout"),
    }
}

/// `on_cpu_ns` is a process's task clock, which unlike its rusage includes living descendants.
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
        kind: FigureKind::Metric,
        name: name.to_owned(),
        scope,
        id: None,
        value: value.map(Figure::exact).ok_or(Missing::NotCounted),
        unit: unit.to_owned(),
        stddev: None,
    };
    figures.map(row).collect()
}
