//! The names of user frames.

mod image;
mod lookup;
pub(crate) mod perf_map;
mod sandbox;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError};

use tracer_common::frame::Frame;
use tracer_common::stack::UserFrame;

pub use self::image::{Contents, Image, ImageFile, Sighting, Warn};
use self::lookup::Place;
pub use self::perf_map::PerfMap;
use self::sandbox::Sandbox;
pub use self::sandbox::serve_if_asked;
use crate::files::Version;

/// Names frames, and remembers the names that cannot change.
#[derive(Default)]
pub struct Symbolizer {
    sandbox: Sandbox,
    /// The frames in files, each with the calls that are inlined there before it.
    known: HashMap<UserFrame, Vec<Frame>>,
}

/// 1 for a return address, which is looked up in the call before it.
fn after_call(frame: UserFrame) -> u64 {
    (frame.0 & UserFrame::RETURN != 0).into()
}

impl Symbolizer {
    /// `image` finds an image by its number. Also tells whether the names are final: they are not
    /// if generated code may yet be listed, or a file may yet be found.
    pub fn name(
        &mut self,
        frames: &[u64],
        image: &dyn Fn(u32) -> Option<Arc<Image>>,
    ) -> (Vec<Frame>, bool) {
        let frames = frames.iter().copied().map(UserFrame);
        let mut unknown = BTreeMap::<u32, Vec<_>>::new();
        for frame in frames.clone().filter(|it| !self.known.contains_key(it)) {
            if let Ok((number, offset)) = frame.place() {
                unknown.entry(number).or_default().push((frame, offset));
            }
        }
        let mut provisional = HashMap::new();
        for (number, places) in unknown {
            match image(number) {
                Some(image) => self.look_up(&image, &places, &mut provisional),
                None => provisional.extend(
                    places
                        .iter()
                        .map(|&(frame, offset)| (frame, address_in(&"[unknown]".into(), offset))),
                ),
            }
        }
        let mut named_frames = Vec::new();
        for frame in frames {
            match (self.known.get(&frame), provisional.get(&frame)) {
                (Some(known), _) => named_frames.extend_from_slice(known),
                (None, Some(provisional)) => named_frames.push(provisional.clone()),
                (None, None) => named_frames.extend(frame.place().err().map(Frame::unnamed)),
            }
        }
        (named_frames, provisional.is_empty())
    }

    /// Puts in `provisional` the frames that may have another name later.
    fn look_up(
        &mut self,
        image: &Image,
        places: &[(UserFrame, u64)],
        provisional: &mut HashMap<UserFrame, Frame>,
    ) {
        let module = &image.name;
        match &image.contents {
            Contents::File(file) => {
                let inside = |&(frame, offset): &(_, u64)| offset.saturating_sub(after_call(frame));
                let offsets: Vec<u64> = places.iter().map(inside).collect();
                let mut found = if Version::of(&file.file) == file.version {
                    self.sandbox.look_up(image, file, &offsets).into_iter()
                } else {
                    image.warn("it has been changed since it ran");
                    Vec::new().into_iter()
                };
                for &(frame, offset) in places {
                    let frames = match found.next() {
                        Some(place) => named(module, frame, place),
                        None => vec![address_in(module, offset)],
                    };
                    self.known.insert(frame, frames);
                }
            }
            Contents::Generated(map) => {
                let mut map = map.lock().unwrap_or_else(PoisonError::into_inner);
                if let Err(error) = map.refresh() {
                    image.warn(error);
                }
                for &(frame, offset) in places {
                    let address = map.base + offset;
                    let found = match map.functions.at(address.wrapping_sub(after_call(frame))) {
                        Some((start, name)) => Frame {
                            function: Some(name),
                            ..address_in(module, address.wrapping_sub(start))
                        },
                        None => address_in(module, address),
                    };
                    provisional.insert(frame, found);
                }
            }
            Contents::Unreachable(_) => {
                image.warn("it was gone, or out of reach, before it could be opened");
                let unnamed = |&(frame, offset)| (frame, address_in(module, offset));
                provisional.extend(places.iter().map(unnamed));
            }
        }
    }
}

fn address_in(module: &Arc<str>, address: u64) -> Frame {
    Frame {
        module: Some(module.clone()),
        ..Frame::unnamed(address)
    }
}

fn named(module: &Arc<str>, frame: UserFrame, place: Place) -> Vec<Frame> {
    let here = address_in(module, place.offset.wrapping_add(after_call(frame)));
    let Some(function) = place.function else {
        return vec![here];
    };
    let without_offset = |function: String| Frame {
        module: Some(module.clone()),
        function: Some(function.into()),
        offset: None,
    };
    if let Some(line) = place.line.filter(|_| frame.0 & UserFrame::LINE != 0) {
        let innermost = place.inlined.last().unwrap_or(&function);
        return vec![without_offset(format!("{innermost} ({line})"))];
    }
    let outermost = Frame {
        function: Some(function.into()),
        ..here
    };
    let inlined = place.inlined.into_iter().rev().map(without_offset);
    inlined.chain([outermost]).collect()
}
