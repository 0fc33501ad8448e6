//! A made-up machine: four CPUs, a few kernel functions, and no processes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tracer_ebpf::{Machine, System};

const FILES: [(&str, &str); 7] = [
    ("/sys/bus/event_source/devices/kprobe/type", "6\n"),
    (
        "/sys/devices/system/cpu/cpu0/topology/physical_package_id",
        "0\n",
    ),
    (
        "/sys/devices/system/cpu/cpu1/topology/physical_package_id",
        "1\n",
    ),
    ("/sys/devices/system/node/online", "0-1\n"),
    ("/sys/devices/system/node/node0/cpulist", "0,2\n"),
    ("/sys/devices/system/node/node1/cpulist", "1,3\n"),
    ("/proc/kallsyms", SYMBOLS),
];
const SYMBOLS: &str = "\
ffffffff81000000 T _stext
ffffffff81001000 T bpf_trace_run2
ffffffff81002000 T do_exit
ffffffff81003000 T vfs_fsync
ffffffff81004000 T vfs_open
ffffffff81005000 T vfs_read
ffffffff81006000 T vfs_statfs
ffffffff81007000 T vfs_write
ffffffff81008000 T _etext
ffffffff82000000 D jiffies
";
const FUNCTIONS: &str = "do_exit\nvfs_fsync\nvfs_open\nvfs_read\nvfs_statfs\nvfs_write\n";

pub fn machine() -> Machine {
    Machine {
        cpus: 4,
        root_pid_namespace: true,
        wall_clock_offset_ns: 1_700_000_000_000_000_000,
        system: Box::new(Fake),
    }
}

struct Fake;

impl System for Fake {
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        let file = FILES.iter().find(|(name, _)| *name == path);
        Ok(file.ok_or(ErrorKind::NotFound)?.1.into())
    }

    fn read_tracefs(&self, name: &str) -> io::Result<Vec<u8>> {
        assert_eq!(name, "available_filter_functions");
        Ok(FUNCTIONS.into())
    }

    fn open(&self, _: &Path) -> io::Result<(File, PathBuf)> {
        Err(ErrorKind::NotFound.into())
    }

    fn pending_command(&self, _: u32) -> Option<PathBuf> {
        None
    }

    fn warn(&self, message: &str) {
        panic!("unexpected warning: {message}");
    }
}
