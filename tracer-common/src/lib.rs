//! What the other crates must agree on. Most of it is the contract between the code that runs in
//! the kernel and the engine that reads its results: what a record or an aggregation looks like in
//! memory, and what it means. The rest is how people write sizes, times, globs and event names.

pub mod action;
pub mod aggregation;
pub mod blocks;
pub mod breakpoint;
pub mod buckets;
pub mod cgroups;
pub mod clock;
pub mod cost;
pub mod disk;
pub mod follow;
pub mod format;
pub mod frame;
pub mod glob;
pub mod group;
pub mod loss;
pub mod manifest;
pub mod options;
pub mod perf_event;
pub mod pieces;
pub mod probe;
pub mod process;
pub mod quantity;
pub mod record;
pub mod runtime;
pub mod stack;
pub mod state;
pub mod text_file;
pub mod threads;
pub mod usage;
pub mod value;
