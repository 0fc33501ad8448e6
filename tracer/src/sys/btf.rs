//! The kernel's description of its own types.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};

use rustix::mm::{MapFlags, ProtFlags, mmap};

pub const PATH: &str = "/sys/kernel/btf/vmlinux";

/// Recent kernels can map these megabytes. Others hand them over a page for each system call.
pub fn read() -> io::Result<Cow<'static, [u8]>> {
    let mut file = File::open(PATH)?;
    let length = file.metadata()?.len() as usize;
    // SAFETY: the mapping is new, is never unmapped, and shows `length` bytes that never change.
    let mapped = unsafe {
        mmap(
            std::ptr::null_mut(),
            length,
            ProtFlags::READ,
            MapFlags::PRIVATE,
            &file,
            0,
        )
        .map(|start| std::slice::from_raw_parts(start.cast(), length))
    };
    if let Ok(bytes) = mapped {
        return Ok(Cow::Borrowed(bytes));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    Ok(Cow::Owned(bytes))
}
