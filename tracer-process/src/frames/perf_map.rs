//! The names of generated code, which JIT compilers list in `/tmp/perf-PID.map`.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use tracer_common::clock;
use tracer_common::stack::UserFrame;

use super::Sighting;
use crate::files::Root;
use crate::proc;

const MAX_BYTES: u64 = 64 << 20;
const MAX_FUNCTIONS: usize = 1 << 20;
const MAX_NAME: usize = 1024;
/// File times are coarse, and the clock can be adjusted.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct PerfMap {
    /// The address of the image's offset 0.
    pub(super) base: u64,
    /// The process's `/tmp`, until the file has been opened.
    folder: Option<Root>,
    name: String,
    owner: u32,
    started: SystemTime,
    file: Option<File>,
    /// The bytes that `functions` was made from.
    read: u64,
    pub(super) functions: Functions,
}

impl PerfMap {
    pub fn of(seen: &Sighting) -> Self {
        let uptime = Duration::from_nanos(clock::boottime_ns());
        let mut map = Self {
            base: seen.addresses.start >> UserFrame::IMAGE_SHIFT << UserFrame::IMAGE_SHIFT,
            folder: seen.root().and_then(|root| root.below("tmp").ok()),
            name: format!(
                "perf-{}.map",
                proc::own_number(seen.pid).unwrap_or(seen.pid.0 as i32)
            ),
            owner: seen.uid,
            started: SystemTime::now() - uptime.saturating_sub(seen.started) - CLOCK_SLACK,
            file: None,
            read: 0,
            functions: Functions::default(),
        };
        map.open();
        map
    }

    fn open(&mut self) {
        if let Some(folder) = &self.folder
            && let Ok(file) = folder.open_directly(&self.name)
        {
            (self.file, self.folder) = (Some(file), None);
        }
    }

    /// Takes in the lines that have been added.
    pub(super) fn refresh(&mut self) -> Result<()> {
        self.open();
        let (Some(file), name) = (&self.file, &self.name) else {
            return Ok(());
        };
        let status = file.metadata()?;
        // Anything else may be a file that the process could not read, or an earlier process's.
        ensure!(
            status.uid() == self.owner && status.nlink() <= 1,
            "{name} does not belong to the process's user"
        );
        ensure!(
            status.modified()? >= self.started,
            "{name} is older than the process"
        );
        ensure!(
            status.len() <= MAX_BYTES,
            "{name} is over {} MiB",
            MAX_BYTES >> 20
        );
        let mut bytes = vec![0; status.len().saturating_sub(self.read) as usize];
        file.read_exact_at(&mut bytes, self.read)?;
        self.read += self.functions.extend(&bytes) as u64;
        Ok(())
    }
}

/// The end and the name of each function, by its start. None overlap.
#[derive(Default)]
pub struct Functions(BTreeMap<u64, (u64, Arc<str>)>);

impl Functions {
    /// Adds each whole line of the form `START SIZE NAME`, and returns how many bytes they were.
    pub fn extend(&mut self, bytes: &[u8]) -> usize {
        let whole = (bytes.iter().rposition(|&byte| byte == b'\n')).map_or(0, |last| last + 1);
        for line in bytes[..whole].split(|&byte| byte == b'\n') {
            self.add(&String::from_utf8_lossy(&line[..line.len().min(MAX_NAME)]));
        }
        whole
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut fields = line.trim_start_matches('\u{feff}').splitn(3, ' ');
        let mut number = || u64::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok();
        let start = number()?;
        let end = start.checked_add(number().filter(|&size| size > 0)?)?;
        let name = fields.next()?.trim();
        // Memory that is used again holds the later function.
        while let Some((&old, _)) =
            (self.0.range(..end).next_back()).filter(|(_, (old_end, _))| *old_end > start)
        {
            self.0.remove(&old);
        }
        (self.0.len() < MAX_FUNCTIONS).then(|| _ = self.0.insert(start, (end, name.into())))
    }

    /// The start and the name of the function that holds an address.
    pub fn at(&self, address: u64) -> Option<(u64, Arc<str>)> {
        let (&start, (end, name)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| (start, name.clone()))
    }
}
