//! The options that every way of running a script shares.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use rustix::process::Pid;
use tracer_common::options::Options;
use tracer_ebpf::Settings;

use super::output_name;
use crate::render::Format;
use crate::session::output::Destination;
use crate::session::target::{Launch, TargetSpec};
use crate::session::{Request, Script};
use crate::sys::user::User;

/// Which process to measure, and for how long.
#[derive(Args, Debug)]
#[command(next_help_heading = "Target")]
#[command(group = ArgGroup::new("launch").args(["split_command", "command"]))]
pub struct TargetArgs {
    /// Follow a running process, and stop when it ends
    #[arg(short = 'p', value_name = "PID", value_parser = parse_pid, conflicts_with = "launch")]
    pid: Option<Pid>,

    /// Run a command, split on spaces, and stop when it ends
    #[arg(short = 'c', value_name = "COMMAND")]
    split_command: Option<OsString>,

    /// Run the command as this user
    #[arg(long, value_name = "NAME", requires = "launch")]
    user: Option<String>,

    /// Stop after this long, such as 10s, 500ms or 2m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,

    /// Run a command, stop when it ends, and exit with its status
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// How and where results are printed.
#[derive(Args, Debug)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// The format of the results
    #[arg(long, value_enum, default_value = "text")]
    format: Format,

    /// Append text to this file, or replace it in any other format. %h is the host, %p the PID
    /// and %r the MPI or Slurm rank
    #[arg(short = 'o', value_name = "FILE")]
    output: Option<OsString>,

    /// Print and reset the results this often
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub interval: Option<Duration>,
}

#[derive(Args, Debug)]
pub struct RunArgs {
    #[command(flatten)]
    target: TargetArgs,

    #[command(flatten)]
    output: OutputArgs,

    /// Exit with 3 if anything was lost
    #[arg(long, help_heading = "Output")]
    fail_on_loss: bool,

    /// Log which clauses fired, and how their predicates came out
    #[arg(long, help_heading = "Output")]
    debug: bool,

    /// Set an option, such as strsize=1024
    #[arg(short = 'x', value_name = "OPTION[=VALUE]", help_heading = "Tuning")]
    options: Vec<String>,

    /// The size of the buffer for records, such as 64m
    #[arg(short = 'b', value_name = "SIZE", help_heading = "Tuning")]
    buffer_size: Option<String>,
}

impl TargetArgs {
    pub fn spec(&self, destination: &Destination) -> Result<Option<TargetSpec>> {
        let words = match &self.split_command {
            Some(line) => split(line),
            None if self.command.is_empty() => return Ok(self.pid.map(TargetSpec::Process)),
            None => self.command.clone(),
        };
        Ok(Some(TargetSpec::Command(Launch {
            words,
            user: self.user.as_deref().map(find_user).transpose()?,
            stdout_to_stderr: destination.needs_stdout_alone(),
            passes_status: self.split_command.is_none(),
        })))
    }
}

impl OutputArgs {
    pub fn destination(&self) -> Result<Destination> {
        let path = self
            .output
            .as_deref()
            .map(output_name::expand)
            .transpose()?;
        Ok(Destination {
            path,
            format: self.format,
        })
    }
}

impl RunArgs {
    /// The defaults, as amended by `-b` and `-x`.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        if let Some(size) = &self.buffer_size {
            options.set("bufsize", Some(size))?;
        }
        for setting in &self.options {
            match setting.split_once('=') {
                Some((name, value)) => options.set(name, Some(value))?,
                None => options.set(setting, None)?,
            }
        }
        Ok(options)
    }

    pub fn request(&self, script: Script) -> Result<Request> {
        let destination = self.output.destination()?;
        Ok(Request {
            script,
            target: self.target.spec(&destination)?,
            destination,
            settings: Settings {
                debug: self.debug,
                ..Settings::default()
            },
            duration: self.target.duration,
            interval: self.output.interval,
            fail_on_loss: self.fail_on_loss,
            show_code: false,
            compile_only: false,
        })
    }
}

fn split(line: &OsStr) -> Vec<OsString> {
    let words = line.as_bytes().split(u8::is_ascii_whitespace);
    words
        .filter(|word| !word.is_empty())
        .map(|word| OsStr::from_bytes(word).into())
        .collect()
}

fn find_user(name: &str) -> Result<User> {
    User::find(name)
        .with_context(|| format!("cannot look up the user `{name}`"))?
        .with_context(|| format!("there is no user `{name}`"))
}

fn parse_pid(text: &str) -> Result<Pid, &'static str> {
    let number = text.parse().ok().filter(|&number| number > 0);
    number
        .and_then(Pid::from_raw)
        .ok_or("expected a process number")
}

/// A bare number is in seconds.
fn parse_time(text: &str) -> Result<Duration, &'static str> {
    const EXPECTED: &str = "expected a time above zero, such as 10s, 1.5s, 500ms, 2m or 1h";
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let nanoseconds = match unit {
        "ns" | "nsec" => 1.0,
        "us" | "usec" => 1e3,
        "ms" | "msec" => 1e6,
        "" | "s" | "sec" => 1e9,
        "m" | "min" => 60e9,
        "h" | "hour" => 3600e9,
        "d" | "day" => 86400e9,
        _ => return Err(EXPECTED),
    };
    let number: f64 = number.trim_end().parse().map_err(|_| EXPECTED)?;
    let time = Duration::from_nanos((number * nanoseconds).round() as u64);
    if time.is_zero() {
        Err(EXPECTED)
    } else {
        Ok(time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_units() {
        let times = ["2", "1.5s", "250ms", "2m"].map(|text| parse_time(text).unwrap().as_millis());
        assert_eq!(times, [2000, 1500, 250, 120_000]);
    }

    #[test]
    fn a_time_is_a_positive_number() {
        for text in ["", "0s", "-1s", "s", "1x", "nan", "1e3"] {
            assert!(parse_time(text).is_err(), "{text}");
        }
    }
}
