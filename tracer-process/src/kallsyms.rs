//! The kernel's symbols, from `/proc/kallsyms`.

use std::cell::OnceCell;

use tracer_common::frame::{Frame, FrameKind};
use tracer_common::process::KernelSymbol;
use tracer_common::stack::stack_message::{CHOSEN_DEPTH, DEPTH_MASK, SAMPLED, STRIPPED};
use tracer_common::stack::{Ending, MAX_KERNEL_FRAMES, TRACING_FRAMES, is_tracing_function};

/// The list gives no sizes. An address this far past a symbol is not in it.
const MAX_SIZE: u64 = 1 << 17;

pub struct KernelSymbols {
    list: String,
    /// The most frames that the kernel gives.
    deepest: u32,
    /// In order: each address that is not hidden, and where in `list` its line is.
    index: OnceCell<Vec<(u64, usize)>>,
}

fn symbol(line: &str) -> Option<KernelSymbol<'_>> {
    let mut words = line.split_ascii_whitespace();
    Some(KernelSymbol {
        address: u64::from_str_radix(words.next()?, 16).ok()?,
        is_code: matches!(words.next()?, "t" | "T" | "w" | "W"),
        name: words.next()?,
        module: (words.next()).map_or("vmlinux", |module| module.trim_matches(['[', ']'])),
    })
}

impl KernelSymbols {
    pub fn read() -> Self {
        let limit = crate::proc::text("/proc/sys/kernel/perf_event_max_stack");
        let limit = limit.ok().and_then(|text| text.trim().parse().ok());
        Self {
            deepest: MAX_KERNEL_FRAMES.min(limit.unwrap_or(u32::MAX)),
            ..Self::parse(crate::proc::text("/proc/kallsyms").unwrap_or_default())
        }
    }

    pub fn parse(list: String) -> Self {
        Self {
            list,
            deepest: MAX_KERNEL_FRAMES,
            index: OnceCell::new(),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.list.lines().filter_map(symbol)
    }

    /// Whether the kernel shows us no address.
    pub fn are_hidden(&self) -> bool {
        self.index().is_empty()
    }

    fn index(&self) -> &[(u64, usize)] {
        self.index.get_or_init(|| {
            let (mut index, mut position) = (Vec::new(), 0);
            for line in self.list.split_inclusive('\n') {
                if let Some((digits, _)) = line.split_once(' ')
                    && let Ok(address @ 1..) = u64::from_str_radix(digits, 16)
                {
                    index.push((address, position));
                }
                position += line.len();
            }
            index.sort_unstable();
            index
        })
    }

    pub fn at(&self, address: u64) -> Frame {
        self.find(address, address)
            .unwrap_or_else(|| Frame::unnamed(address))
    }

    /// The frame for `address`, in the symbol that holds `inside`.
    fn find(&self, inside: u64, address: u64) -> Option<Frame> {
        let after = self.index().partition_point(|&(start, _)| start <= inside);
        let &(start, position) = self.index()[..after].last()?;
        let found =
            symbol(self.list[position..].lines().next()?).filter(|_| inside - start < MAX_SIZE)?;
        Some(Frame {
            module: Some(found.module.into()),
            function: Some(found.name.into()),
            offset: Some(address - start),
            kind: FrameKind::Kernel,
            source: None,
        })
    }

    /// The frames of a stack of this shape, without those of the tracing itself.
    pub fn stack(&self, addresses: &[u64], shape: u64) -> (Vec<Frame>, Ending) {
        let sampled = shape & SAMPLED != 0;
        let frames = addresses.iter().enumerate().map(|(index, &address)| {
            let returns = index > 0 || !sampled;
            self.find(address.saturating_sub(returns.into()), address)
                .unwrap_or_else(|| Frame::unnamed(address))
        });
        let mut frames: Vec<_> = frames.collect();
        if !sampled {
            // Programs are named only if `bpf_jit_kallsyms` is set.
            let is_ordinary = |frame: &Frame| {
                (frame.function.as_deref()).is_some_and(|name| !is_tracing_function(name))
            };
            let mut top = frames.iter().take(TRACING_FRAMES as usize + 1);
            let tracing = top.position(is_ordinary).unwrap_or(0);
            frames.drain(..tracing);
        }
        let depth = (shape & DEPTH_MASK) as usize;
        // The kernel's limit counts the frames that it skipped.
        let skipped = TRACING_FRAMES * u32::from(shape & STRIPPED != 0);
        let is_at_limit = addresses.len() + skipped as usize >= self.deepest as usize;
        let is_too_deep = frames.len() > depth || is_at_limit;
        let satisfied = shape & CHOSEN_DEPTH != 0 && frames.len() >= depth;
        frames.truncate(depth);
        match is_too_deep && !satisfied {
            true => (frames, Ending::Truncated),
            false => (frames, Ending::Whole),
        }
    }
}
