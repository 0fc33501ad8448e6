//! An image: a file, the vDSO, or one process's generated code. The kernel side numbers images,
//! and gives a user frame as an offset in one.

use std::fs::{self, File};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tracer_common::process::Pid;

use super::lookup::has_own_dwarf;
use super::perf_map::PerfMap;
use crate::elf::{DebugFile, Elf};
use crate::files::{self, Root, Version};
use crate::proc;

/// Takes a warning for the user.
pub type Warn = Arc<dyn Fn(String) + Send + Sync>;

pub struct Image {
    pub number: u32,
    pub name: Arc<str>,
    pub contents: Contents,
    pub warned: AtomicBool,
    pub warn: Warn,
}

pub enum Contents {
    File(ImageFile),
    Generated(Mutex<PerfMap>),
    /// No way to the file has been found, in so many attempts.
    Unreachable(u32),
}

pub struct ImageFile {
    pub file: Arc<File>,
    pub(super) version: Option<Version>,
    pub(super) debug: Option<DebugFile>,
}

impl Image {
    /// Says, once for each image, why its frames may lack names or callers.
    pub fn warn(&self, why: impl std::fmt::Display) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            let (name, why) = (self.name.escape_debug(), why.to_string());
            let why = why.replace(char::is_control, " ");
            (self.warn)(format!(
                "cannot read `{name}`, so its frames may show as addresses: {why}"
            ));
        }
    }
}

impl ImageFile {
    /// Finds its debug file now, since the root of its process may be gone by the time that a
    /// frame needs a name.
    pub fn new(file: Arc<File>, root: Option<&Root>) -> Self {
        let elf = Elf::read(file.clone()).ok().filter(|it| !has_own_dwarf(it));
        Self {
            version: Version::of(&file),
            debug: elf.zip(root).and_then(|(elf, root)| elf.debug_file(root)),
            file,
        }
    }
}

/// Where a process was seen using an image.
pub struct Sighting {
    pub pid: Pid,
    pub uid: u32,
    /// When the process started, on `CLOCK_BOOTTIME`.
    pub started: Duration,
    pub addresses: Range<u64>,
}

impl Sighting {
    /// The process's, or ours if it has exited.
    pub fn root(&self) -> Option<Root> {
        Root::of(self.pid).or_else(|_| Root::ours()).ok()
    }

    /// Tries each way to the file that is mapped there, until one leads to a file that `is_it`.
    /// `path` is asked only if the process has gone, or we may not look into it.
    pub fn open(
        &self,
        path: impl FnOnce() -> Option<PathBuf>,
        is_it: impl Fn(&File) -> bool,
    ) -> Option<File> {
        let link = proc::mapping_link(self.pid, &self.addresses);
        let at = |path: PathBuf| {
            let roots = [Root::of(self.pid), Root::ours()].into_iter().flatten();
            roots
                .flat_map(|root| root.open_directly(&path))
                .find(&is_it)
        };
        (files::regular(&link).ok().filter(&is_it))
            .or_else(|| at(path()?))
            .or_else(|| at(fs::read_link(&link).ok()?))
    }
}
