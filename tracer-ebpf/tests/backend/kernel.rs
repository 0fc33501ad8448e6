//! Runs a module on the kernel.

use aya::maps::Array;
use aya::programs::{RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Ebpf, EbpfLoader};
use tracer_ebpf::backend::assemble;
use tracer_ebpf::ir::Module;

use crate::sketch::MEMORY_BYTES;

/// Whether programs can be loaded. If not, the test is skipped, or fails in CI.
pub fn available() -> bool {
    let root = rustix::process::geteuid().is_root();
    if !root {
        let in_ci = std::env::var_os("CI").is_some_and(|value| value == "true");
        assert!(!in_ci, "loading eBPF needs root");
        eprintln!("skipped: loading eBPF needs root");
    }
    root
}

pub struct Kernel(EbpfLoader<'static>);

pub struct Loaded {
    pub ebpf: Ebpf,
    pub listing: String,
}

impl Kernel {
    pub fn new() -> Self {
        let mut loader = EbpfLoader::new();
        loader.btf(None).allow_unsupported_maps();
        Self(loader)
    }

    pub fn load(&mut self, module: Module) -> Loaded {
        let mut listing = String::new();
        let object = assemble(module, Some(&mut listing)).unwrap_or_else(|error| panic!("{error}"));
        let mut ebpf = self.0.load(&object).unwrap();
        for (_, program) in ebpf.programs_mut() {
            let program: &mut RawTracePoint = program.try_into().unwrap();
            if let Err(error) = program.load() {
                panic!("{listing}\n{error}");
            }
        }
        Loaded { ebpf, listing }
    }
}

impl Loaded {
    pub fn run(&self, program: &str, args: [u64; 12]) -> u32 {
        let program: &RawTracePoint = self.ebpf.program(program).unwrap().try_into().unwrap();
        let options = RawTracePointRunOptions { args, cpu: None };
        program.test_run(options).unwrap().return_value
    }

    pub fn memory(&self) -> Vec<u8> {
        let map = self.ebpf.map(".bss.memory").unwrap();
        let array: Array<_, [u8; MEMORY_BYTES]> = map.try_into().unwrap();
        array.get(&0, 0).unwrap().to_vec()
    }

    pub fn output(&self, index: usize) -> u64 {
        u64::from_le_bytes(self.memory().as_chunks().0[index])
    }
}
