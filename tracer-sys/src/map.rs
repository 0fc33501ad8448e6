//! The commands on maps that aya lacks, or offers only for sizes known at compile time.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use aya::maps::{MapData, MapType};
use aya_obj::generated::{bpf_cmd, bpf_map_type};

use super::bpf::{attributes, bpf, open, raw};

/// A map whose keys are bytes and whose values are 64-bit words.
pub struct RawMap {
    fd: OwnedFd,
    key_size: usize,
    value_words: usize,
}

/// Room for the elements that one system call reads, and the place reached in the map.
pub struct Batch {
    keys: Vec<u8>,
    values: Vec<u64>,
    capacity: usize,
    cursor: Cursor,
}

#[derive(Clone, Copy)]
enum Cursor {
    Start,
    /// The number of a hash bucket.
    At(u32),
    End,
}

impl AsFd for RawMap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl RawMap {
    pub fn new(map: &MapData) -> io::Result<Self> {
        let info = map.info().map_err(io::Error::other)?;
        let copies = match info.map_type().map_err(io::Error::other)? {
            MapType::Array | MapType::Hash => 1,
            MapType::PerCpuArray | MapType::PerCpuHash => {
                aya::util::nr_cpus().map_err(|(_, error)| error)?
            }
            other => return Err(io::Error::other(format!("a map is a {other:?}"))),
        };
        Ok(Self {
            fd: map.fd().as_fd().try_clone_to_owned()?,
            key_size: info.key_size() as usize,
            value_words: (info.value_size() as usize).div_ceil(8) * copies,
        })
    }

    /// A new array with a single element.
    pub fn one_element(value_words: usize) -> io::Result<Self> {
        let (mut attr, key_size) = (attributes(), size_of::<u32>());
        attr.__bindgen_anon_1.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
        attr.__bindgen_anon_1.key_size = key_size as u32;
        attr.__bindgen_anon_1.value_size = 8 * value_words as u32;
        attr.__bindgen_anon_1.max_entries = 1;
        // SAFETY: there is no address in `attr`, and the command returns a descriptor.
        let fd = unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr) }?;
        Ok(Self {
            fd,
            key_size,
            value_words,
        })
    }

    /// The element of an array: for a per-CPU array, every CPU's value back to back.
    pub fn get(&self, index: u32) -> io::Result<Vec<u64>> {
        let mut value = vec![0; self.value_words];
        self.element(bpf_cmd::BPF_MAP_LOOKUP_ELEM, index, &mut value)?;
        Ok(value)
    }

    /// Fills the element of an array with zeros.
    pub fn zero(&self, index: u32) -> io::Result<()> {
        self.set(&index.to_ne_bytes(), Vec::new())
    }

    /// Stores a value, padded with zeros, under a key of the map's own size.
    pub fn set(&self, key: &[u8], mut value: Vec<u64>) -> io::Result<()> {
        assert!(key.len() == self.key_size);
        value.resize(self.value_words, 0);
        let mut attr = attributes();
        attr.__bindgen_anon_2.map_fd = raw(self.fd.as_fd());
        attr.__bindgen_anon_2.key = key.as_ptr() as u64;
        attr.__bindgen_anon_2.__bindgen_anon_1.value = value.as_ptr() as u64;
        // SAFETY: both sizes are the map's.
        unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attr) }.map(drop)
    }

    fn element(&self, command: bpf_cmd, index: u32, value: &mut [u64]) -> io::Result<()> {
        assert!(self.key_size == size_of::<u32>() && value.len() == self.value_words);
        // SAFETY: both sizes are the map's, as just checked.
        unsafe { element(command, self.fd.as_fd(), index, value.as_mut_ptr() as u64) }
    }

    /// Starts a walk over a hash, which takes a bounded amount of memory.
    pub fn batch(&self) -> Batch {
        const BYTES: usize = 256 << 10;
        Batch {
            keys: Vec::new(),
            values: Vec::new(),
            capacity: (BYTES / (self.key_size + 8 * self.value_words)).max(16),
            cursor: Cursor::Start,
        }
    }

    /// The next keys and values of a hash, or `None` at its end. Elements may be added and
    /// deleted during the walk: each of the others is seen exactly once.
    pub fn next_batch<'a>(
        &self,
        batch: &'a mut Batch,
    ) -> io::Result<Option<impl Iterator<Item = (&'a [u8], &'a [u64])> + use<'a>>> {
        let from = match batch.cursor {
            Cursor::Start => 0,
            Cursor::At(bucket) => bucket,
            Cursor::End => return Ok(None),
        };
        let mut to = 0_u32;
        let count = loop {
            batch.keys.resize(batch.capacity * self.key_size, 0);
            batch.values.resize(batch.capacity * self.value_words, 0);
            let mut attr = attributes();
            attr.batch.map_fd = raw(self.fd.as_fd());
            attr.batch.in_batch = &raw const from as u64;
            attr.batch.out_batch = &raw mut to as u64;
            attr.batch.keys = batch.keys.as_mut_ptr() as u64;
            attr.batch.values = batch.values.as_mut_ptr() as u64;
            attr.batch.count = batch.capacity as u32;
            // SAFETY: the buffers hold `count` keys and values, and the cursors are 32 bits.
            match unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attr) } {
                Ok(_) => batch.cursor = Cursor::At(to),
                Err(error) => match error.raw_os_error() {
                    Some(libc::ENOENT) => batch.cursor = Cursor::End,
                    // The kernel hands over whole buckets only.
                    Some(libc::ENOSPC) => {
                        batch.capacity *= 2;
                        continue;
                    }
                    _ => return Err(error),
                },
            }
            // SAFETY: the union is all integers.
            break unsafe { attr.batch.count } as usize;
        };
        let keys = batch.keys.chunks_exact(self.key_size);
        let values = batch.values.chunks_exact(self.value_words);
        Ok(Some(keys.zip(values).take(count)))
    }

    /// Deletes the elements whose keys lie back to back in `keys`.
    pub fn delete(&self, keys: &[u8]) -> io::Result<()> {
        let mut attr = attributes();
        attr.batch.map_fd = raw(self.fd.as_fd());
        attr.batch.keys = keys.as_ptr() as u64;
        attr.batch.count = (keys.len() / self.key_size) as u32;
        // SAFETY: `keys` holds `count` keys.
        unsafe { bpf(bpf_cmd::BPF_MAP_DELETE_BATCH, &mut attr) }.map(drop)
    }
}

