//! The whole compiler, from D to instructions, against saved kernel types and a made-up machine.
//! Nothing here needs root or reads the running kernel.
//!
//! - `UPDATE_EXPECT=1 cargo test -p tracer-ebpf --test codegen` rewrites `snapshots/`.
//! - With `TRACER_LISTINGS=FOLDER`, every full listing is also written there. To see what lies
//!   behind a changed hash, do that before and after the change, and compare with `diff -r`.
//! - [`trim`] says how to refresh the saved types.

mod architectures;
mod case;
mod checks;
mod machine;
mod one_liners;
mod snapshots;
mod tools;
mod trim;
