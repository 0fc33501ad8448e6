//! `ld.so.cache`, the dynamic linker's index of the installed libraries.

use std::ffi::CStr;

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// The name and path of each library that has these flags, which say what processor it is for.
pub fn parse(file: &[u8], flags: u32) -> Vec<(String, String)> {
    // A table in an older format can come first.
    let start = file.windows(MAGIC.len()).position(|it| it == MAGIC);
    let cache = &file[start.unwrap_or(file.len())..];
    let word = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| {
        let rest = cache.get(word(at)?..)?;
        let text = CStr::from_bytes_until_nul(&rest[..rest.len().min(1024)]).ok()?;
        text.to_str().ok().map(str::to_owned)
    };
    (0..word(MAGIC.len()).unwrap_or(0).min(1 << 16))
        .map(|index| HEADER_SIZE + ENTRY_SIZE * index)
        .filter(|&entry| word(entry) == Some(flags as usize))
        .filter_map(|entry| Some((text(entry + 4)?, text(entry + 8)?)))
        .collect()
}
