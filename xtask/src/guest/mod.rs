//! A throw-away QEMU guest that runs one command on a Debian kernel.
//!
//! The guest has no system of its own: it sees a [`system`]'s `/usr` and `/etc`, and the checkout, over 9p.
//! The command, its output and its status pass through one more shared folder, the exchange.

pub mod archive;
mod cache;
pub mod engines;
mod initramfs;
mod kernel;
pub mod system;

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail};
use clap::Args;

pub use self::kernel::Kernel;
use crate::arch::Arch;
use crate::process::{CommandExt, sbin};
use crate::{packages, workspace};

const KERNEL_ARGUMENTS: &str = "quiet panic=-1 oops=panic cryptomgr.notests mitigations=off";

/// For an architecture: the package of its emulator, and more arguments for that and for the kernel.
fn board(arch: Arch) -> [&'static str; 3] {
    match arch {
        Arch::Amd64 => [
            "qemu-system-x86",
            "-machine q35 -cpu max",
            "console=ttyS0 reboot=t no_timer_check tsc=reliable",
        ],
        // The standard way to sign pointers, and the wide vectors, are slow to emulate.
        Arch::Arm64 => [
            "qemu-system-arm",
            "-machine virt,gic-version=3 -cpu max,pmu=on,pauth-impdef=on,sve=off,sme=off",
            "console=ttyAMA0",
        ],
    }
}

#[derive(Args)]
#[command(next_help_heading = "The machine")]
pub struct Machine {
    #[arg(long, default_value_t = Arch::HOST)]
    pub arch: Arch,
    #[arg(long, default_value_t = 2)]
    cpus: u32,
    #[arg(long, value_name = "MIB", default_value_t = 2048)]
    memory: u32,
    /// Give up after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 7200)]
    timeout: u64,
    /// Let the guest write to the current folder
    #[arg(long)]
    writable: bool,
    /// More arguments for the kernel
    #[arg(long, value_name = "WORDS", default_value = "")]
    append: String,
    /// More arguments for QEMU, split on spaces
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    qemu: Vec<String>,
}

/// A folder of the host, and where the guest mounts it.
struct Share {
    host: PathBuf,
    guest: PathBuf,
    access: Access,
}

#[derive(Clone, Copy, PartialEq)]
enum Access {
    ReadOnly,
    Writable,
    Uncached,
}

impl Share {
    fn new(host: impl AsRef<Path>, guest: impl AsRef<Path>, access: Access) -> Self {
        Self {
            host: host.as_ref().to_owned(),
            guest: guest.as_ref().to_owned(),
            access,
        }
    }
}

/// Installs the emulator, and returns the root of the guest's programs.
pub fn prepare(arch: Arch) -> Result<PathBuf> {
    let mut names = packages::listed(&["guest"])?;
    names.insert(board(arch)[0].into());
    packages::install_named(names)?;
    system::root(arch)
}

impl Machine {
    /// QEMU gives an x86 guest the host's time stamp counter. A guest that measures its rate on a
    /// busy host can be out by twenty times, so it is told. BogoMIPS are twice the rate in MHz.
    fn clock_rate(&self) -> Option<String> {
        let is_counting = self.qemu.iter().any(|it| it.contains("-icount"));
        if (self.arch, Arch::HOST) != (Arch::Amd64, Arch::Amd64) || is_counting {
            return None;
        }
        let cpus = fs::read_to_string("/proc/cpuinfo").ok()?;
        let line = cpus
            .lines()
            .find_map(|line| line.strip_prefix("bogomips"))?;
        let bogomips: f64 = line.split_whitespace().last()?.parse().ok()?;
        Some(format!("tsc_early_khz={:.0}", bogomips * 500.0))
    }