/// # Safety
/// The map's keys must be 32 bits, and `value` the address of as many bytes as its values have.
unsafe fn element(command: bpf_cmd, map: BorrowedFd<'_>, key: u32, value: u64) -> io::Result<()> {
    let mut attr = attributes();
    attr.__bindgen_anon_2.map_fd = raw(map);
    attr.__bindgen_anon_2.key = &raw const key as u64;
    attr.__bindgen_anon_2.__bindgen_anon_1.value = value;
    // SAFETY: the caller vouches for both sizes.
    unsafe { bpf(command, &mut attr) }.map(drop)
}

/// A way to wait for the programs that are running to return. The kernel does that after each
/// update of a map of maps; `membarrier`, the direct way, is refused under `nohz_full`.
pub struct GracePeriod {
    outer: OwnedFd,
    inner: OwnedFd,
}

impl GracePeriod {
    pub fn new() -> io::Result<Self> {
        let inner = one_element_map(bpf_map_type::BPF_MAP_TYPE_ARRAY, None)?;
        let outer = one_element_map(bpf_map_type::BPF_MAP_TYPE_ARRAY_OF_MAPS, Some(&inner))?;
        Ok(Self { outer, inner })
    }

    pub fn wait(&self) -> io::Result<()> {
        let inner = raw(self.inner.as_fd());
        let value = &raw const inner as u64;
        // SAFETY: the map's keys and values are 32 bits.
        unsafe { element(bpf_cmd::BPF_MAP_UPDATE_ELEM, self.outer.as_fd(), 0, value) }
    }
}

fn one_element_map(kind: bpf_map_type, inner: Option<&OwnedFd>) -> io::Result<OwnedFd> {
    let mut attr = attributes();
    attr.__bindgen_anon_1.map_type = kind as u32;
    attr.__bindgen_anon_1.key_size = 4;
    attr.__bindgen_anon_1.value_size = 4;
    attr.__bindgen_anon_1.max_entries = 1;
    attr.__bindgen_anon_1.inner_map_fd = inner.map_or(0, |inner| raw(inner.as_fd()));
    // SAFETY: `attr` holds no address.
    unsafe { open(bpf_cmd::BPF_MAP_CREATE, &mut attr) }
}
