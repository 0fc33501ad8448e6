//! Everything that runs in the kernel: a typed D program goes in, an eBPF object file comes out.

pub mod ir;
