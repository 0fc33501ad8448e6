//! A file mapped into our memory, only so that the kernel can be asked what it is.

use std::ffi::c_void;
use std::io;
use std::os::fd::AsFd;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The first page of a file, which cannot be read through this.
pub struct Mapping(*mut c_void);

impl Mapping {
    pub fn new(file: impl AsFd) -> io::Result<Self> {
        let (anywhere, access) = (std::ptr::null_mut(), ProtFlags::empty());
        // SAFETY: the kernel chooses the address, so no memory of ours is replaced.
        let start = unsafe { mmap(anywhere, 1, access, MapFlags::PRIVATE, file, 0) }?;
        Ok(Self(start))
    }

    pub fn address(&self) -> u64 {
        self.0 as u64
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing refers into it.
        let _ = unsafe { munmap(self.0, 1) };
    }
}
