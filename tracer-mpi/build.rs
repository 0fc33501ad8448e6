//! Builds `library/` as a shared library. It needs no MPI, and no particular C library.

use std::env;
use std::path::PathBuf;

const FLAGS: &str = "-shared -fPIC -O2 -g0 -s -std=gnu11 -Wall -Wno-missing-field-initializers -nostdlib -fno-stack-protector \
    -U_FORTIFY_SOURCE -fvisibility=hidden -ftls-model=initial-exec -Wl,-z,lazy";

fn main() {
    println!("cargo::rerun-if-changed=library");
    let result = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it")).join("library.so");
    let mut build = cc::Build::new();
    build.flag_if_supported("-mno-outline-atomics");
    let mut compiler = build.get_compiler().to_command();
    let arguments = Vec::from_iter(
        compiler
            .get_args()
            .filter(|it| *it != "-static")
            .map(Into::<PathBuf>::into),
    );
    compiler = std::process::Command::new(compiler.get_program());
    compiler.args(arguments).args(FLAGS.split_whitespace());
    compiler.args(
        ["abi", "calls", "comms", "frames", "messages", "wrappers"]
            .map(|it| format!("library/{it}.c")),
    );
    let status = compiler.arg("-o").arg(result).status();
    assert!(
        status.expect("a C compiler").success(),
        "cannot build the library for MPI"
    );
}
