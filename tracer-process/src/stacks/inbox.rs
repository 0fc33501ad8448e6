//! Receives the kernel side's messages, and finds the stack that a handle stands for.

use std::sync::{Arc, PoisonError};
use std::thread;
use std::time::Duration;

use tracer_common::clock::monotonic_ns;
use tracer_common::runtime::code_message;
use tracer_common::stack::stack_message::{COPY_SHIFT, FRAMES, HANDLE, PERISHABLE, SHAPE, SYMBOL};
use tracer_common::stack::{Ending, UserFrame, copy_message};

use super::images::NewImage;
use super::replay::StackCopy;
use super::store::Store;
use super::{Collector, Job, PATIENCE};
use crate::lock;

/// How often to look again for a message, which can wait behind one that is being written.
const RETRIES: u32 = 100;
const RETRY_AFTER: Duration = Duration::from_micros(100);
/// 64 MiB, in words.
const MAX_COPIED: usize = 8 << 20;

impl Collector {
    /// Takes in all that the kernel has sent.
    pub(super) fn catch_up(&self) {
        let store = &mut *lock(&self.store);
        self.kernel.receive(&mut |bytes| {
            let (words, _) = bytes.as_chunks();
            let words: Arc<[u64]> = words.iter().copied().map(u64::from_ne_bytes).collect();
            match *words {
                [0, ..] => NewImage::parse(&words)
                    .into_iter()
                    .for_each(|it| self.look_for(it)),
                [copy_message::TAG, handle, address, ref rest @ ..] => {
                    self.add_piece(store, handle, address, rest);
                }
                [_, SYMBOL, frame, address] => store.add_symbol(frame, address),
                [_, code_message::SHAPE, ..] => {
                    store.charge(bytes.len());
                    self.receive_code(&words);
                }
                _ if words.len() < FRAMES => {}
                _ => {
                    if words[SHAPE] >> COPY_SHIFT != 0 {
                        store
                            .arriving
                            .insert(words[HANDLE], StackCopy::new(words.clone()));
                    }
                    if words[SHAPE] & PERISHABLE != 0 {
                        self.name_soon(&words);
                    }
                    store.add(words[HANDLE], words);
                }
            }
        });
        if store.is_full() {
            self.age(store);
        }
    }

    /// Drops old stacks, given that no handle which was made before this time will be asked for again.
    pub fn release(&self, named_until_ns: u64) {
        let store = &mut *lock(&self.store);
        if store.is_spent(named_until_ns) {
            self.age(store);
        }
    }

    fn age(&self, store: &mut Store) {
        (lock(&self.runtimes).values().flatten()).for_each(|it| it.age());
        self.kernel.forget_stacks();
        store.age(monotonic_ns());
    }

    fn add_piece(&self, store: &mut Store, handle: u64, address: u64, words: &[u64]) {
        let Some(mut copy) = store.arriving.remove(&handle) else {
            return;
        };
        if address != copy_message::LAST {
            if store.copied < MAX_COPIED && copy.extend(address, words) {
                store.copied += words.len();
            }
            store.arriving.insert(handle, copy);
            return;
        }
        let (size, images) = (copy.size(), copy.finish(words));
        match self.queue(Job::Replay(copy), &images) {
            true => _ = store.replaying.insert(handle),
            false => store.copied -= size,
        }
    }

    /// The message that told of a stack or a symbol, as [`Store::get`] gives it.
    fn message(&self, handle: u64) -> Option<Option<Arc<[u64]>>> {
        for retry in 0..=RETRIES {
            let store = lock(&self.store);
            let is_busy = |it: &mut Store| !it.has_stalled && it.replaying.contains(&handle);
            let waited = self.replayed.wait_timeout_while(store, PATIENCE, is_busy);
            let (mut store, patience) = waited.unwrap_or_else(PoisonError::into_inner);
            store.has_stalled |= patience.timed_out();
            match store.get(handle) {
                Some(_) if store.arriving.contains_key(&handle) && retry < RETRIES => {}
                known @ Some(_) => return known,
                // There may be millions that have been dropped.
                None if store.has_overflowed && retry > 1 => break,
                None => {}
            }
            drop(store);
            thread::sleep(RETRY_AFTER * retry.min(1));
            self.catch_up();
        }
        None
    }

    /// A stack's shape and frames, as in [`tracer_common::stack::stack_message`].
    pub fn stack(&self, handle: u64) -> Option<Arc<[u64]>> {
        let message = self.message(handle);
        lock(&self.store).missed += u64::from(message.is_none());
        message?
    }

    /// The address that a symbol was made from, unless it has been made from several.
    pub fn address_of(&self, symbol: UserFrame) -> Option<u64> {
        let message = self.message(symbol.0 & !UserFrame::LINE)??;
        message.last().copied().filter(|&it| it != 0)
    }

    /// Whether there have been too many stacks to keep them all.
    pub fn has_dropped_stacks(&self) -> bool {
        lock(&self.store).has_overflowed
    }

    /// How often a stack that was asked for had been dropped, or had the handle of another.
    pub fn missed(&self) -> u64 {
        lock(&self.store).missed
    }

    /// Corrects the kernel side's counts of stacks by [`Ending`], where it took every copied stack
    /// for incomplete.
    pub fn correct(&self, counts: &mut [u64; 3]) {
        self.catch_up();
        let is_busy = |it: &mut Store| !it.has_stalled && !it.replaying.is_empty();
        let waited = (self.replayed).wait_timeout_while(lock(&self.store), PATIENCE, is_busy);
        let (store, _) = waited.unwrap_or_else(PoisonError::into_inner);
        for (ending, &count) in store.endings.iter().enumerate() {
            let incomplete = &mut counts[Ending::Incomplete as usize];
            *incomplete = incomplete.saturating_sub(count);
            counts[ending] += count;
        }
    }
}
