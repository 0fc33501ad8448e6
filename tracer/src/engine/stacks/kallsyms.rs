//! The names of kernel addresses.

use std::sync::Arc;

use tracer_common::stack::stack_message::{CHOSEN_DEPTH, DEPTH_MASK, SAMPLED};
use tracer_common::stack::{Ending, MAX_FRAMES, TRACING_FRAMES, is_tracing_function};

use tracer_report::model::Frame;
use tracer_report::notice;

/// The list gives no sizes. An address this far past a symbol is not in it.
const MAX_SIZE: u64 = 1 << 17;

pub struct KernelSymbols {
    list: String,
    /// In order: each address, and where in `list` the rest of its line is.
    index: Vec<(u64, usize)>,
}

impl KernelSymbols {
    pub fn read() -> Self {
        let list = std::fs::read("/proc/kallsyms").unwrap_or_default();
        let symbols = Self::parse(String::from_utf8_lossy(&list).into_owned());
        if symbols.index.is_empty() {
            notice!(
                "kernel frames show as addresses: /proc/kallsyms hides them; \
                 it takes CAP_SYSLOG, and kernel.kptr_restrict below 2"
            );
        }
        symbols
    }

    pub fn parse(list: String) -> Self {
        let (mut index, mut position) = (Vec::new(), 0);
        for line in list.split_inclusive('\n') {
            if let Some((digits, _)) = line.split_once(' ')
                && let Ok(address @ 1..) = u64::from_str_radix(digits, 16)
            {
                index.push((address, position + digits.len()));
            }
            position += line.len();
        }
        index.sort_unstable();
        Self { list, index }
    }

    pub fn at(&self, address: u64) -> Frame {
        self.find(address, address)
            .unwrap_or_else(|| Frame::unnamed(address))
    }

    /// The frame for `address`, in the symbol that holds `inside`.
    fn find(&self, inside: u64, address: u64) -> Option<Frame> {
        let after = self.index.partition_point(|&(start, _)| start <= inside);
        let &(start, position) = self.index[..after].last()?;
        let mut words = self.list[position..].lines().next()?.split_whitespace();
        let function = words.nth(1).filter(|_| inside - start < MAX_SIZE)?;
        let module = words.next().map(|name| name.trim_matches(['[', ']']));
        Some(Frame {
            module: Some(module.unwrap_or("vmlinux").into()),
            function: Some(Arc::from(function)),
            offset: Some(address - start),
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
        let cut = frames.len() > depth || addresses.len() >= MAX_FRAMES as usize;
        let satisfied = shape & CHOSEN_DEPTH != 0 && frames.len() >= depth;
        frames.truncate(depth);
        match cut && !satisfied {
            true => (frames, Ending::Truncated),
            false => (frames, Ending::Whole),
        }
    }
}
