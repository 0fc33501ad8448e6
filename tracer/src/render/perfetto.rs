//! Perfetto traces.

use super::Descriptor;

pub(super) const FORMAT: Descriptor = Descriptor {
    suits: |_| Err("a timeline"),
    ..super::json::FORMAT
};
