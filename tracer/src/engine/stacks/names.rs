//! The names of user frames.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tracer_common::stack::UserFrame;

use super::files::Version;
use super::images::{Contents, Image};
use super::lock;
use super::namer::Place;
use super::sandbox::Sandbox;
use tracer_report::model::Frame;

#[derive(Default)]
pub struct UserNames {
    sandbox: Sandbox,
    /// The frames in files, each with the calls that are inlined there before it.
    known: HashMap<UserFrame, Vec<Frame>>,
}

/// 1 for a return address, which is looked up in the call before it.
fn after_call(frame: UserFrame) -> u64 {
    (frame.0 & UserFrame::RETURN != 0).into()
}

impl UserNames {
    /// Also tells whether the frames will always be spelled so.
    pub fn spell(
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
        let mut passing = HashMap::new();
        for (number, places) in unknown {
            match image(number) {
                Some(image) => self.look_up(&image, &places, &mut passing),
                None => passing.extend(
                    places
                        .iter()
                        .map(|&(frame, offset)| (frame, address_in(&"[unknown]".into(), offset))),
                ),
            }
        }
        let mut spelled = Vec::new();
        for frame in frames {
            match (self.known.get(&frame), passing.get(&frame)) {
                (Some(known), _) => spelled.extend_from_slice(known),
                (None, Some(passing)) => spelled.push(passing.clone()),
                (None, None) => spelled.extend(frame.place().err().map(Frame::unnamed)),
            }
        }
        (spelled, passing.is_empty())
    }

    /// Puts in `passing` the frames that may have another name later.
    fn look_up(
        &mut self,
        image: &Image,
        places: &[(UserFrame, u64)],
        passing: &mut HashMap<UserFrame, Frame>,
    ) {
        let module = &image.name;
        match &image.contents {
            Contents::Elf(file, version) => {
                let inside = |&(frame, offset): &(_, u64)| offset.saturating_sub(after_call(frame));
                let offsets: Vec<u64> = places.iter().map(inside).collect();
                let mut found = if Version::of(file) == *version {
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
                let mut map = lock(map);
                if let Err(error) = map.refresh() {
                    image.warn(error);
                }
                for &(frame, offset) in places {
                    let address = map.base + offset;
                    let spelled = match map.functions.at(address.wrapping_sub(after_call(frame))) {
                        Some((start, name)) => Frame {
                            function: Some(name),
                            ..address_in(module, address.wrapping_sub(start))
                        },
                        None => address_in(module, address),
                    };
                    passing.insert(frame, spelled);
                }
            }
            Contents::Unreachable(_) => {
                image.warn("it was gone, or out of reach, before it could be opened");
                let unnamed = |&(frame, offset)| (frame, address_in(module, offset));
                passing.extend(places.iter().map(unnamed));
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
