//! The stacks that have been received, by their handles.
//!
//! They are kept in two generations. To start a new one, the old one is dropped, and the kernel side
//! is made to send again whatever it still meets. That loses nothing once every handle from before the
//! young one has been named. But a script can keep a handle in a variable for as long as it likes,
//! and then the old one is dropped only when the young one is full.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use tracer_common::runtime;
use tracer_common::stack::stack_message;

use super::replay::StackCopy;

pub const MAX_BYTES: usize = 256 << 20;
/// Fewer bytes of new stacks than this are not worth a new generation.
const SPARE_BYTES: usize = 256 << 10;
/// Longer than a probe takes from making a handle to handing it over.
const MARGIN_NS: u64 = 1_000_000_000;

pub struct Store {
    /// Whole messages; `None` for a handle that two stacks have had.
    young: HashMap<u64, Option<Arc<[u64]>>>,
    old: HashMap<u64, Option<Arc<[u64]>>>,
    /// Of the young generation.
    bytes: usize,
    /// The part of `bytes` that came from the old generation.
    carried: usize,
    limit: usize,
    generation: u64,
    /// When the young generation began.
    began_ns: u64,
    /// Whether stacks have been dropped that may yet be asked for.
    pub has_overflowed: bool,
    pub images: HashMap<u32, Use>,
    /// The copies of which more pieces are to come, and the handles of those that are queued.
    pub arriving: HashMap<u64, Box<StackCopy>>,
    pub replaying: HashSet<u64>,
    /// The words in all of those.
    pub copied: usize,
    /// How many replays have reached each [`tracer_common::stack::Ending`].
    pub endings: [u64; 3],
    /// How often a stack had the handle of another, or was asked for and not there.
    pub missed: u64,
    pub has_stalled: bool,
}

/// What the stacks have needed of an image.
pub struct Use {
    pub offsets: HashSet<u64>,
    pub last: Instant,
    generation: u64,
}

impl Store {
    pub fn new(limit: usize) -> Self {
        Self {
            young: HashMap::new(),
            old: HashMap::new(),
            bytes: 0,
            carried: 0,
            limit,
            generation: 0,
            began_ns: 0,
            has_overflowed: false,
            images: HashMap::new(),
            arriving: HashMap::new(),
            replaying: HashSet::new(),
            copied: 0,
            endings: [0; _],
            missed: 0,
            has_stalled: false,
        }
    }

    pub fn add(&mut self, handle: u64, message: Arc<[u64]>) {
        match self.get(handle) {
            None => self.replace(handle, message),
            Some(known) if known.as_ref() == Some(&message) => {}
            Some(_) => {
                self.young.insert(handle, None);
                self.missed += 1;
            }
        }
    }

    /// It is kept as a message whose last word is the address, or 0 once there have been several.
    pub fn add_symbol(&mut self, frame: u64, address: u64) {
        let earlier = self.get(frame).flatten().and_then(|it| it.last().copied());
        if earlier.is_none_or(|it| it != address && it != 0) {
            let address = if earlier.is_some() { 0 } else { address };
            self.replace(frame, [frame, stack_message::SYMBOL, frame, address].into());
        }
    }

    pub fn replace(&mut self, handle: u64, message: Arc<[u64]>) {
        let (shape, now) = (message[stack_message::SHAPE], Instant::now());
        let frames = match &message[stack_message::FRAMES..] {
            _ if shape & stack_message::KERNEL != 0 => &[],
            [frame, _address] if shape == stack_message::SYMBOL => &[*frame][..],
            all => all,
        };
        for (frame, note) in runtime::frames(frames) {
            let Some((image, offset)) = frame.instruction() else {
                continue;
            };
            let used = self.images.entry(image).or_insert_with(|| Use {
                offsets: HashSet::new(),
                last: now,
                generation: 0,
            });
            used.offsets.extend(note.is_none().then_some(offset));
            (used.last, used.generation) = (now, self.generation);
        }
        self.charge(size_of_val(&*message));
        self.young.insert(handle, Some(message));
    }

