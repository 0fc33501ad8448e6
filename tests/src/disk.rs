//! A loop device of the test's own, in memory, with or without a file system.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{fmt, io};

use anyhow::{Context, Result};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde::Deserialize;
use tempfile::TempDir;

use crate::job::Job;

/// A little over the least that mkfs.xfs accepts. Only what is written takes memory.
const FILE_SYSTEM_BYTES: u64 = 512 << 20;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSystem {
    Ext4,
    Xfs,
    Btrfs,
}

impl fmt::Display for FileSystem {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
            Self::Btrfs => "btrfs",
        })
    }
}

/// The kernel frees the device when this is dropped, or when the runner dies.
pub struct Disk {
    name: String,
    mount_point: Option<TempDir>,
    _held_open: File,
}

impl Disk {
    /// A device of zeros, which may be partitioned.
    pub fn raw(bytes: u64) -> Result<Self> {
        // mkfs.btrfs takes two devices whose files have one name for the same device.
        static DISKS: AtomicU32 = AtomicU32::new(0);
        let name = format!("disk{}", DISKS.fetch_add(1, Ordering::Relaxed));
        let backing = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
        backing.set_len(bytes)?;
        let (name, device) = attach(&backing).context("cannot set up a loop device")?;
        Ok(Self {
            name,
            mount_point: None,
            _held_open: device,
        })
    }

    /// A new file system, mounted, that does no set-up work in the background.
    pub fn mounted(kind: FileSystem) -> Result<Self> {
        let mut disk = Self::raw(FILE_SYSTEM_BYTES)?;
        let (mkfs_options, mount_options): (&[&str], _) = match kind {
            FileSystem::Ext4 => (
                &["-b", "4096", "-E", "lazy_journal_init=1"],
                c"noinit_itable",
            ),
            FileSystem::Xfs | FileSystem::Btrfs => (&[], c""),
        };
        let mkfs = Job::new(format!("mkfs.{kind}")).arg("-q");
        mkfs.args(mkfs_options).arg(disk.device()).succeed()?;
        let folder = tempfile::Builder::new().prefix("mnt").tempdir()?;
        let (name, flags) = (kind.to_string(), MountFlags::NOATIME);
        mount(disk.device(), folder.path(), name, flags, mount_options)
            .with_context(|| format!("cannot mount {kind}"))?;
        disk.mount_point = Some(folder);
        Ok(disk)
    }

    /// Such as `loop3`, for `dev_statname` and `--device`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Such as `/dev/loop3`.
    pub fn device(&self) -> PathBuf {
        Path::new("/dev").join(&self.name)
    }

    /// Panics for a raw disk.
    pub fn mount_point(&self) -> &Path {
        let folder = self.mount_point.as_ref();
        folder.expect("a raw disk is not mounted").path()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        if let Some(folder) = &self.mount_point {
            let _ = unmount(folder.path(), UnmountFlags::DETACH);
        }
    }
}

/// `struct loop_config` of `<linux/loop.h>`, naming only the members that we set.
#[repr(C)]
struct LoopConfig {
    fd: i32,
    before_flags: [u32; 14],
    lo_flags: u32,
    after_flags: [u64; 30],
}
const _: () = assert!(size_of::<LoopConfig>() == 304);

fn attach(backing: &File) -> io::Result<(String, File)> {
    const LOOP_CONFIGURE: libc::Ioctl = 0x4c0a;
    const LOOP_CTL_GET_FREE: libc::Ioctl = 0x4c82;
    const LO_FLAGS_AUTOCLEAR: u32 = 4;
    const LO_FLAGS_PARTSCAN: u32 = 8;
    let config = LoopConfig {
        fd: backing.as_raw_fd(),
        before_flags: [0; _],
        lo_flags: LO_FLAGS_AUTOCLEAR | LO_FLAGS_PARTSCAN,
        after_flags: [0; _],
    };
    let control = File::open("/dev/loop-control")?;
    let mut attempts = 0;
    loop {
        // SAFETY: this request takes no argument.
        let number = unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE) };
        if number < 0 {
            return Err(io::Error::last_os_error());
        }
        let name = format!("loop{number}");
        let path = Path::new("/dev").join(&name);
        let device = File::options().read(true).write(true).open(path);
        let configured = device.and_then(|device| {
            // SAFETY: `config` has the layout that this request reads.
            match unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE, &raw const config) } {
                0 => Ok(device),
                _ => Err(io::Error::last_os_error()),
            }
        });
        // Somebody else can take the free device first.
        attempts += 1;
        if configured.is_ok() || attempts == 100 {
            return Ok((name, configured?));
        }
    }
}
