//! Gets hold of the file behind each image, while there is still a way to it.
//!
//! A path is only a guess. The kernel side confirms it: we map the file, and ask which image is
//! at that address. So a frame never gets its name from another file.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use aya::maps::Map;
use tracer_common::stack::{ImageKind, Table, image_message};

use super::files::{self, Version};
use super::lock;
use super::perf_map::PerfMap;
use super::preload;
use super::tables::Tables;
use crate::engine::kernel::Probes;
use crate::sys::map::RawMap;
use crate::sys::mapping::Mapping;
use tracer_report::notice;

const MAX_WAITING: usize = 1 << 12;
/// After this many processes have led nowhere, the kernel is told to stop naming more.
const MAX_ATTEMPTS: u32 = 256;
/// How long a name waits for its file. A file system that takes longer is not waited for again.
const PATIENCE: Duration = Duration::from_secs(5);

pub struct Image {
    pub number: u32,
    pub name: Arc<str>,
    pub contents: Contents,
    warned: AtomicBool,
}

pub enum Contents {
    Elf(File, Option<Version>),
    Generated(Mutex<PerfMap>),
    /// No way to the file has been found, in so many attempts.
    Unreachable(u32),
}

impl Image {
    /// Says, once for each image, why its frames may lack names or callers.
    pub fn warn(&self, why: impl std::fmt::Display) {
        if !self.warned.swap(true, Ordering::Relaxed) {
            let (name, why) = (self.name.escape_debug(), why.to_string());
            let why = why.replace(char::is_control, " ");
            notice!("cannot read `{name}`, so its frames may show as addresses: {why}");
        }
    }
}

/// An image, in a process that was using it.
pub struct Sighting {
    number: u32,
    kind: u64,
    pub pid: u32,
    pub uid: u32,
    pub started: Duration,
    pub start: u64,
    end: u64,
    inode: u64,
    name: String,
}

impl Sighting {
    pub fn new(words: &[u64]) -> Option<Self> {
        use image_message::*;
        let words = words.get(..WORDS)?;
        Some(Self {
            number: words[IMAGE] as u32,
            kind: words[KIND],
            pid: words[PID] as u32,
            uid: words[UID] as u32,
            started: Duration::from_nanos(words[STARTED]),
            start: words[START],
            end: words[END],
            inode: words[INODE],
            name: text(&words[NAME..]).display().to_string(),
        })
    }
}

fn text(words: &[u64]) -> PathBuf {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
    let text = CStr::from_bytes_until_nul(&bytes).unwrap_or_default();
    OsStr::from_bytes(text.to_bytes()).into()
}

pub struct Images {
    probes: Weak<Probes>,
    answer: Mutex<RawMap>,
    pub tables: Arc<Tables>,
    sightings: SyncSender<Sighting>,
    known: Mutex<Known>,
    progress: Condvar,
}

#[derive(Default)]
struct Known {
    images: HashMap<u32, Arc<Image>>,
    /// How many sightings of each image are yet to be followed up.
    waiting: HashMap<u32, u32>,
    stalled: bool,
}

impl Images {
    pub fn start(
        probes: &Arc<Probes>,
        answer: RawMap,
        tables: Map,
        nodes: Option<Map>,
    ) -> Result<Arc<Self>> {
        let (sightings, queue) = mpsc::sync_channel::<Sighting>(MAX_WAITING);
        let images = Arc::new(Self {
            probes: Arc::downgrade(probes),
            answer: Mutex::new(answer),
            tables: Tables::start(tables, nodes)?,
            sightings,
            known: Mutex::default(),
            progress: Condvar::new(),
        });
        let weak = Arc::downgrade(&images);
        thread::Builder::new().spawn(move || {
            while let Some((sighting, images)) = queue.recv().ok().zip(weak.upgrade()) {
                images.follow_up(&sighting);
                *(lock(&images.known).waiting.entry(sighting.number)).or_insert(1) -= 1;
                images.progress.notify_all();
            }
        })?;
        Ok(images)
    }

    pub fn unwinds(&self) -> bool {
        self.tables.are_used()
    }

    pub fn look_for(&self, sighting: Sighting) {
        let (mut known, number) = (lock(&self.known), sighting.number);
        if self.sightings.try_send(sighting).is_ok() {
            *known.waiting.entry(number).or_default() += 1;
        }
    }

