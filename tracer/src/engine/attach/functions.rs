//! Attaches one program to many functions: with one link where the kernel can, else one each.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracer_common::manifest::{Kprobes, Uprobes};
use tracer_process::files::descriptor_path;
use tracer_process::proc;
use tracer_report::notice::Notices;

use super::links::{self, Progress};
use tracer_sys::link::{self, EventSource, Functions};
use tracer_sys::process::Interruption;

/// How many of the sites that the kernel refused are named.
const EXAMPLES: usize = 3;
/// The kernel's own `ENOTSUPP`.
const UNSUPPORTED: i32 = 524;
/// Descriptors that the rest of a run may need.
const SPARE_DESCRIPTORS: usize = 256;

struct Work<'w> {
    links: &'w mut Vec<OwnedFd>,
    /// `None` once tracing has begun, when signals are dealt with elsewhere.
    interruption: Option<&'w Interruption>,
    progress: Progress,
    refused: Vec<(String, io::Error)>,
    total: usize,
    multi: bool,
}

impl<'w> Work<'w> {
    fn new(
        links: &'w mut Vec<OwnedFd>,
        interruption: Option<&'w Interruption>,
        total: usize,
        multi: bool,
    ) -> Self {
        if !multi {
            allow_descriptors(total);
        }
        Self {
            links,
            interruption,
            progress: Progress::new("attaching", total),
            refused: Vec::new(),
            total,
            multi,
        }
    }

    /// One site that the kernel refuses fails a whole link, so halve it until that one is alone.
    fn attach<T>(
        &mut self,
        sites: &[T],
        name: &impl Fn(&T) -> String,
        link: &impl Fn(&[T]) -> io::Result<OwnedFd>,
    ) -> Result<()> {
        ensure!(
            !self.interruption.is_some_and(Interruption::has_come),
            "interrupted"
        );
        let result = match sites {
            [] => return Ok(()),
            [_, _, ..] if !self.multi => None,
            _ => Some(link(sites)),
        };
        match (result, sites) {
            (Some(Ok(link)), _) => self.links.push(link),
            (Some(Err(error)), _) if !is_about_site(&error) => return Err(error.into()),
            (Some(Err(error)), [site]) => self.refused.push((name(site), error)),
            _ => {
                let (first, second) = sites.split_at(sites.len() / 2);
                self.attach(first, name, link)?;
                return self.attach(second, name, link);
            }
        }
        self.progress.advance(sites.len());
        Ok(())
    }

    fn finish(self, notices: &Notices) -> Result<()> {
        drop(self.progress);
        let Some((_, error)) = self.refused.first() else {
            return Ok(());
        };
        let names = self.refused.iter().take(EXAMPLES);
        let names: Vec<_> = names
            .map(|(name, _)| name.escape_debug().to_string())
            .collect();
        let (count, names) = (self.refused.len(), names.join(", "));
        let more = if count > EXAMPLES { ", ..." } else { "" };
        if count == self.total {
            bail!("the kernel refuses to probe {names}{more}: {error}");
        }
        notices.warn(format!(
            "left out {count} of the probes ({names}{more}): the kernel refuses them"
        ));
        Ok(())
    }
}

fn is_about_site(error: &io::Error) -> bool {
    use libc::{EBUSY, EILSEQ, EINVAL, ENOENT, ENOEXEC, EOPNOTSUPP};
    matches!(
        error.raw_os_error(),
        Some(EBUSY | EILSEQ | EINVAL | ENOENT | ENOEXEC | EOPNOTSUPP | UNSUPPORTED)
    )
}

/// Makes room for `more` links. If we may not, running out says what to do.
fn allow_descriptors(more: usize) {
    let open = std::fs::read_dir("/proc/self/fd").map_or(0, Iterator::count);
    let wanted = Some((open + more + SPARE_DESCRIPTORS) as u64);
    if getrlimit(Resource::Nofile)
        .current
        .is_some_and(|limit| Some(limit) < wanted)
    {
        let limit = Rlimit {
            current: wanted,
            maximum: wanted,
        };
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

pub fn kernel(
    program: BorrowedFd<'_>,
    kprobes: &Kprobes,
    links: &mut Vec<OwnedFd>,
    interruption: &Interruption,
    notices: &Notices,
) -> Result<()> {
    let returning = kprobes.returning;
    let sites = (kprobes.functions.iter().zip(0..))
        .map(|(function, cookie)| Ok((CString::new(&*function.name)?, function.address, cookie)))
        .collect::<Result<Vec<(CString, u64, u64)>>>()?;
    let single = (!kprobes.multi)
        .then(|| EventSource::find("kprobe"))
        .transpose()?;
    let link = |sites: &[(CString, u64, u64)]| {
        if let (Some(source), [(name, address, cookie)]) = (single, sites) {
            return source.kprobe(program, (name, *address), *cookie, returning);
        }
        let names: Vec<_> = sites.iter().map(|(name, ..)| name.as_c_str()).collect();
        let (addresses, cookies): (Vec<_>, Vec<_>) = sites.iter().map(|it| (it.1, it.2)).unzip();
        let functions = if addresses.contains(&0) {
            Functions::Named(&names)
        } else {
            Functions::At(&addresses)
        };
        link::kprobes(program, functions, &cookies, returning)
    };
    let mut work = Work::new(links, Some(interruption), sites.len(), kprobes.multi);
    work.attach(&sites, &|(name, ..)| name.to_string_lossy().into(), &link)?;
    work.finish(notices)
}

/// The breakpoints of one program in one file.
pub struct InFile {
    pub program: Arc<OwnedFd>,
    /// It has just that file.
    pub uprobes: Uprobes,
    links: Vec<OwnedFd>,
}

/// Closes many files' links together, which is much quicker than one by one.
pub fn detach(files: impl IntoIterator<Item = InFile>) {
    links::close(files.into_iter().flat_map(|file| file.links).collect());
}

/// Adds to `attached`, even when it fails.
pub fn user(
    program: &Arc<OwnedFd>,
    uprobes: &Uprobes,
    attached: &mut Vec<InFile>,
    interruption: Option<&Interruption>,
    notices: &Notices,
) -> Result<()> {
    let source =
        EventSource::find("uprobe").context("this kernel has no uprobes (CONFIG_UPROBE_EVENTS)")?;
    // The kernel finds a process's memory through its first thread. Without that, every process
    // that has the file gets the breakpoints, and the program picks out the one that is meant.
    let process = uprobes
        .process
        .filter(|&pid| !proc::has_lost_first_thread(pid));
    let total = uprobes.files.iter().map(|(_, sites)| sites.len()).sum();
    let mut links = Vec::new();
    let mut work = Work::new(&mut links, interruption, total, uprobes.multi);
    for (file, sites) in &uprobes.files {
        let path = CString::new(descriptor_path(&file.held).into_os_string().into_vec())?;
        let outcome = [false, true].into_iter().try_for_each(|returning| {
            let sites: Vec<_> = sites
                .iter()
                .filter(|it| it.returning == returning)
                .collect();
            work.attach(&sites, &|site| site.name.clone(), &|sites| match sites {
                [site] if !uprobes.multi => source.uprobe(program.as_fd(), &path, site, process),
                _ => link::uprobes(program.as_fd(), &path, sites, process),
            })
        });
        attached.push(InFile {
            program: program.clone(),
            uprobes: Uprobes {
                files: vec![(file.clone(), sites.clone())],
                process,
                multi: uprobes.multi,
            },
            links: std::mem::take(work.links),
        });
        outcome?;
    }
    work.finish(notices)
}
