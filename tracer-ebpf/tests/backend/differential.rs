//! Random programs give the same answers on the kernel as in the interpreter.

use std::{array, env};

use crate::generate::{self, Random};
use crate::interpret::Interpreter;
use crate::kernel::{self, Kernel};

const SEEDS: u64 = 300;
const RUNS: usize = 8;

/// `BACKEND_SEEDS` sets the number of programs.
#[test]
fn random_programs_agree_with_the_interpreter() {
    if !kernel::available() {
        return;
    }
    let seeds = env::var("BACKEND_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let mut kernel = Kernel::new();
    for seed in 0..seeds {
        let mut random = Random(seed);
        let module = generate::module(&mut random);
        let loaded = kernel.load(module.clone());
        let mut interpreter = Interpreter::new(&module);
        for _ in 0..RUNS {
            let arguments = array::from_fn(|_| random.number() as u64);
            assert!(
                loaded.run("test", arguments) == interpreter.run(arguments)
                    && loaded.memory() == interpreter.memory(),
                "seed {seed} differs on {arguments:?}\n{}",
                loaded.listing
            );
        }
    }
}