    /// Boots, runs `command` as root and returns its exit status. The guest also sees the folders
    /// in `shared`. Each line of output is passed on after `prefix`.
    pub fn run(
        &self,
        kernel: Kernel,
        command: &[OsString],
        shared: &[&Path],
        prefix: &str,
    ) -> Result<u8> {
        let (system, kernel) = (prepare(self.arch)?, kernel.unpacked(self.arch)?);
        let work = tempfile::Builder::new().prefix("tracer-guest").tempdir()?;
        let work = work.path();
        let exchange = work.join("exchange");
        fs::create_dir(&exchange)?;
        fs::write(exchange.join("command"), script(self.arch, command)?)?;
        let mut stdout = Relay::new(&exchange.join("stdout"), prefix, io::stdout())?;
        let mut stderr = Relay::new(&exchange.join("stderr"), prefix, io::stderr())?;

        let mut shares = vec![
            Share::new(system.join("usr"), "/usr", Access::ReadOnly),
            Share::new(system.join("etc"), "/host/etc", Access::ReadOnly),
            Share::new(kernel.modules(), "/lib/modules", Access::ReadOnly),
            Share::new(&exchange, "/host/exchange", Access::Uncached),
        ];
        self.share_folders(&mut shares, shared)?;
        let mut qemu = self.qemu(work, &shares)?;
        qemu.arg("-kernel").arg(kernel.vmlinux());
        qemu.arg("-initrd");
        qemu.arg(initramfs::build(work, &system, &kernel, &shares)?);
        let mut qemu = qemu.spawn().context("cannot start QEMU")?;

        let deadline = Instant::now() + Duration::from_secs(self.timeout);
        let mut ending = "ended without finishing the command";
        while qemu.try_wait()?.is_none() {
            let relayed = stdout.pass_lines().and(stderr.pass_lines());
            if relayed.is_err() || Instant::now() > deadline {
                qemu.kill()?;
                qemu.wait()?;
                relayed?;
                ending = "ran out of time (see --timeout)";
            }
            thread::sleep(Duration::from_millis(50));
        }
        stdout.pass_rest()?;
        stderr.pass_rest()?;

        match fs::read_to_string(exchange.join("status")) {
            Ok(status) => Ok(status.trim().parse()?),
            Err(_) => {
                let console = fs::read(work.join("console")).unwrap_or_default();
                io::stderr().write_all(&console)?;
                bail!("the guest {ending}")
            }
        }
    }

    /// Adds the checkout, the current folder and `more`, each at its own path.
    fn share_folders(&self, shares: &mut Vec<Share>, more: &[&Path]) -> Result<()> {
        let (current, target) = (env::current_dir()?, workspace::target()?);
        let mut folders = [&[workspace::root(), &target, &current], more].concat();
        folders.sort();
        folders.dedup();
        for folder in folders {
            if folder.parent().is_none() {
                bail!("the guest cannot share /: run this from another folder");
            } else if self.writable && folder == current {
                shares.push(Share::new(folder, folder, Access::Writable));
            } else if !shares.iter().any(|share| folder.starts_with(&share.guest)) {
                shares.push(Share::new(folder, folder, Access::ReadOnly));
            }
        }
        Ok(())
    }

