//! Receives the kernel side's messages about stacks and images that it has not met before, and
//! keeps the stacks.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{Map, MapData, RingBuf};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracer_common::stack::stack_message::{FRAMES, HANDLE};

use super::images::{Images, NewImage};
use super::lock;

/// Stacks do not wake the reader until many are waiting.
const POLL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 250_000_000,
};
/// Lets messages gather, since `poll` returns at once while there are any.
const NAP: Duration = Duration::from_micros(100);
const MAX_BYTES: usize = 256 << 20;
/// How often to look again for a stack, which can wait behind a message that is being written.
const RETRIES: u32 = 100;

pub struct Inbox {
    store: Mutex<Store>,
    images: Option<Arc<Images>>,
}

struct Store {
    ring: RingBuf<MapData>,
    /// Whole messages, by handle; `None` for a handle that two stacks have had.
    stacks: HashMap<u64, Option<Arc<[u64]>>>,
    bytes: usize,
    refused: u64,
}

impl Inbox {
    pub fn start(ring: Map, images: Option<Arc<Images>>) -> Result<Arc<Self>> {
        let ring = RingBuf::try_from(ring)?;
        let readable = ring.as_fd().try_clone_to_owned()?;
        let inbox = Arc::new(Self {
            store: Mutex::new(Store {
                ring,
                stacks: HashMap::new(),
                bytes: 0,
                refused: 0,
            }),
            images,
        });
        let weak = Arc::downgrade(&inbox);
        thread::Builder::new().spawn(move || {
            while weak.upgrade().map(|inbox| inbox.catch_up()).is_some() {
                thread::sleep(NAP);
                let _ = poll(&mut [PollFd::new(&readable, PollFlags::IN)], Some(&POLL));
            }
        })?;
        Ok(inbox)
    }

    /// Takes in all that the kernel has sent.
    pub fn catch_up(&self) {
        let store = &mut *lock(&self.store);
        while let Some(message) = store.ring.next() {
            let (words, _) = message.as_chunks();
            let words: Arc<[u64]> = words.iter().copied().map(u64::from_ne_bytes).collect();
            if words.len() < FRAMES {
                continue;
            }
            if words[HANDLE] == 0 {
                if let Some((images, sighting)) = self.images.as_ref().zip(NewImage::parse(&words))
                {
                    images.look_for(sighting);
                }
                continue;
            }
            match store.stacks.entry(words[HANDLE]) {
                Entry::Occupied(known) if known.get().as_ref() == Some(&words) => {}
                Entry::Occupied(mut known) => {
                    known.insert(None);
                    store.refused += 1;
                }
                Entry::Vacant(_) if store.bytes > MAX_BYTES => store.refused += 1,
                Entry::Vacant(new) => {
                    store.bytes += message.len();
                    new.insert(Some(words));
                }
            }
        }
    }

    /// The message that told of a stack.
    pub fn stack(&self, handle: u64) -> Option<Arc<[u64]>> {
        for retry in 0..RETRIES {
            {
                let store = lock(&self.store);
                match store.stacks.get(&handle) {
                    Some(known) => return known.clone(),
                    None if store.bytes > MAX_BYTES => return None,
                    None => {}
                }
            }
            thread::sleep(NAP * retry.min(1));
            self.catch_up();
        }
        None
    }

    pub fn refused(&self) -> u64 {
        self.catch_up();
        lock(&self.store).refused
    }
}
