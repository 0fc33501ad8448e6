//! Named stacks. Rows with the same stack share it, and stacks with the same frame share that.

use std::sync::Arc;

use foldhash::HashMap;
use tracer_common::frame::{Frame, FrameKind, Frames, Source};

/// About so many frames are kept, besides those that rows hold.
const SPARE_FRAMES: usize = 1 << 16;

#[derive(Default)]
pub struct Named {
    /// Those whose names are final, by handle.
    stacks: HashMap<u64, Frames>,
    /// Frames that print alike are equal, though their lines or kinds may differ.
    frames: HashMap<(Frame, Option<Source>, FrameKind), Arc<Frame>>,
    /// The frames of the stacks that the last sweep kept, and of those made since.
    kept: usize,
    added: usize,
}

impl Named {
    pub fn get(&self, handle: u64) -> Option<Frames> {
        self.stacks.get(&handle).cloned()
    }

    pub fn add(&mut self, handle: u64, frames: &Frames) {
        self.stacks.insert(handle, frames.clone());
    }

    pub fn share(&mut self, frames: impl IntoIterator<Item = Frame>) -> Frames {
        // The more that a sweep has to look at, the rarer it is.
        if self.added > SPARE_FRAMES + self.kept / 4 {
            self.stacks.retain(|_, it| Arc::strong_count(it) > 1);
            self.frames.retain(|_, it| Arc::strong_count(it) > 1);
            let in_stacks: usize = self.stacks.values().map(|it| it.len()).sum();
            (self.kept, self.added) = (in_stacks.max(self.frames.len()), 0);
        }
        let shared = Frames::from_iter(frames.into_iter().map(|it| self.share_frame(it)));
        self.added += shared.len();
        shared
    }

    fn share_frame(&mut self, mut frame: Frame) -> Arc<Frame> {
        let (source, kind) = (frame.source.take(), frame.kind);
        let entry = self.frames.entry((frame, source, kind));
        let shared = entry.or_insert_with_key(|(frame, source, _)| {
            let source = source.clone();
            Arc::new(Frame {
                source,
                ..frame.clone()
            })
        });
        shared.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_stacks_in_use_outlast_many_others() {
        let mut named = Named::default();
        let mut add = |handle: u64| {
            let frames = named.share((0..64).map(|at| Frame::unnamed(64 * handle + at)));
            named.add(handle, &frames);
            frames
        };
        let held = add(0);
        (1..10_000).for_each(|handle| drop(add(handle)));
        assert!(Arc::ptr_eq(&named.get(0).unwrap(), &held));
        assert!(named.get(1).is_none() && named.get(9_999).is_some());
        assert!(named.frames.len() < 2 * SPARE_FRAMES);
    }

    #[test]
    fn a_frame_is_shared_unless_its_line_differs() {
        let at = |line| Frame {
            source: Some(Source {
                file: "a.c".into(),
                line,
            }),
            ..Frame::marker("inlined")
        };
        let frames = Named::default().share([1, 2, 1].map(at));
        assert!(Arc::ptr_eq(&frames[0], &frames[2]));
        assert_eq!(frames[1].source, at(2).source);
    }
}