    /// The image, if its contents are at hand.
    pub fn found(&self, number: u32) -> Option<Arc<Image>> {
        let image = lock(&self.known).images.get(&number).cloned();
        image.filter(|image| !matches!(image.contents, Contents::Unreachable(_)))
    }

    /// The image, once every sighting of it has been followed up.
    pub fn awaited(&self, number: u32) -> Option<Arc<Image>> {
        let busy = |known: &mut Known| {
            !known.stalled && known.waiting.get(&number).is_some_and(|&count| count > 0)
        };
        let waited = (self.progress).wait_timeout_while(lock(&self.known), PATIENCE, busy);
        let (mut known, patience) = waited.ok()?;
        known.stalled |= patience.timed_out();
        known.images.get(&number).cloned()
    }

    /// Takes a file that a process is expected to map.
    pub fn expect(&self, file: File, name: &str) {
        if let Some(number) = self.number_of(&file) {
            self.add_elf(number, name, file);
        }
    }

    /// Every 64-bit process has the same vDSO as ours.
    pub fn expect_vdso(&self) {
        if let Some((address, copy)) = preload::own_vdso()
            && let Some(number) = self.number_at(address)
        {
            self.add_elf(number, "[vdso]", copy);
        }
    }

    fn follow_up(&self, seen: &Sighting) {
        let number = seen.number;
        if self.found(number).is_some() {
            return;
        }
        if seen.kind == ImageKind::Vdso as u64 {
            self.expect_vdso();
        } else if seen.kind == ImageKind::Generated as u64 {
            let contents = Contents::Generated(Mutex::new(PerfMap::of(seen)));
            self.add(number, "[jit]", contents);
            self.tables.set(number, Table::NONE);
        } else if let Some(file) = self.open(seen) {
            self.add_elf(number, &seen.name, file);
        } else {
            let earlier = lock(&self.known).images.get(&number).cloned();
            let attempts = match earlier.as_ref().map(|image| &image.contents) {
                Some(Contents::Unreachable(attempts)) => attempts + 1,
                _ => 1,
            };
            self.add(number, &seen.name, Contents::Unreachable(attempts));
            if attempts == MAX_ATTEMPTS {
                self.tables.set(number, Table::MISSING);
            }
        }
    }

    fn open(&self, seen: &Sighting) -> Option<File> {
        let confirmed = |file: std::io::Result<File>| {
            (file.ok()).filter(|file| self.number_of(file) == Some(seen.number))
        };
        let process = format!("/proc/{}", seen.pid);
        let link = format!("{process}/map_files/{:x}-{:x}", seen.start, seen.end);
        let at = |path: PathBuf| {
            let roots = [&format!("{process}/root"), "/"].map(files::folder);
            (roots.into_iter().flatten()).find_map(|root| confirmed(files::regular_in(root, &path)))
        };
        confirmed(files::regular(&link))
            .or_else(|| at(text(&self.ask(seen.inode)?)))
            .or_else(|| at(std::fs::read_link(&link).ok()?))
    }

    fn add_elf(&self, number: u32, name: &str, file: File) {
        let version = Version::of(&file);
        if let Some(image) = self.add(number, name, Contents::Elf(file, version)) {
            self.tables.build(image);
        }
    }

    /// Does nothing if the image's contents are already at hand.
    fn add(&self, number: u32, name: &str, contents: Contents) -> Option<Arc<Image>> {
        let images = &mut lock(&self.known).images;
        let earlier = images.get(&number);
        if earlier.is_some_and(|image| !matches!(image.contents, Contents::Unreachable(_))) {
            return None;
        }
        let warned = earlier.is_some_and(|image| image.warned.load(Ordering::Relaxed));
        let image = Arc::new(Image {
            number,
            name: name.into(),
            contents,
            warned: warned.into(),
        });
        images.insert(number, image.clone());
        Some(image)
    }

    fn number_of(&self, file: &File) -> Option<u32> {
        let mapping = Mapping::new(file).ok()?;
        self.number_at(mapping.address())
    }

    fn number_at(&self, address: u64) -> Option<u32> {
        Some(*self.ask(address)?.first()? as u32).filter(|&number| number != 0)
    }

    /// See [`tracer_common::stack::ANSWER`].
    fn ask(&self, address: u64) -> Option<Vec<u64>> {
        let answer = lock(&self.answer);
        self.probes.upgrade()?.ask(address).ok()?;
        answer.get(0).ok()
    }
}
