//! However tracer ends, none of its programs, maps or links stays in the kernel.

use std::collections::BTreeSet;
use std::os::fd::{FromRawFd, OwnedFd};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tracer_tests::{On, Running, Test, shell, tracer, wait_until};

/// Uses each kind of hook, and each kind of variable.
const PROGRAM: &str = r#"
    BEGIN { started = timestamp; }
    syscall::getpgid:entry /pid == 0/ { self->at = timestamp; seen[tid] = 1; }
    syscall::getpgid:return /self->at/ { @time = quantize(timestamp - self->at); }
    io:::start, io:::done /args[1]->dev_statname == "none"/ { @bytes = sum(args[0]->b_bcount); }
    profile-97 { @samples = count(); }
    tick-20ms { printf("tick\n"); }
"#;

pub fn tests() -> Vec<Test> {
    vec![
        Test::new("after_ctrl_c", || after_signal(Signal::INT, 0)).on(On::Both),
        Test::new("after_sigterm", || after_signal(Signal::TERM, 0)),
        Test::new("after_sigkill", || after_signal(Signal::KILL, 137)).on(On::Both),
        Test::new("after_an_error", after_an_error).on(On::Both),
    ]
}

fn after_signal(signal: Signal, status: i32) -> Result<()> {
    let running = tracer(["-qn", PROGRAM]).spawn()?;
    running.wait_for_stdout("tick")?;
    let objects = objects_of(&running)?;
    running.signal(signal)?;
    let output = running.wait()?;
    ensure!(output.status == status, "{output}");
    wait_until_freed(&objects)
}

/// The error is a full disk, met at the first write, when every probe is already live.
fn after_an_error() -> Result<()> {
    let program = PROGRAM.replace(r#"printf("tick\n");"#, "@ticks = count();");
    let job = shell(r#"exec tracer -qn "$PROGRAM" >/dev/full"#).env("PROGRAM", program);
    let running = job.spawn()?;
    running.wait_until_tracing()?;
    let objects = objects_of(&running)?;
    let output = running.interrupt()?;
    ensure!(output.status == 1, "{output}");
    ensure!(output.stderr.contains("No space left"), "{output}");
    wait_until_freed(&objects)
}

/// Each value is the bpf(2) command that opens such an object by its ID.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Program = 13,
    Map = 14,
    Link = 30,
}

type Objects = BTreeSet<(Kind, u32)>;

/// What one process holds. Other tracers run beside it, so the kernel's totals would say nothing.
fn objects_of(running: &Running) -> Result<Objects> {
    let kinds = [
        ("prog_id:", Kind::Program),
        ("map_id:", Kind::Map),
        ("link_id:", Kind::Link),
    ];
    let mut objects = Objects::new();
    for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", running.pid()))? {
        let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
        for (label, kind) in kinds {
            for id in info.lines().filter_map(|line| line.strip_prefix(label)) {
                objects.insert((kind, id.trim().parse()?));
            }
        }
    }
    for (_, kind) in kinds {
        let found = objects.iter().find(|object| object.0 == kind);
        let found = found.with_context(|| format!("tracer holds no {kind:?}"))?;
        ensure!(exists(*found)?, "{found:?} is held but cannot be found");
    }
    Ok(objects)
}

/// The kernel frees them after a grace period, not at once.
fn wait_until_freed(objects: &Objects) -> Result<()> {
    for &object in objects {
        wait_until(&format!("{object:?} is freed"), || Ok(!exists(object)?))?;
    }
    Ok(())
}

fn exists((kind, id): (Kind, u32)) -> Result<bool> {
    let attr = [id, 0, 0];
    // SAFETY: these commands read an ID, an unused word and flags, which is what `attr` holds.
    let fd = unsafe { libc::syscall(libc::SYS_bpf, kind as i32, &attr, size_of_val(&attr)) };
    if fd >= 0 {
        // SAFETY: the call returned a new descriptor, which nothing else owns.
        drop(unsafe { OwnedFd::from_raw_fd(fd as i32) });
        return Ok(true);
    }
    let error = io::Error::last_os_error();
    ensure!(error.kind() == io::ErrorKind::NotFound, error);
    Ok(false)
}
