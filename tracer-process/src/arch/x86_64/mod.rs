//! x86-64, with the System V calling convention.

mod decode;
mod operand;
#[cfg(test)]
mod tests;
mod unwind;

use tracer_common::process::Location;

use super::Architecture;

pub const ARCHITECTURE: Architecture = Architecture {
    name: "x86-64",
    machine: object::elf::EM_X86_64,
    library_folders: "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib",
    cache_flags: 0x0303,
    longest_instruction: decode::LONGEST as u64,
    decode: decode::decode,
    jump_pointer: decode::jump_pointer,
    program_counter: "ip",
    // `endbr64`
    landing_pad: b"\xf3\x0f\x1e\xfa",
    no_frame: (7, 8),
    c_argument: |index| argument(&["di", "si", "dx", "cx", "r8", "r9"], index),
    go_argument: |index| {
        argument(
            &["ax", "bx", "cx", "di", "si", "r8", "r9", "r10", "r11"],
            index,
        )
    },
    result: Location::register("ax"),
    marker_arguments: |text, distance| {
        let argument = |text| (operand::argument_type(text), operand::parse(text, distance));
        text.split_whitespace().map(argument).collect()
    },
    unwind_rule: unwind::rule,
    // `mov %rsp,%rbp`, and `lea N(%rsp),%rbp`.
    frame_pointer_prologues: &[b"\x48\x89\xe5", b"\x48\x8d\x6c\x24"],
};

/// The arguments that have no register follow the return address on the stack.
fn argument(registers: &[&'static str], index: usize) -> Location {
    match registers.get(index) {
        Some(register) => Location::register(register),
        None => Location::memory("sp", 8 * (index - registers.len() + 1) as i64),
    }
}
