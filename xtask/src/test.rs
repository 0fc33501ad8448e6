//! `cargo xtask test` and `cargo xtask guest`: build what the cases need, then run them.

use std::ffi::OsString;
use std::path::{self, PathBuf};
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Result, ensure};
use clap::Args;

use crate::arch::Arch;
use crate::guest::{self, Kernel, Machine};
use crate::process::{self, CommandExt, Variable};
use crate::workspace::{self, Profile};
use crate::{packages, workloads};

/// Which live cases to run, on which binary.
#[derive(Args)]
struct Selection {
    /// Run only the tests whose name contains this. For live cases, commas separate alternatives
    filter: Option<String>,
    /// Leave out the live cases whose name contains this
    #[arg(long, value_name = "TEXT")]
    skip: Vec<String>,
    /// Name the live cases without running them
    #[arg(long)]
    list: bool,
    /// Test the release build
    #[arg(long)]
    release: bool,
    /// Test this binary, and build none
    #[arg(long, value_name = "PATH", conflicts_with = "release")]
    tracer: Option<PathBuf>,
}

#[derive(Args)]
pub struct HostOptions {
    #[command(flatten)]
    selection: Selection,
    /// Leave out the unit tests
    #[arg(long)]
    live: bool,
}

#[derive(Args)]
pub struct GuestOptions {
    #[command(flatten)]
    selection: Selection,
    /// Also run the cases that are meant for the host alone
    #[arg(long)]
    all: bool,
    /// Run only the cases listed in tests/quick.txt
    #[arg(long, conflicts_with = "all")]
    quick: bool,
    /// [default: all for the cases, 6.12 for a command]
    #[arg(long)]
    kernel: Option<Kernel>,
    #[command(flatten)]
    machine: Machine,
    /// Run this in place of the cases. The development build is on its PATH, and is made only for another architecture
    #[arg(last = true, conflicts_with = "filter")]
    command: Vec<OsString>,
}

/// The runner of the live cases, ready to start.
struct Live {
    runner: PathBuf,
    tracer: PathBuf,
    args: Vec<String>,
    variables: Vec<Variable>,
}

impl Selection {
    fn build(&self, arch: Arch) -> Result<Live> {
        let tracer = match &self.tracer {
            Some(path) => {
                let problem =
                    "the cases find the binary on their PATH, so it must be named `tracer`";
                ensure!(path.ends_with("tracer"), problem);
                path::absolute(path)?
            }
            None if self.release => workspace::build_tracer(Profile::Release, arch)?,
            None => workspace::build_tracer(Profile::Dev, arch)?,
        };
        let mut variables = vec![
            ("LIVE_TRACER", tracer.clone().into()),
            ("LIVE_WORKLOADS", workloads::build(arch)?.into()),
        ];
        variables.extend(env::var_os("CI").map(|value| ("CI", value)));
        let mut args = Vec::from_iter(self.filter.clone());
        args.extend(self.skip.iter().map(|text| format!("--skip={text}")));
        args.extend(self.list.then(|| "--list".to_owned()));
        Ok(Live {
            runner: workspace::build_dev("live", arch)?,
            tracer,
            args,
            variables,
        })
    }
}

pub fn prepare() -> Result<ExitCode> {
    packages::install(&["test"])?;
    guest::prepare(Arch::HOST)?;
    for kernel in Kernel::usual(Arch::HOST) {
        kernel.unpacked(Arch::HOST)?;
    }
    Ok(ExitCode::SUCCESS)
}

pub fn on_host(HostOptions { selection, live }: &HostOptions) -> Result<ExitCode> {
    packages::install(&["test"])?;
    // Some of the crates' own tests load programs into the kernel.
    let runner = Arch::HOST.cargo_variable("RUNNER");
    let through_sudo = (!process::is_root()).then_some((runner, "sudo --preserve-env"));
    let units = if *live || selection.list {
        Ok(())
    } else {
        workspace::cargo("test")
            .args(["--workspace", "--no-fail-fast", "--", "--quiet"])
            .args(&selection.filter)
            .envs(through_sudo)
            .run()
    };
    let live = selection.build(Arch::HOST)?;
    let cases = process::as_root(&live.runner, &live.variables)
        .args(&live.args)
        .status()?;
    ensure!(units.is_ok(), "unit tests failed");
    ensure!(cases.success(), "live cases failed");
    Ok(ExitCode::SUCCESS)
}

pub fn in_guest(options: &GuestOptions) -> Result<ExitCode> {
    let arch = options.machine.arch;
    packages::install(&["test"])?;
    guest::prepare(arch)?;
    if !options.command.is_empty() {
        if arch != Arch::HOST && options.selection.tracer.is_none() {
            workspace::build_tracer(Profile::Dev, arch)?;
            workloads::build(arch)?;
        }
        let kernel = options.kernel.unwrap_or(Kernel::V6_12);
        let status = options.machine.run(kernel, &options.command, &[], "")?;
        return Ok(status.into());
    }

    let live = options.selection.build(arch)?;
    if !options.quick {
        guest::engines::unpack(arch)?;
    }
    let kernels = match &options.kernel {
        Some(kernel) => std::slice::from_ref(kernel),
        None => Kernel::usual(arch),
    };
    // Each guest uses one host core, so they run side by side.
    let failed: Vec<_> = thread::scope(|scope| {
        let boot = |&kernel| {
            let live = &live;
            (kernel, scope.spawn(move || cases_on(kernel, live, options)))
        };
        let guests: Vec<_> = kernels.iter().map(boot).collect();
        let failure = |(kernel, guest): (Kernel, thread::ScopedJoinHandle<Result<()>>)| {
            let error = guest.join().expect("a guest's thread panicked").err()?;
            Some(format!("on {kernel}: {error:#}"))
        };
        guests.into_iter().filter_map(failure).collect()
    });
    ensure!(failed.is_empty(), "{}", failed.join("; "));
    Ok(ExitCode::SUCCESS)
}

fn cases_on(kernel: Kernel, live: &Live, options: &GuestOptions) -> Result<()> {
    let mut variables = live.variables.clone();
    variables.push(("LIVE_GUEST", kernel.version().into()));
    variables.extend(options.all.then(|| ("LIVE_ALL", "true".into())));
    let list = match options.machine.arch {
        Arch::Amd64 => kernel.to_string(),
        Arch::Arm64 => format!("arm64-{kernel}"),
    };
    variables.extend(options.quick.then(|| ("LIVE_QUICK", list.into())));
    for name in ["TRACER_PROGRAMS", "TRACER_SEED"] {
        variables.extend(env::var_os(name).map(|value| (name, value)));
    }
    let mut command = vec![OsString::from("env")];
    command.extend(process::assignments(&variables));
    // The emulated CPUs take turns on one core: running cases side by side would gain nothing.
    command.extend([live.runner.clone().into(), "--test-threads=1".into()]);
    command.extend(live.args.iter().map(OsString::from));

    let shared = Vec::from_iter(live.tracer.parent());
    let prefix = format!("[{kernel}] ");
    let status = options.machine.run(kernel, &command, &shared, &prefix)?;
    ensure!(status == 0, "live cases failed");
    Ok(())
}