    /// QEMU with all its hardware. It runs in `work`, so that file names need no escaping.
    fn qemu(&self, work: &Path, shares: &[Share]) -> Result<Command> {
        File::create(work.join("nvme"))?.set_len(4 << 30)?;
        File::create(work.join("multipath"))?.set_len(64 << 20)?;
        let fault = "[inject-error]\nevent = \"read_aio\"\nerrno = \"5\"\nsector = \"65536\"\n";
        fs::write(work.join("faults"), fault)?;
        File::create(work.join("scratch"))?.set_len(2 << 30)?;
        sbin("mkfs.ext4")
            .args(["-q", "-E", "lazy_journal_init=1"])
            .arg(work.join("scratch"))
            .run()?;

        // With one thread for each CPU, QEMU 7.2 crashes when the kernel patches its own code.
        let [_, processor, console] = board(self.arch);
        let hardware = format!(
            "-accel tcg,thread=single {processor} -smp {} -m {}
             -nodefaults -nic none -display none -no-reboot -serial file:console
             -drive file=scratch,format=raw,cache=unsafe,if=virtio
             -drive file=nvme,format=raw,cache=unsafe,discard=unmap,if=none,id=nvme
             -device pcie-root-port,id=nvme-port,chassis=100
             -device nvme,serial=tracer,drive=nvme,bus=nvme-port
             -drive file=blkdebug:faults:multipath,format=raw,cache=unsafe,if=none,id=multipath
             -device pcie-root-port,id=multipath-port,chassis=101 -device nvme-subsys,id=subsystem
             -device nvme,serial=multipath,subsys=subsystem,bus=multipath-port,id=path
             -device nvme-ns,drive=multipath,bus=path,shared=on",
            self.cpus, self.memory
        );
        let mut qemu = Command::new(format!("qemu-system-{}", self.arch.machine()));
        qemu.current_dir(work).stdin(Stdio::null());
        qemu.args(hardware.split_whitespace());
        qemu.arg("-append");
        let clock = self.clock_rate().unwrap_or_default();
        qemu.arg(format!(
            "{console} {KERNEL_ARGUMENTS} {clock} {}",
            self.append
        ));
        for (tag, share) in shares.iter().enumerate() {
            let path = share.host.display().to_string().replace(',', ",,");
            let readonly = match share.access {
                Access::ReadOnly => "on",
                Access::Writable | Access::Uncached => "off",
            };
            qemu.arg("-virtfs").arg(format!(
                "local,mount_tag=share{tag},path={path},readonly={readonly},\
                 security_model=none,multidevs=remap"
            ));
        }
        qemu.args(self.qemu.iter().flat_map(|words| words.split_whitespace()));
        Ok(qemu)
    }
}

/// A shell script that runs `command` in the current folder, with our binaries on its `PATH`.
fn script(arch: Arch, command: &[OsString]) -> Result<Vec<u8>> {
    let target = arch.folder(&workspace::target()?);
    let binaries = env::join_paths([target.join("debug"), target.join("workloads")])?;
    let words: Vec<_> = command.iter().map(|word| quoted(word)).collect();
    Ok([
        b"PATH=".as_slice(),
        &quoted(&binaries),
        b":$PATH\ncd ",
        &quoted(env::current_dir()?.as_os_str()),
        b" && exec ",
        &words.join(&b' '),
    ]
    .concat())
}

fn quoted(word: &OsStr) -> Vec<u8> {
    let parts: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    [b"'", parts.join(br"'\''".as_slice()).as_slice(), b"'"].concat()
}

/// Follows a file that the guest writes. Lines are passed on whole, since guests share a terminal.
struct Relay<'a, W> {
    file: File,
    pending: Vec<u8>,
    prefix: &'a str,
    sink: W,
}

impl<'a, W: Write> Relay<'a, W> {
    fn new(path: &Path, prefix: &'a str, sink: W) -> io::Result<Self> {
        Ok(Self {
            file: File::create_new(path)?,
            pending: Vec::new(),
            prefix,
            sink,
        })
    }

    fn pass_lines(&mut self) -> io::Result<()> {
        self.file.read_to_end(&mut self.pending)?;
        let last = self.pending.iter().rposition(|&byte| byte == b'\n');
        self.pass(last.map_or(0, |at| at + 1))
    }

    fn pass_rest(&mut self) -> io::Result<()> {
        self.file.read_to_end(&mut self.pending)?;
        self.pass(self.pending.len())
    }

    fn pass(&mut self, length: usize) -> io::Result<()> {
        let lines = self.pending[..length].split_inclusive(|&byte| byte == b'\n');
        let parts: Vec<_> = lines
            .flat_map(|line| [self.prefix.as_bytes(), line])
            .collect();
        self.sink.write_all(&parts.concat())?;
        self.pending.drain(..length);
        self.sink.flush()
    }
}
