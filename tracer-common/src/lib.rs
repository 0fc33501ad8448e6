//! The contract between the code that runs in the kernel and the consumer that reads its
//! results: what a record or an aggregation looks like in memory, and what it means.

pub mod action;
pub mod aggregation;
pub mod buckets;
pub mod format;
pub mod manifest;
pub mod options;
pub mod probe;
pub mod record;
pub mod stack;
pub mod state;
pub mod usage;
pub mod value;
