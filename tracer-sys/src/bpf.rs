//! `bpf(2)` itself.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use aya_obj::generated::{bpf_attr, bpf_cmd};

pub fn attributes() -> bpf_attr {
    // SAFETY: every member of the union is made of integers.
    unsafe { MaybeUninit::zeroed().assume_init() }
}

/// # Safety
/// Each address in `attr` must be valid for all that `command` reads or writes through it.
pub unsafe fn bpf(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<i32> {
    let (command, attr) = (command as libc::c_int, std::ptr::from_mut(attr));
    // SAFETY: `attr` has the size given, and the caller vouches for the addresses in it.
    match unsafe { libc::syscall(libc::SYS_bpf, command, attr, size_of::<bpf_attr>()) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

pub fn raw(fd: BorrowedFd<'_>) -> u32 {
    fd.as_raw_fd() as u32
}

/// # Safety
/// As for [`bpf`], and `command` must be one that returns a new descriptor.
pub unsafe fn open(command: bpf_cmd, attr: &mut bpf_attr) -> io::Result<OwnedFd> {
    // SAFETY: the caller vouches for both.
    unsafe { bpf(command, attr).map(|fd| OwnedFd::from_raw_fd(fd)) }
}

/// What the kernel tells of a program, a link or a BTF object. `prepare` can offer it buffers.
///
/// # Safety
/// `T` must be the matching `bpf_*_info`, and any buffer must be live and of the size given.
pub unsafe fn describe<T>(object: BorrowedFd<'_>, prepare: impl FnOnce(&mut T)) -> io::Result<T> {
    // SAFETY: those types are made of integers, and the caller vouches for the addresses.
    unsafe {
        let mut info = MaybeUninit::<T>::zeroed();
        prepare(info.assume_init_mut());
        let mut attr = attributes();
        attr.info.bpf_fd = raw(object);
        attr.info.info_len = size_of::<T>() as u32;
        attr.info.info = info.as_mut_ptr() as u64;
        bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attr)?;
        Ok(info.assume_init())
    }
}
