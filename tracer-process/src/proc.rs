//! What `/proc` says of a process.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps, Status};
use procfs_core::{FromBufRead, MountEntry};
use rustix::fs::{MemfdFlags, memfd_create};
use tracer_common::process::Pid;

/// A process's name and its paths can be any bytes, and the parsers take only UTF-8.
pub(crate) fn text(path: &str) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}

pub(crate) fn parse<T: FromBufRead>(path: &str) -> io::Result<T> {
    T::from_buf_read(text(path)?.as_bytes()).map_err(io::Error::other)
}

fn code_mappings(process: &str) -> io::Result<impl Iterator<Item = MemoryMap> + use<>> {
    // The parser takes these for shared memory, and panics on a file that is merely named so.
    let maps = text(&format!("/proc/{process}/maps"))?.replace("/SYSV", "/./SYSV");
    let maps = MemoryMaps::from_buf_read(maps.as_bytes()).map_err(io::Error::other)?;
    Ok((maps.into_iter()).filter(|map| map.perms.contains(MMPermissions::EXECUTE)))
}

/// The addresses and the path of each mapping of a file's code.
pub fn mapped_files(pid: Pid) -> io::Result<Vec<(Range<u64>, PathBuf)>> {
    let of_file = |map: MemoryMap| match map.pathname {
        MMapPath::Path(path) if path.is_absolute() => Some((map.address.0..map.address.1, path)),
        _ => None,
    };
    Ok(code_mappings(&pid.to_string())?
        .filter_map(of_file)
        .collect())
}

/// A link to the file that is mapped at exactly these addresses. Unlike the file's path, it still
/// works when the file has been deleted or replaced.
pub fn mapping_link(pid: Pid, Range { start, end }: &Range<u64>) -> PathBuf {
    format!("/proc/{pid}/map_files/{start:x}-{end:x}").into()
}

/// A variable's value in the environment that the process started with.
pub fn variable(pid: Pid, name: &str) -> Option<String> {
    let all = text(&format!("/proc/{pid}/environ")).ok()?;
    let mut entries = all.split('\0');
    entries.find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
}

/// The number that the process knows itself by, in its own PID namespace.
pub fn own_number(pid: Pid) -> Option<i32> {
    let status: Status = parse(&format!("/proc/{pid}/status")).ok()?;
    status.nspid?.pop()
}

/// The address of our vDSO, and a copy of it. Every 64-bit process has the same one.
pub fn own_vdso() -> Option<(u64, File)> {
    let mut code = code_mappings("self").ok()?;
    let (start, end) = code.find(|map| map.pathname == MMapPath::Vdso)?.address;
    let mut bytes = vec![0; (end - start) as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut bytes, start).ok()?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&bytes).ok()?;
    Some((start, copy))
}

pub fn is_single_threaded() -> bool {
    fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1)
}

/// Where a file system of this type is first mounted, as we see it.
pub fn mount_point(file_system: &str) -> io::Result<Option<PathBuf>> {
    let mounts: Vec<MountEntry> = parse("/proc/self/mounts")?;
    let mount = mounts.into_iter().find(|it| it.fs_vfstype == file_system);
    Ok(mount.map(|mount| mount.fs_file.into()))
}

#[derive(Clone, Copy)]
pub enum Namespace {
    User,
    Pid,
}

/// Whether we are in the namespace of this kind that the machine booted with.
pub fn is_in_first(namespace: Namespace) -> io::Result<bool> {
    // The kernel's `PROC_USER_INIT_INO` and `PROC_PID_INIT_INO`.
    let (path, first) = match namespace {
        Namespace::User => ("/proc/self/ns/user", 0xefff_fffd),
        Namespace::Pid => ("/proc/self/ns/pid", 0xefff_fffc),
    };
    Ok(fs::metadata(path)?.ino() == first)
}
