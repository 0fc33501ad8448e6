//! D text to a typed program, with diagnostics. This crate does no I/O and knows nothing of eBPF:
//! probes, built-ins and kernel types arrive through [`env::Environment`].

pub mod env;
pub mod hir;
