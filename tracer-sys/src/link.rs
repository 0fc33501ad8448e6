//! Links from programs to kprobes, uprobes and perf events, with cookies.

use std::ffi::CStr;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_link_info};
use perf_event_open_sys::bindings::{PERF_FLAG_FD_CLOEXEC, perf_event_attr};
use tracer_common::manifest::{Counter, UserSite};
use tracer_common::process::Pid;

use super::bpf::{attributes, describe, open, raw};

/// In the flags of a multi link, and in the `config` of a kprobe or uprobe event.
const RETURN: u32 = 1;
/// Where a uprobe event's `config` has the semaphore's offset.
const SEMAPHORE_SHIFT: u32 = 32;

/// Kernel functions, all by address or all by name.
pub enum Functions<'f> {
    At(&'f [u64]),
    Named(&'f [&'f CStr]),
}

fn link_attributes(program: BorrowedFd<'_>, kind: bpf_attach_type) -> bpf_attr {
    let mut attr = attributes();
    attr.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attr.link_create.attach_type = kind as u32;
    attr
}

pub fn kprobes(
    program: BorrowedFd<'_>,
    functions: Functions<'_>,
    cookies: &[u64],
    returning: bool,
) -> io::Result<OwnedFd> {
    let mut attr = link_attributes(program, bpf_attach_type::BPF_TRACE_KPROBE_MULTI);
    // SAFETY: every member of the union is made of integers.
    let multi = unsafe { &mut attr.link_create.__bindgen_anon_3.kprobe_multi };
    let pointers: Vec<_>;
    let count = match functions {
        Functions::At(addresses) => {
            multi.addrs = addresses.as_ptr() as u64;
            addresses.len()
        }
        Functions::Named(names) => {
            pointers = names.iter().map(|name| name.as_ptr()).collect();
            multi.syms = pointers.as_ptr() as u64;
            names.len()
        }
    };
    multi.cnt = count.min(cookies.len()) as u32;
    multi.cookies = cookies.as_ptr() as u64;
    multi.flags = if returning { RETURN } else { 0 };
    // SAFETY: each array is live and has at least `cnt` elements.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}

/// The sites must be all entries or all returns.
pub fn uprobes(
    program: BorrowedFd<'_>,
    path: &CStr,
    sites: &[&UserSite],
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    let column = |of: fn(&&UserSite) -> u64| sites.iter().map(of).collect::<Vec<_>>();
    let offsets = column(|site| site.offset);
    let (semaphores, cookies) = (column(|site| site.semaphore), column(|site| site.cookie));
    let mut attr = link_attributes(program, bpf_attach_type::BPF_TRACE_UPROBE_MULTI);
    // SAFETY: every member of the union is made of integers.
    let multi = unsafe { &mut attr.link_create.__bindgen_anon_3.uprobe_multi };
    multi.path = path.as_ptr() as u64;
    multi.offsets = offsets.as_ptr() as u64;
    multi.ref_ctr_offsets = semaphores.as_ptr() as u64;
    multi.cookies = cookies.as_ptr() as u64;
    multi.cnt = sites.len() as u32;
    multi.flags = if sites.iter().any(|site| site.returning) {
        RETURN
    } else {
        0
    };
    multi.pid = process.map_or(0, |pid| pid.0);
    // SAFETY: `path` is terminated, and each array is live and has `cnt` elements.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}

/// The number of the perf event source `kprobe` or `uprobe`.
#[derive(Clone, Copy)]
pub struct EventSource(u32);

impl EventSource {
    pub fn find(name: &str) -> io::Result<Self> {
        tracer_process::kernel::event_source(name).map(Self)
    }

    fn event(self, config: u64, text: Option<&CStr>, place: u64) -> perf_event_attr {
        let mut attr = perf_event_attr {
            type_: self.0,
            config,
            ..Default::default()
        };
        attr.__bindgen_anon_3.config1 = text.map_or(0, |text| text.as_ptr() as u64);
        attr.__bindgen_anon_4.config2 = place;
        attr
    }

    /// The name is used only if the address is 0.
    pub fn kprobe(
        self,
        program: BorrowedFd<'_>,
        (name, address): (&CStr, u64),
        cookie: u64,
        returning: bool,
    ) -> io::Result<OwnedFd> {
        let attr = self.event(returning.into(), (address == 0).then_some(name), address);
        // SAFETY: `name` is live and terminated.
        unsafe { to_event(program, attr, (-1, 0), cookie) }
    }

    pub fn uprobe(
        self,
        program: BorrowedFd<'_>,
        path: &CStr,
        site: &UserSite,
        process: Option<Pid>,
    ) -> io::Result<OwnedFd> {
        let config = site.semaphore << SEMAPHORE_SHIFT | u64::from(site.returning);
        let attr = self.event(config, Some(path), site.offset);
        // The program runs on every CPU, whichever the event is on.
        let scope = process.map_or((-1, 0), |pid| (pid.0 as i32, -1));
        // SAFETY: `path` is live and terminated.
        unsafe { to_event(program, attr, scope, site.cookie) }
    }
}

pub fn counter(program: BorrowedFd<'_>, counter: &Counter, cpu: u32) -> io::Result<OwnedFd> {
    let mut attr = perf_event_attr {
        type_: counter.kind,
        config: counter.config,
        ..Default::default()
    };
    attr.__bindgen_anon_1.sample_period = counter.period;
    attr.set_exclude_user((!counter.user).into());
    attr.set_exclude_kernel((!counter.kernel).into());
    // Taking turns with other events would lose firings unseen.
    attr.set_pinned(1);
    // SAFETY: these types of event take no address.
    let event = unsafe { open_event(attr, (-1, cpu as i32)) }?;
    // A pinned event that got no counter reads as empty.
    if rustix::io::read(&event, &mut [0; 8])? == 0 {
        return Err(io::Error::from_raw_os_error(libc::EBUSY));
    }
    link_event(program, event.as_fd(), 0)
}

/// # Safety
/// Any address in `attr` must be of a terminated string.
unsafe fn open_event(mut attr: perf_event_attr, (pid, cpu): (i32, i32)) -> io::Result<OwnedFd> {
    attr.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: `attr` has the size given, the caller vouches for it, and the result is new.
    unsafe {
        let flags = PERF_FLAG_FD_CLOEXEC.into();
        match perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, -1, flags) {
            ..0 => Err(io::Error::last_os_error()),
            fd => Ok(OwnedFd::from_raw_fd(fd)),
        }
    }
}

/// # Safety
/// As for [`open_event`].
unsafe fn to_event(
    program: BorrowedFd<'_>,
    attr: perf_event_attr,
    scope: (i32, i32),
    cookie: u64,
) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for `attr`.
    link_event(program, unsafe { open_event(attr, scope) }?.as_fd(), cookie)
}

/// The link keeps the event alive, so one descriptor serves for both.
fn link_event(program: BorrowedFd<'_>, event: BorrowedFd<'_>, cookie: u64) -> io::Result<OwnedFd> {
    let mut attr = link_attributes(program, bpf_attach_type::BPF_PERF_EVENT);
    attr.link_create.__bindgen_anon_2.target_fd = raw(event);
    attr.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
    // SAFETY: `attr` holds no address.
    unsafe { open(bpf_cmd::BPF_LINK_CREATE, &mut attr) }
}

/// The firings that a link made by [`kprobes`] has missed. Before Linux 6.7 it says 0.
pub fn kprobe_misses(link: BorrowedFd<'_>) -> io::Result<u64> {
    // SAFETY: the type is made of integers, and is what the kernel describes a link with.
    unsafe {
        let info: bpf_link_info = describe(link, |_| {})?;
        Ok(info.__bindgen_anon_1.kprobe_multi.missed)
    }
}
