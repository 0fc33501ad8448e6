//! Times and sizes as people type them.

pub use tracer_common::quantity::*;
