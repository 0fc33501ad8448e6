//! The events that the kernel names alike on every CPU.

pub use tracer_common::perf_event::*;
