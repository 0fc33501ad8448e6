//! The numbers by which the kernel knows its tracepoints: those of their types in its BTF.

use std::collections::HashMap;
use std::ffi::CStr;

const PREFIX: &str = "btf_trace_";
const TYPEDEF: u32 = 8;
/// The name, the kind and length, and the size or target that start every type.
const TYPE_WORDS: usize = 3;

#[derive(Default)]
pub struct Tracepoints(HashMap<String, u32>);

impl Tracepoints {
    /// Stops at anything malformed, which the compiler reports.
    pub fn index(btf: &[u8]) -> Self {
        let mut tracepoints = Self::default();
        tracepoints.walk(btf);
        tracepoints
    }

    fn walk(&mut self, btf: &[u8]) -> Option<()> {
        let word = |at: usize| Some(u32::from_ne_bytes(*btf.get(at..)?.first_chunk()?) as usize);
        let header = word(4)?;
        let (mut at, strings) = (header + word(8)?, header + word(16)?);
        let end = at + word(12)?;
        let mut id = 1;
        while at < end {
            let info = word(at + 4)?;
            let (kind, members) = ((info >> 24) as u32 & 0x1f, info & 0xffff);
            if kind == TYPEDEF
                && let Some(name) = btf
                    .get(strings + word(at)?..)?
                    .strip_prefix(PREFIX.as_bytes())
            {
                let name = CStr::from_bytes_until_nul(name).ok()?.to_str().ok()?;
                self.0.insert(name.to_owned(), id);
            }
            at += 4 * (TYPE_WORDS + trailing_words(kind, members));
            id += 1;
        }
        Some(())
    }

    pub fn id(&self, name: &str) -> Option<u32> {
        self.0.get(name).copied()
    }
}

/// The words that follow a type, by its `BTF_KIND_*`.
fn trailing_words(kind: u32, members: usize) -> usize {
    match kind {
        // INT, VAR, DECL_TAG
        1 | 14 | 17 => 1,
        // ARRAY
        3 => 3,
        // STRUCT, UNION, DATASEC, ENUM64
        4 | 5 | 15 | 19 => 3 * members,
        // ENUM, FUNC_PROTO
        6 | 13 => 2 * members,
        _ => 0,
    }
}
