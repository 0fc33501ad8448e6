//! The perf events that have the same name on every CPU, for `tracer stat` and the `cpc` provider.

pub const HARDWARE: u32 = 0;
pub const SOFTWARE: u32 = 1;
pub const TRACEPOINT: u32 = 2;
pub const CACHE: u32 = 3;
pub const RAW: u32 = 4;

/// Each event's names, at the index that is its number.
const HARDWARE_NAMES: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE_NAMES: [&[&str]; 12] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &[],
    &[],
    &["cgroup-switches"],
];
const CACHES: [&str; 7] = [
    "L1-dcache",
    "L1-icache",
    "LLC",
    "dTLB",
    "iTLB",
    "branch",
    "node",
];
const OPERATIONS: [[&str; 2]; 3] = [
    ["loads", "load-misses"],
    ["stores", "store-misses"],
    ["prefetches", "prefetch-misses"],
];

/// Each name, with its `type` and `config`.
pub fn all() -> Vec<(String, u32, u64)> {
    let mut events = Vec::new();
    for (kind, table) in [(SOFTWARE, &SOFTWARE_NAMES[..]), (HARDWARE, &HARDWARE_NAMES)] {
        for (config, names) in (0..).zip(table) {
            events.extend(names.iter().map(|name| (name.to_string(), kind, config)));
        }
    }
    for (cache, prefix) in (0..).zip(CACHES) {
        for (operation, names) in (0..).zip(OPERATIONS) {
            for (result, name) in (0..).zip(names) {
                events.push((
                    format!("{prefix}-{name}"),
                    CACHE,
                    cache | operation << 8 | result << 16,
                ));
            }
        }
    }
    events
}

pub fn pmu_name(kind: u32) -> &'static str {
    match kind {
        HARDWARE => "hardware",
        SOFTWARE => "software",
        TRACEPOINT => "tracepoint",
        CACHE => "cache",
        _ => "cpu",
    }
}
