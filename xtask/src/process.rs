//! Running other programs, with errors that name them.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Error, Result, ensure};

/// An environment variable and its value.
pub type Variable = (&'static str, OsString);

pub trait CommandExt {
    /// Runs to the end; an exit status other than 0 is an error.
    fn run(&mut self) -> Result<()>;
    /// The same, returning stdout.
    fn read(&mut self) -> Result<String>;
    /// Becomes the command, so that it gets our signals. Returns only on failure.
    fn replace_us(&mut self) -> Error;
}

impl CommandExt for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit());
        self.read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let name = self.get_program().display().to_string();
        let output = self
            .stderr(Stdio::inherit())
            .output()
            .with_context(|| format!("cannot run {name}"))?;
        ensure!(output.status.success(), "{name} failed: {}", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }

    fn replace_us(&mut self) -> Error {
        Error::new(self.exec()).context(format!("cannot run {}", self.get_program().display()))
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// `program` with `variables` set, through sudo unless we are root already.
pub fn as_root(program: impl AsRef<OsStr>, variables: &[Variable]) -> Command {
    let mut command = Command::new(if is_root() { "env" } else { "sudo" });
    if !is_root() {
        command.arg("env");
    }
    command.args(assignments(variables)).arg(program);
    command
}

/// `NAME=VALUE` words, as env(1) takes them.
pub fn assignments(variables: &[Variable]) -> impl Iterator<Item = OsString> {
    variables
        .iter()
        .map(|(name, value)| [OsStr::new(name), value].join(OsStr::new("=")))
}

/// A program in `/usr/sbin`, which Debian leaves out of a user's `PATH`.
pub fn sbin(name: &str) -> Command {
    Command::new(Path::new("/usr/sbin").join(name))
}
