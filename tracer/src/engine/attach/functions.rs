//! Attaches one program to many functions: with one link where the kernel can, else one each.

use std::ffi::CString;
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use anyhow::{Result, bail, ensure};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracer_common::manifest::Kprobes;
use tracer_report::notice::Notices;

use super::links::Progress;
use tracer_sys::link::{self, EventSource, Functions};
use tracer_sys::process::Interruption;

/// How many of the sites that the kernel refused are named.
const EXAMPLES: usize = 3;
/// The kernel's own `ENOTSUPP`.
const UNSUPPORTED: i32 = 524;
/// Descriptors that the rest of a run may need.
const SPARE_DESCRIPTORS: usize = 256;

pub(super) struct Work<'w> {
    pub links: &'w mut Vec<OwnedFd>,
    /// `None` once tracing has begun, when signals are dealt with elsewhere.
    interruption: Option<&'w Interruption>,
    progress: Progress,
    refused: Vec<(String, io::Error)>,
    total: usize,
    multi: bool,
}

impl<'w> Work<'w> {
    pub fn new(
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
    pub fn attach<T>(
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

    pub fn finish(self, notices: &Notices) -> Result<()> {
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
