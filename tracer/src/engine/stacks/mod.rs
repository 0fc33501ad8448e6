//! The consumer's half of stacks and symbols: see [`tracer_common::stack`].
//!
//! Three threads work beside the trace, so that a slow file holds up nothing else. One reads
//! [`news`] from the kernel, one finds the [`images`] that it tells of while their processes
//! live, and one builds their unwind [`tables`]. Names are looked up only when they are printed.

mod elf;
mod files;
mod images;
mod kallsyms;
mod namer;
mod names;
mod news;
mod perf_map;
mod preload;
mod rules;
mod sandbox;
mod tables;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use tracer_common::stack::{self, Ending, UserFrame, stack_message};
use tracer_common::value::Handle;

use self::images::Images;
use self::kallsyms::KernelSymbols;
use self::names::UserNames;
use self::news::News;
use super::kernel::{Probes, raw_map};
use super::target::Target;
use crate::engine::consume::Reference;
use crate::sys::map::RawMap;
use tracer_report::model::{Frame, Value};
use tracer_report::notice;
use tracer_report::notice::counted;

/// The maps that the program has for its stacks: none, if it takes none.
pub struct Maps {
    ring: Option<Map>,
    tables: Option<Map>,
    nodes: Option<Map>,
    answer: Option<RawMap>,
    counts: Option<RawMap>,
}

impl Maps {
    pub fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let section = |name| ebpf.map(name).map(|_| raw_map(ebpf, name)).transpose();
        Ok(Self {
            answer: section(stack::ANSWER)?,
            counts: section(stack::COUNTS)?,
            ring: ebpf.take_map(stack::RING),
            tables: ebpf.take_map(stack::TABLES),
            nodes: ebpf.take_map(stack::NODES),
        })
    }
}

pub struct Stacks {
    news: Option<Arc<News>>,
    images: Option<Arc<Images>>,
    counts: Option<RawMap>,
    kernel: OnceCell<KernelSymbols>,
    user: UserNames,
    spelled: HashMap<u64, Arc<[Frame]>>,
}

impl Stacks {
    pub fn start(maps: Maps, probes: &Arc<Probes>) -> Result<Self> {
        let images = (maps.answer.zip(maps.tables))
            .map(|(answer, tables)| Images::start(probes, answer, tables, maps.nodes))
            .transpose()
            .context("cannot prepare for user stacks")?;
        let news = (maps.ring.map(|ring| News::start(ring, images.clone())))
            .transpose()
            .context("cannot prepare for stacks")?;
        Ok(Self {
            news,
            images,
            counts: maps.counts,
            kernel: OnceCell::new(),
            user: UserNames::default(),
            spelled: HashMap::new(),
        })
    }

    /// Builds the tables that the target's very first stacks will need.
    pub fn prepare(&self, target: Option<&Target>) {
        if let Some(images) = self.images.as_ref().filter(|images| images.unwinds()) {
            preload::run(images, target);
        }
    }

    pub fn resolve(&mut self, reference: Reference, bits: u64) -> Value<'static> {
        use Handle::*;
        let (frame, handle) = match reference {
            Reference::Handle(KernelStack | UserStack) => return Value::Stack(self.stack(bits)),
            Reference::UserAddress => return Value::Symbol(Frame::unnamed(bits).into()),
            Reference::KernelAddress => return Value::Symbol(self.kernel().at(bits).into()),
            Reference::Handle(handle @ (KernelFunction | KernelModule)) => {
                (self.kernel().at(bits), handle)
            }
            Reference::Handle(handle) => (self.user_symbol(UserFrame(bits)), handle),
        };
        let frame = match handle {
            KernelFunction | UserFunction if frame.function.is_some() => Frame {
                offset: None,
                ..frame
            },
            KernelModule | UserModule if frame.module.is_some() => Frame {
                module: frame.module,
                ..Frame::default()
            },
            _ => frame,
        };
        Value::Symbol(frame.into())
    }

    fn kernel(&self) -> &KernelSymbols {
        self.kernel.get_or_init(KernelSymbols::read)
    }

    fn user_symbol(&mut self, frame: UserFrame) -> Frame {
        let (mut frames, _) = self.user_frames(&[frame.0]);
        frames.pop().unwrap_or_default()
    }

    /// Also tells whether they will always be spelled so.
    fn user_frames(&mut self, frames: &[u64]) -> (Vec<Frame>, bool) {
        let image = |number| {
            let images = self.images.as_ref()?;
            images.found(number).or_else(|| {
                self.news.as_ref()?.catch_up();
                images.awaited(number)
            })
        };
        self.user.spell(frames, &image)
    }

    fn stack(&mut self, handle: u64) -> Arc<[Frame]> {
        match handle {
            stack::EMPTY => return [].into(),
            stack::LOST => return [marker("[lost]")].into(),
            _ => {}
        }
        let Some(words) = self.news.as_ref().and_then(|news| news.stack(handle)) else {
            return [marker("[lost]")].into();
        };
        if let Some(frames) = self.spelled.get(&handle) {
            return frames.clone();
        }
        let (shape, addresses) = (words[stack_message::SHAPE], &words[stack_message::FRAMES..]);
        let ((mut frames, lasting), ending) = if shape & stack_message::KERNEL == 0 {
            (self.user_frames(addresses), shape)
        } else {
            let (frames, ending) = self.kernel().stack(addresses, shape);
            ((frames, true), ending as u64)
        };
        if ending == Ending::Incomplete as u64 {
            frames.push(marker("[incomplete]"));
        } else if ending == Ending::Truncated as u64 {
            frames.push(marker("[truncated]"));
        }
        let frames: Arc<[Frame]> = frames.into();
        if lasting {
            self.spelled.insert(handle, frames.clone());
        }
        frames
    }

    /// The stacks that the kernel sent and we could not keep, or could not tell apart.
    pub fn lost(&self) -> u64 {
        self.news.as_ref().map_or(0, |news| news.refused())
    }

    /// Says what share of the user stacks is not whole, if any is.
    pub fn report(&self) -> Result<()> {
        let Some(counts) = &self.counts else {
            return Ok(());
        };
        let words = counts.get(0).context("cannot read the counts of stacks")?;
        let sum = |ending: Ending| -> u64 {
            let own = words.iter().skip(ending as usize);
            own.step_by(stack::COUNTS_STRIDE as usize / 8).sum()
        };
        let total = sum(Ending::Whole) + sum(Ending::Incomplete) + sum(Ending::Truncated);
        for (ending, what) in [
            (Ending::Incomplete, "stopped early, marked [incomplete]"),
            (
                Ending::Truncated,
                "reached the depth limit, marked [truncated]",
            ),
        ] {
            let count = sum(ending);
            if count > 0 {
                let share = 100.0 * count as f64 / total as f64;
                let total = counted(total, "user stack");
                notice!("{count} of {total} ({share:.2}%) {what}");
            }
        }
        Ok(())
    }
}

fn marker(text: &str) -> Frame {
    Frame {
        function: Some(text.into()),
        ..Frame::default()
    }
}

/// What these threads share is whole between any two statements.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
