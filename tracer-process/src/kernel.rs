//! The kernel's own files: its modules, their types, and the functions that can be traced.

use std::fs::{self, File};
use std::io;

use procfs_core::KernelModules;
use rustix::fs::{Mode, OFlags, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};

use crate::proc;

/// The names of the loaded modules, in order.
pub fn modules() -> Vec<String> {
    let modules = proc::parse::<KernelModules>("/proc/modules");
    let mut names: Vec<_> = modules
        .into_iter()
        .flat_map(|it| it.0.into_keys())
        .collect();
    names.sort_unstable();
    names
}

pub fn module_btf(module: &str) -> io::Result<Vec<u8>> {
    fs::read(format!("/sys/kernel/btf/{module}"))
}

/// The number of a source of perf events, such as `kprobe`. It fails if the kernel has none such.
pub fn event_source(name: &str) -> io::Result<u32> {
    let text = fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"))?;
    text.trim().parse().map_err(io::Error::other)
}

/// Reads a file of tracefs, whether or not that is mounted.
pub fn read_tracefs(name: &str) -> io::Result<String> {
    match fs::read_to_string(format!("/sys/kernel/tracing/{name}")) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        result => return result,
    }
    // This mount is attached nowhere, and goes with its descriptor.
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    let root = fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::MOUNT_ATTR_RDONLY,
    )?;
    let file = openat(root, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    io::read_to_string(File::from(file))
}
