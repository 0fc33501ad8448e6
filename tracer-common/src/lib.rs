//! The contract between the code that runs in the kernel and the consumer that reads its
//! results: what a record or an aggregation looks like in memory, and what it means.

pub mod action;
pub mod aggregation;
pub mod buckets;
pub mod format;
pub mod frame;
pub mod glob;
pub mod manifest;
pub mod options;
pub mod perf_event;
pub mod probe;
pub mod process;
pub mod quantity;
pub mod record;
pub mod stack;
pub mod state;
pub mod usage;
pub mod value;
