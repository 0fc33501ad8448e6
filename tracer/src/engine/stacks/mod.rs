//! Turns the kernel side's handles for stacks and symbols into named frames.

mod maps;
mod named;

use std::cell::OnceCell;
use std::sync::Arc;

use anyhow::{Context, Result};
use tracer_common::frame::{Frame, Frames};
use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::stack::{self, Ending, UserFrame, stack_message};
use tracer_common::value::Handle;
use tracer_process::frames::Symbolizer;
use tracer_process::kallsyms::KernelSymbols;
use tracer_process::program::Expected;
use tracer_process::stacks::Collector;
use tracer_report::model::Value;
use tracer_report::notice::{Notice, Notices, Topic, counted};
use tracer_sys::map::RawMap;

pub use self::maps::Maps;
use self::named::Named;
use super::consume::Reference;
use super::kernel::Probes;
use super::lock;
use super::target::Target;

pub struct Stacks {
    collector: Option<Arc<Collector>>,
    counts: Option<RawMap>,
    kernel: OnceCell<KernelSymbols>,
    user: Symbolizer,
    named: Named,
    notices: Notices,
}

impl Stacks {
    pub fn start(mut maps: Option<Maps>, probes: &Arc<Probes>, notices: &Notices) -> Result<Self> {
        let (warnings, counts) = (
            notices.clone(),
            maps.as_mut().and_then(|it| it.counts.take()),
        );
        let collector = maps.map(|mut maps| {
            maps.probes = Arc::downgrade(probes);
            Collector::start(Box::new(maps), Arc::new(move |it| warnings.warn(it)))
        });
        Ok(Self {
            collector: collector.transpose().context("cannot prepare for stacks")?,
            counts,
            kernel: OnceCell::new(),
            user: Symbolizer::default(),
            named: Named::default(),
            notices: notices.clone(),
        })
    }

    /// Builds the tables that the target's very first stacks will need.
    pub fn prepare(&self, target: Option<&Target>) {
        if let Some(collector) = &self.collector {
            collector.preload(match target {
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
                source: None,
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
        if let Some((collector, (number, offset))) =
            self.collector.as_ref().zip(frame.instruction())
            && (collector.image(number)).is_some_and(|it| self.user.is_outside(&it, offset))
        {
            // In several processes, it has had several addresses.
            let shared = || Frame {
                offset: Some(offset),
                ..Frame::marker("[data]")
            };
            return collector
                .address_of(frame)
                .map_or_else(shared, Frame::unnamed);
        }
        let image = |number| self.collector.as_ref()?.image(number);
        let (mut frames, _) = self.user.name(&[frame.0], &image);
        frames.pop().unwrap_or_default()
    }

    fn stack(&mut self, handle: u64) -> Frames {
        match handle {
            stack::EMPTY => return [].into(),
            stack::LOST => return self.named.share([Frame::marker("[lost]")]),
            _ => {}
        }
        let Some((words, collector)) =
            (self.collector.as_ref()).and_then(|it| Some((it.stack(handle)?, it)))
        else {
            return self.named.share([Frame::marker("[lost]")]);
        };
        if let Some(frames) = self.named.get(handle) {
            return frames;
        }
        let (shape, addresses) = (words[stack_message::SHAPE], &words[stack_message::FRAMES..]);
        let ((mut frames, is_final), ending) = if shape & stack_message::KERNEL == 0 {
            let ending = shape & stack_message::DEPTH_MASK;
            (
                collector.name(addresses, ending == Ending::Whole as u64, &mut self.user),
                ending,
            )
        } else {
            let (frames, ending) = self.kernel().stack(addresses, shape);
            ((frames, true), ending as u64)
        };
        if ending == Ending::Incomplete as u64 {
            frames.push(Frame::marker("[incomplete]"));
        } else if ending == Ending::Truncated as u64 {
            frames.push(Frame::marker("[truncated]"));
        }
        let frames = self.named.share(frames);
        if is_final {
            self.named.add(handle, &frames);
        }
        frames
    }

    /// See [`Collector::release`].
    pub fn release(&self, named_until_ns: u64) {
        (self.collector.iter()).for_each(|it| it.release(named_until_ns));
    }

    /// If so, which stacks are lost shows only as they are named.
    pub fn may_be_lost(&self) -> bool {
        (self.collector.as_ref()).is_some_and(|it| it.has_dropped_stacks())
    }

    /// The stacks that the kernel sent and we could not keep, or could not tell apart.
    pub fn lost(&self) -> Option<Lost> {
        let fate = "dropped: there were too many different stacks to keep; take fewer frames";
        let missed = self.collector.as_ref()?.missed();
        (missed > 0).then(|| Loss::new(LossKind::Stacks, "stack[s]", fate).times(missed, None))
    }

    /// Says what share of the user stacks is not whole, if any is.
    pub fn totals(&self) -> Result<Vec<Notice>> {
        let mut notices = Vec::new();
        let Some((counts, collector)) = self.counts.as_ref().zip(self.collector.as_ref()) else {
            return Ok(notices);
        };
        let words = counts.get(0).context("cannot read the counts of stacks")?;
        let sum = |ending: Ending| -> u64 {
            let own = words.iter().skip(ending as usize);
            own.step_by(stack::COUNTS_STRIDE as usize / 8).sum()
        };
        let mut counts = [Ending::Whole, Ending::Incomplete, Ending::Truncated].map(sum);
        collector.correct(&mut counts);
        let total: u64 = counts.iter().sum();
        for (ending, what) in [
            (Ending::Incomplete, "stopped early, marked [incomplete]"),
            (
                Ending::Truncated,
                "reached the depth limit, marked [truncated]; raise -x ustackframes",
            ),
        ] {
            let count = counts[ending as usize];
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
