//! The colours of a flame graph: a hue for each state of a thread, and a darker shade for the kernel.
//!
//! inferno colours by name, and hides a suffix such as `_[w]`. So the suffix says the state.

use std::hash::{DefaultHasher, Hash, Hasher};

use inferno::flamegraph::color::{Color, PaletteMap};
use tracer_common::frame::Frame;

use super::weights::{Path, Profile};

pub const KEY: &str = "red running, yellow runnable, blue blocked, green waker, dark kernel";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Running,
    Runnable,
    Blocked,
    Waker,
}

impl State {
    pub fn of(profile: &Profile, path: &Path) -> Self {
        let cause = profile
            .label_columns
            .iter()
            .position(|it| it.label == "cause");
        match cause.map_or(&profile.name, |at| &path.labels[at]).as_str() {
            _ if profile.sampled => Self::Running,
            "running" => Self::Running,
            "runnable" | "throttled" => Self::Runnable,
            _ => Self::Blocked,
        }
    }

    /// The state from this frame inwards.
    pub fn at(self, frame: &Frame) -> Self {
        let is_waker = frame.module.is_none()
            && frame
                .function
                .as_deref()
                .is_some_and(|it| it.starts_with("[waker: "));
        if is_waker { Self::Waker } else { self }
    }
}

#[derive(Default)]
pub struct Colours(pub PaletteMap);

impl Colours {
    /// For a name that is no function, such as a process's.
    pub fn plain(&mut self, name: &str) {
        self.0.insert(name, Color::new(205, 205, 205));
    }

    /// Gives the name its suffix and its colour.
    pub fn paint(&mut self, name: &mut String, state: State, is_kernels: bool) {
        let (suffix, [user, kernel]) = match state {
            State::Running => ("", [[250, 130, 105], [215, 85, 55]]),
            State::Runnable => ("_[i]", [[245, 220, 110], [205, 165, 45]]),
            State::Blocked => ("_[j]", [[150, 200, 250], [95, 135, 220]]),
            State::Waker => ("_[w]", [[160, 225, 155], [75, 170, 100]]),
        };
        // Neighbours differ a little, so that their edges show.
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let [red, green, blue] =
            if is_kernels { kernel } else { user }.map(|it: u8| it - (hasher.finish() % 24) as u8);
        name.push_str(suffix);
        self.0.insert(&**name, Color::new(red, green, blue));
    }
}

/// Whether each of a path's frames is the kernel's. Its modules are called only from within it, so
/// its frames run from one in `vmlinux` to the next marker.
pub fn in_kernel(path: &Path) -> impl Iterator<Item = bool> {
    path.frames.iter().scan(false, |is_inside, frame| {
        *is_inside = frame
            .module
            .as_deref()
            .is_some_and(|module| *is_inside || module == "vmlinux");
        Some(*is_inside)
    })
}
