//! Gets hold of the file behind each image, while there is still a way to it.
//!
//! A path is only a guess. The kernel side confirms it: we map the file, and ask which image is
//! at that address. So a frame never gets its name from another file.

use std::collections::HashMap;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use aya::maps::Map;
use tracer_common::process::Pid;
use tracer_common::stack::{ImageKind, Table, image_message};
use tracer_process::files::Root;
use tracer_process::frames::{Contents, Image, ImageFile, PerfMap, Sighting, Warn};
use tracer_process::proc;
use tracer_process::program::{Expected, expected_files};

use super::lock;
use super::tables::Tables;
use crate::engine::kernel::Probes;
use tracer_sys::map::RawMap;
use tracer_sys::mapping::Mapping;

const MAX_WAITING: usize = 1 << 12;
/// After this many processes have led nowhere, the kernel is told to stop naming more.
const MAX_ATTEMPTS: u32 = 256;
/// How long a name waits for its file. A file system that takes longer is not waited for again.
const PATIENCE: Duration = Duration::from_secs(5);
/// Tracing starts after this long, and the tables that are left follow.
const PRELOAD_PATIENCE: Duration = Duration::from_secs(60);

/// The kernel side's word that it has met an image which has no table yet.
pub struct NewImage {
    number: u32,
    kind: u64,
    /// The address of its inode in the kernel.
    inode: u64,
    name: String,
    seen: Sighting,
}

impl NewImage {
    pub fn parse(words: &[u64]) -> Option<Self> {
        use image_message::*;
        let words = words.get(..WORDS)?;
        Some(Self {
            number: words[IMAGE] as u32,
            kind: words[KIND],
            inode: words[INODE],
            name: text(&words[NAME..]).display().to_string(),
            seen: Sighting {
                pid: Pid(words[PID] as u32),
                uid: words[UID] as u32,
                started: Duration::from_nanos(words[STARTED]),
                addresses: words[START]..words[END],
            },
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
    tables: Arc<Tables>,
    sightings: SyncSender<NewImage>,
    warn: Warn,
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
        warn: Warn,
    ) -> Result<Arc<Self>> {
        let (sightings, queue) = mpsc::sync_channel::<NewImage>(MAX_WAITING);
        let images = Arc::new(Self {
            probes: Arc::downgrade(probes),
            answer: Mutex::new(answer),
            tables: Tables::start(tables, nodes)?,
            sightings,
            warn,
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

    pub fn look_for(&self, sighting: NewImage) {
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

    /// Builds the tables that the very first stacks will need.
    pub fn preload(&self, traced: Expected) {
        self.add_vdso();
        for module in expected_files(traced) {
            if let Some(number) = self.number_of(&module.elf.file) {
                self.add_file(
                    number,
                    &module.name,
                    module.elf.file.clone(),
                    Some(&module.root),
                );
            }
        }
        self.tables.wait(PRELOAD_PATIENCE);
    }

    fn add_vdso(&self) {
        if let Some((address, copy)) = proc::own_vdso()
            && let Some(number) = self.number_at(address)
        {
            self.add_file(number, "[vdso]", copy.into(), Root::ours().ok().as_ref());
        }
    }

    fn follow_up(&self, new: &NewImage) {
        let NewImage {
            number,
            ref name,
            ref seen,
            ..
        } = *new;
        if self.found(number).is_some() {
            return;
        }
        let path = || Some(text(&self.ask(new.inode)?));
        if new.kind == ImageKind::Vdso as u64 {
            self.add_vdso();
        } else if new.kind == ImageKind::Generated as u64 {
            let contents = Contents::Generated(Mutex::new(PerfMap::of(seen)));
            self.add(number, "[jit]", contents);
            self.tables.set(number, Table::NONE);
        } else if let Some(file) = seen.open(path, |file| self.number_of(file) == Some(number)) {
            self.add_file(number, name, file.into(), seen.root().as_ref());
        } else {
            let earlier = lock(&self.known).images.get(&number).cloned();
            let attempts = match earlier.as_ref().map(|image| &image.contents) {
                Some(Contents::Unreachable(attempts)) => attempts + 1,
                _ => 1,
            };
            self.add(number, name, Contents::Unreachable(attempts));
            if attempts == MAX_ATTEMPTS {
                self.tables.set(number, Table::MISSING);
            }
        }
    }

    fn add_file(&self, number: u32, name: &str, file: Arc<File>, root: Option<&Root>) {
        if let Some(image) = self.add(number, name, Contents::File(ImageFile::new(file, root))) {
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
            warn: self.warn.clone(),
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
