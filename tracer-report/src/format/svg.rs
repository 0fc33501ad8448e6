//! SVG: a flame graph if the script weighs stacks, and otherwise a heat map.

use super::{heat_map, profile};
use crate::sink::Descriptor;

pub const FORMAT: Descriptor = Descriptor {
    suits: |outline| {
        (profile::FLAME.suits)(outline)
            .or((heat_map::FORMAT.suits)(outline))
            .or(Err("a histogram, or a count() or sum() by stack"))
    },
    open: |outline, page| match (profile::FLAME.suits)(outline) {
        Ok(()) => (profile::FLAME.open)(outline, page),
        Err(_) => (heat_map::FORMAT.open)(outline, page),
    },
    ..heat_map::FORMAT
};