    /// Counts other memory that goes when the young generation does.
    pub fn charge(&mut self, bytes: usize) {
        self.bytes += bytes;
    }

    /// Whatever is asked for is young again.
    pub fn get(&mut self, handle: u64) -> Option<Option<Arc<[u64]>>> {
        match self.old.remove(&handle) {
            Some(Some(message)) => {
                self.carried += size_of_val(&*message);
                self.replace(handle, message)
            }
            Some(None) => _ = self.young.insert(handle, None),
            None => {}
        }
        self.young.get(&handle).cloned()
    }

    pub fn is_full(&self) -> bool {
        self.bytes > self.limit / 2
    }

    /// Whether the old generation is worth dropping, and can be, if all handles that were made
    /// before this time have been named. Stacks in use must then be sent again, so that waits until
    /// most are new.
    pub fn is_spent(&self, named_until_ns: u64) -> bool {
        self.bytes > 2 * self.carried + SPARE_BYTES && self.began_ns + MARGIN_NS < named_until_ns
    }

    pub fn age(&mut self, now_ns: u64) {
        self.has_overflowed |= self.is_full() && !self.old.is_empty();
        self.old = std::mem::take(&mut self.young);
        self.images.retain(|_, it| it.generation == self.generation);
        (self.bytes, self.carried) = (0, 0);
        (self.generation, self.began_ns) = (self.generation + 1, now_ns);
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::stack::UserFrame;

    use super::*;

    fn message(handle: u64, image: u64) -> Arc<[u64]> {
        [handle, 0, image << UserFrame::IMAGE_SHIFT | handle].into()
    }

    #[test]
    fn stacks_in_use_outlive_any_number_of_others() {
        let mut store = Store::new(24 * 100);
        (2..=4).for_each(|handle| store.add(handle, message(handle, handle)));
        for handle in 10..10_000 {
            store.add(handle, message(handle, handle));
            if store.is_full() {
                store.age(0);
                store.add(2, message(2, 2));
                store.get(3);
            }
        }
        for (handle, is_kept) in [(2, true), (3, true), (4, false), (9999, true)] {
            let expected = is_kept.then(|| Some(message(handle, handle)));
            assert_eq!(store.get(handle), expected);
            assert_eq!(store.images.contains_key(&(handle as u32)), is_kept);
        }
        assert!(store.young.len() + store.old.len() <= 102 && store.images.len() <= 102);
        assert!(store.has_overflowed);
    }

    #[test]
    fn a_generation_is_spent_once_it_is_named_and_most_stacks_are_new() {
        let mut store = Store::new(MAX_BYTES);
        let add = |store: &mut Store, handles: std::ops::Range<u64>| {
            handles.for_each(|handle| store.add(handle, message(handle, 1)));
        };
        add(&mut store, 2..100);
        assert!(!store.is_spent(u64::MAX));
        add(&mut store, 2..20_000);
        assert!(store.is_spent(u64::MAX));
        store.age(5 * MARGIN_NS);
        add(&mut store, 2..40_000);
        assert!(!store.is_spent(u64::MAX));
        add(&mut store, 2..60_000);
        assert!(!store.is_spent(5 * MARGIN_NS) && store.is_spent(7 * MARGIN_NS));
        store.age(7 * MARGIN_NS);
        assert!(!store.has_overflowed);
    }

    #[test]
    fn a_symbol_at_two_addresses_has_neither_and_is_no_loss() {
        let (mut store, frame) = (Store::new(MAX_BYTES), 1 << UserFrame::IMAGE_SHIFT);
        let addresses = [7, 7, 8, 7].map(|address| {
            store.add_symbol(frame, address);
            store.get(frame).flatten().unwrap()[3]
        });
        assert_eq!((addresses, store.missed), ([7, 7, 0, 0], 0));
    }

    #[test]
    fn a_handle_of_two_stacks_means_neither() {
        let mut store = Store::new(0);
        store.add(2, message(2, 1));
        store.age(0);
        store.add(2, message(2, 5));
        store.add(2, message(2, 1));
        assert_eq!(store.get(2), Some(None));
    }
}
