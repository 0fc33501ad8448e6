//! Connects loaded programs to what triggers them.

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::programs::perf_event::{PerfEventConfig, PerfEventScope, SamplePolicy, SoftwareEvent};
use aya::programs::{PerfEvent, Program, ProgramError};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tracer_common::manifest::{Hook, Trigger};

use super::load::{Loaded, explain};
use super::machine;
use crate::sys;

/// Returns the links that we made ourselves. aya's live as long as their programs.
pub fn all(loaded: &mut Loaded, hooks: &[Hook]) -> Result<Vec<OwnedFd>> {
    let mut links = Vec::new();
    for Hook {
        program, trigger, ..
    } in hooks
    {
        match trigger {
            Trigger::Control | Trigger::Begin | Trigger::End | Trigger::Tasks { .. } => {}
            Trigger::Tracepoint { name } => links
                .extend(tracepoint(loaded, program, name).map_err(|error| {
                    explain(error, &format!("attach to the tracepoint {name}"))
                })?),
            &Trigger::Timer {
                period_ns,
                every_cpu,
            } => timer(loaded.program(program)?, period_ns, every_cpu)
                .map_err(|error| explain(error, "start a timer"))?,
        }
    }
    Ok(links)
}

fn tracepoint(loaded: &mut Loaded, program: &str, name: &str) -> Result<Option<OwnedFd>> {
    if let Program::RawTracePoint(untyped) = loaded.program(program)? {
        untyped.attach(name)?;
        return Ok(None);
    }
    Ok(Some(sys::program::attach_tracepoint(
        loaded.descriptor(program)?,
    )?))
}

fn timer(program: &mut Program, period_ns: u64, every_cpu: bool) -> Result<()> {
    let program: &mut PerfEvent = program.try_into()?;
    let mut last = None;
    for cpu in machine::online_cpus()? {
        let clock = PerfEventConfig::Software(SoftwareEvent::CpuClock);
        let scope = PerfEventScope::AllProcessesOneCpu { cpu };
        match program.attach(clock, scope, SamplePolicy::Period(period_ns), false) {
            // The CPU has just gone offline.
            Err(ProgramError::SyscallError(error))
                if error.io_error.raw_os_error() == Some(libc::ENODEV) =>
            {
                continue;
            }
            attached => attached?,
        };
        last = Some(cpu);
        if !every_cpu {
            keep_off(cpu);
            break;
        }
    }
    last.map(drop).context("no CPU is online")
}

/// The kernel skips a timer's program on a CPU that is inside a system call on a map, as this
/// thread often is. If that CPU is the only one allowed, the kernel refuses, and we stay.
fn keep_off(cpu: u32) {
    if let Ok(mut allowed) = sched_getaffinity(None)
        && (cpu as usize) < CpuSet::MAX_CPU
    {
        allowed.unset(cpu as usize);
        let _ = sched_setaffinity(None, &allowed);
    }
}
