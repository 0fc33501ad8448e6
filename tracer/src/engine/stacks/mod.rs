//! Turns the kernel side's handles for stacks and symbols into named frames. See
//! [`tracer_common::stack`] for what the two sides exchange.
//!
//! Three threads work beside the trace, so that a slow file holds up nothing else. One empties the
//! [`inbox`] of new stacks, one opens the [`images`] that those pass through while their processes
//! still live, and one builds the images' unwind [`tables`]. Names are looked up only when they
//! are printed.

mod images;
mod inbox;
mod tables;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use tracer_common::frame::Frame;
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::stack::{self, Ending, UserFrame, stack_message};
use tracer_common::value::Handle;
use tracer_process::frames::Symbolizer;
use tracer_process::kallsyms::KernelSymbols;
use tracer_process::program::Expected;
use tracer_report::model::Value;
use tracer_report::notice::{Notice, Notices, Topic, counted};

use self::images::Images;
use self::inbox::Inbox;
use super::consume::Reference;
use super::kernel::{Probes, optional_map};
use super::lock;
use super::target::Target;
use tracer_sys::map::RawMap;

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
        Ok(Self {
            answer: optional_map(ebpf, stack::ANSWER)?,
            counts: optional_map(ebpf, stack::COUNTS)?,
            ring: ebpf.take_map(stack::RING),
            tables: ebpf.take_map(stack::TABLES),
            nodes: ebpf.take_map(stack::NODES),
        })
    }
}

pub struct Stacks {
    inbox: Option<Arc<Inbox>>,
    images: Option<Arc<Images>>,
    counts: Option<RawMap>,
    kernel: OnceCell<KernelSymbols>,
    user: Symbolizer,
    /// The stacks whose names are final, by handle.
    named: HashMap<u64, Arc<[Frame]>>,
    notices: Notices,
}

impl Stacks {
    pub fn start(maps: Maps, probes: &Arc<Probes>, notices: &Notices) -> Result<Self> {
        let warnings = notices.clone();
        let warn = Arc::new(move |message| warnings.warn(message));
        let images = (maps.answer.zip(maps.tables))
            .map(|(answer, tables)| Images::start(probes, answer, tables, maps.nodes, warn))
            .transpose()
            .context("cannot prepare for user stacks")?;
        let inbox = (maps.ring.map(|ring| Inbox::start(ring, images.clone())))
            .transpose()
            .context("cannot prepare for stacks")?;
        Ok(Self {
            inbox,
            images,
            counts: maps.counts,
            kernel: OnceCell::new(),
            user: Symbolizer::default(),
            named: HashMap::new(),
            notices: notices.clone(),
        })
    }

    /// Builds the tables that the target's very first stacks will need.
    pub fn prepare(&self, target: Option<&Target>) {
        if let Some(images) = self.images.as_ref().filter(|images| images.unwinds()) {
            images.preload(match target {
                Some(target) => target
                    .command()
                    .map_or(Expected::Process(target.id()), Expected::Command),
                None => Expected::Everything,
            });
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
        self.kernel.get_or_init(|| {
            let symbols = KernelSymbols::read();
            if symbols.are_hidden() {
                self.notices.warn(
                    "kernel frames show as addresses: /proc/kallsyms hides them; \
                     it takes CAP_SYSLOG, and kernel.kptr_restrict below 2",
                );
            }
            symbols
        })
    }

    fn user_symbol(&mut self, frame: UserFrame) -> Frame {
        let (mut frames, _) = self.user_frames(&[frame.0]);
        frames.pop().unwrap_or_default()
    }

    /// Also tells whether their names are final.
    fn user_frames(&mut self, frames: &[u64]) -> (Vec<Frame>, bool) {
        let image = |number| {
            let images = self.images.as_ref()?;
            images.found(number).or_else(|| {
                self.inbox.as_ref()?.catch_up();
                images.awaited(number)
            })
        };
        self.user.name(frames, &image)
    }

    fn stack(&mut self, handle: u64) -> Arc<[Frame]> {
        match handle {
            stack::EMPTY => return [].into(),
            stack::LOST => return [marker("[lost]")].into(),
            _ => {}
        }
        let Some(words) = self.inbox.as_ref().and_then(|inbox| inbox.stack(handle)) else {
            return [marker("[lost]")].into();
        };
        if let Some(frames) = self.named.get(&handle) {
            return frames.clone();
        }
        let (shape, addresses) = (words[stack_message::SHAPE], &words[stack_message::FRAMES..]);
        let ((mut frames, is_final), ending) = if shape & stack_message::KERNEL == 0 {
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
        let frames: Arc<[_]> = frames.into();
        if is_final {
            self.named.insert(handle, frames.clone());
        }
        frames
    }

    /// The stacks that the kernel sent and we could not keep, or could not tell apart.
    pub fn lost(&self) -> Option<Lost> {
        let fate = "dropped: there were too many different stacks to keep; take fewer frames";
        let refused = self.inbox.as_ref()?.refused();
        (refused > 0).then(|| Loss::new(LossKind::Stacks, "stack[s]", fate).times(refused, None))
    }

    /// Says what share of the user stacks is not whole, if any is.
    pub fn totals(&self) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        let Some(counts) = &self.counts else {
            return Ok(notices);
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
                notices.push(Notice::new(
                    Topic::Warning,
                    format!("{count} of {total} ({share:.2}%) {what}"),
                ));
            }
        }
        Ok(notices)
    }
}

fn marker(text: &str) -> Frame {
    Frame {
        function: Some(text.into()),
        ..Frame::default()
    }
}
