//! The kernel's description of its own types.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};

use aya_obj::generated::{bpf_btf_info, bpf_cmd};
use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::bpf::{attributes, bpf, describe, open};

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

/// The kernel's own object for a module's types. It can be found only by going through them all.
pub fn of_module(module: &str) -> io::Result<OwnedFd> {
    let mut id = 0;
    loop {
        let mut attr = attributes();
        attr.__bindgen_anon_6.__bindgen_anon_1.start_id = id;
        // SAFETY: `attr` holds no address, and every member of it is made of integers.
        id = unsafe {
            bpf(bpf_cmd::BPF_BTF_GET_NEXT_ID, &mut attr)?;
            attr.__bindgen_anon_6.next_id
        };
        let mut attr = attributes();
        attr.__bindgen_anon_6.__bindgen_anon_1.btf_id = id;
        // SAFETY: `attr` holds no address.
        let object = match unsafe { open(bpf_cmd::BPF_BTF_GET_FD_BY_ID, &mut attr) } {
            Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
            result => result?,
        };
        let mut name = [0u8; 64];
        let offer = |info: &mut bpf_btf_info| {
            (info.name, info.name_len) = (name.as_mut_ptr() as u64, name.len() as u32);
        };
        // SAFETY: `name` is live and has the size given.
        let info = unsafe { describe(object.as_fd(), offer) }?;
        if info.kernel_btf != 0 && name.get(..info.name_len as usize) == Some(module.as_bytes()) {
            return Ok(object);
        }
    }
}
