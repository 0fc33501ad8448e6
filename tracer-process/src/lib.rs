//! All that tracer knows about processes and their files, and about the kernel's own symbols.
//!
//! Two users share it. The compiler asks where probes go ([`ProbeFinder`]). The engine asks for
//! unwind tables ([`unwind`]) and for the names of frames ([`frames`]). Both read a file with the
//! same [`elf`] reader and find its debug file in the same way, so a function that has a name in a
//! stack can be probed by that name.
//!
//! The files belong to traced programs, so any of them may be malformed or made to harm us.

mod arch;
mod demangle;
pub mod elf;
pub mod files;
pub mod frames;
pub mod kallsyms;
pub mod kernel;
pub mod proc;
pub mod program;
mod sites;
#[cfg(test)]
mod tests;
pub mod unwind;

pub use self::sites::{LateFinder, NewFile, ProbeFinder, Version};
