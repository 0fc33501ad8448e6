//! Debian's kernels: downloaded, unpacked (never installed) and kept in the user's cache.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt};

use anyhow::{Context, Result};
use clap::ValueEnum;

use super::archive;
use crate::process::{CommandExt, sbin};

/// Hardware that the guest lacks. Without it, unpacking takes a fraction of the time and space.
const UNUSED_MODULES: &str = "sound drivers/comedi drivers/gpu drivers/hid drivers/hwmon \
    drivers/iio drivers/infiniband drivers/input drivers/isdn drivers/media drivers/net/ethernet \
    drivers/net/wireless drivers/platform drivers/staging drivers/usb";

#[derive(Clone, Copy, ValueEnum)]
pub enum Kernel {
    #[value(name = "6.1")]
    V6_1,
    #[value(name = "6.12")]
    V6_12,
    #[value(name = "6.17")]
    V6_17,
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::V6_1 => "6.1",
            Self::V6_12 => "6.12",
            Self::V6_17 => "6.17",
        })
    }
}

/// A kernel in the cache.
pub struct Unpacked {
    folder: PathBuf,
    release: String,
}

impl Kernel {
    /// Finds this kernel in the cache, fetching it first if need be.
    pub fn unpacked(self) -> Result<Unpacked> {
        let cache = env::var_os("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".cache")))
            .context("no home folder to keep kernels in")?
            .join("tracer/kernels");
        fs::create_dir_all(&cache)?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;

        let folder = cache.join(self.to_string());
        if !folder.exists() {
            let work = tempfile::tempdir_in(&cache)?;
            let fetched = self.fetch(work.path());
            fs::rename(fetched.context("cannot fetch the kernel")?, &folder)?;
        }
        let release = fs::read_to_string(folder.join("release"))?;
        Ok(Unpacked { folder, release })
    }

    fn fetch(self, work: &Path) -> Result<PathBuf> {
        let release = match self {
            Self::V6_1 => archive::newest("linux-image-amd64", work)?,
            Self::V6_12 => archive::newest("linux-image-6.12-amd64", work)?,
            // Its first builds have the fault that the guest is there to show.
            Self::V6_17 => archive::oldest_backport("6.17", work)?,
        };
        let folder = work.join("unpacked");
        let package = fs::read_dir(work)?.next().context("no package")??.path();
        Command::new("dpkg-deb")
            .arg("--extract")
            .args([&package, &folder])
            .run()?;
        if !folder.join("lib").exists() {
            symlink("usr/lib", folder.join("lib"))?;
        }

        // All that is decompressed now need not be under emulation, at every boot.
        let modules = folder.join("lib/modules").join(&release).join("kernel");
        Command::new("rm")
            .current_dir(&modules)
            .arg("-rf")
            .args(UNUSED_MODULES.split_whitespace())
            .run()?;
        Command::new("find")
            .arg(&modules)
            .args(["-name", "*.xz", "-exec", "unxz", "{}", "+"])
            .run()?;
        sbin("depmod").arg("-b").arg(&folder).arg(&release).run()?;

        let image = fs::read(folder.join(format!("boot/vmlinuz-{release}")))?;
        let payload = payload(&image).context("the kernel image is not a bzImage")?;
        fs::write(work.join("payload"), payload)?;
        let decompressor = match self {
            Self::V6_1 => "xzcat",
            Self::V6_12 | Self::V6_17 => "zstdcat",
        };
        Command::new(decompressor)
            .stdin(File::open(work.join("payload"))?)
            .stdout(File::create(folder.join("vmlinux"))?)
            .read()?;
        fs::write(folder.join("release"), release)?;
        Ok(folder)
    }
}

/// The compressed ELF kernel inside a bzImage, located as the x86 boot protocol describes.
fn payload(image: &[u8]) -> Option<&[u8]> {
    const SETUP_SECTS: usize = 0x1f1;
    const PAYLOAD_OFFSET: usize = 0x248;
    const PAYLOAD_LENGTH: usize = 0x24c;
    let word = |at: usize| Some(u32::from_le_bytes(*image.get(at..)?.first_chunk()?) as usize);
    let start = (usize::from(*image.get(SETUP_SECTS)?) + 1) * 512 + word(PAYLOAD_OFFSET)?;
    // The build appends the decompressed size, which decompressors take for garbage.
    let length = word(PAYLOAD_LENGTH)?.checked_sub(4)?;
    image.get(start..start + length)
}

impl Unpacked {
    pub fn vmlinux(&self) -> PathBuf {
        self.folder.join("vmlinux")
    }

    /// What the guest sees as `/lib/modules`.
    pub fn modules(&self) -> PathBuf {
        self.folder.join("lib/modules")
    }

    /// The files that provide these modules, in an order in which they load.
    pub fn module_files(&self, names: &[&str]) -> Result<Vec<PathBuf>> {
        let plan = sbin("modprobe")
            .args(["--show-depends", "--all", "--set-version", &self.release])
            .arg("--dirname")
            .arg(&self.folder)
            .args(names)
            .read()?;
        let mut files = Vec::new();
        for file in plan.lines().filter_map(|line| line.strip_prefix("insmod ")) {
            let file = PathBuf::from(file.trim_end());
            if !files.contains(&file) {
                files.push(file);
            }
        }
        Ok(files)
    }
}
