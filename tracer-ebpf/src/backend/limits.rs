//! The kernel's limits on a program, reported before the verifier does so in its own words.

use std::collections::HashSet;

use super::isa::{Insn, STACK_LIMIT, Symbol};
use super::{Compiled, Error};
use crate::ir::Program;

const MAX_FUNCTIONS: usize = 256;
const MAX_MAPS: usize = 64;
/// The most branches that the verifier will queue to explore later.
const MAX_BRANCHES: usize = 8000;
/// The verifier gives up after a million steps, and comes to some instructions more than once.
const MAX_INSTRUCTIONS: usize = 300_000;
const MAX_FRAMES: u32 = 8;
/// Linux 6.1 rounds each frame up to a multiple of this, an empty one included.
const FRAME_ROUNDING: u32 = 32;
const LOOP_HELPER: u32 = 181;
/// The kernel saves three registers in the caller's frame when it inlines `bpf_loop`.
const LOOP_BYTES: u32 = 24;

/// `functions` has callees before their callers.
pub(super) fn check(program: &Program, functions: &[Compiled]) -> Result<(), Error> {
    let name = subject(program);
    let references = functions.iter().flat_map(|each| &each.code.references);
    let maps: HashSet<_> = references
        .filter_map(|&(_, symbol)| match symbol {
            Symbol::Map(id) => Some((true, id.0)),
            Symbol::Data(id) => Some((false, id.0)),
            Symbol::Function(_) => None,
        })
        .collect();
    if maps.len() > MAX_MAPS {
        return Err(Error::Limit(format!(
            "the clauses of `{name}` use {} more aggregations and associative arrays than the \
             kernel allows; merge some, and tell them apart by a key",
            maps.len() - MAX_MAPS
        )));
    }
    let branches = |function: &Compiled| {
        let insns = function.code.insns.iter();
        insns
            .filter(|insn| matches!(insn, Insn::Branch(..)))
            .count()
    };
    let length: usize = functions.iter().map(|each| each.code.insns.len()).sum();
    if length > MAX_INSTRUCTIONS || functions.iter().any(|each| branches(each) > MAX_BRANCHES) {
        return Err(Error::Limit(format!(
            "the clauses of `{name}` are too long: the kernel checks about {MAX_INSTRUCTIONS} \
             instructions, and {MAX_BRANCHES} branches in a row; use fewer or shorter clauses \
             on this probe"
        )));
    }
    if functions.len() > MAX_FUNCTIONS {
        return Err(Error::Limit(format!(
            "the clauses of `{name}` need {} functions, and the kernel allows {MAX_FUNCTIONS}; \
             use fewer clauses on this probe",
            functions.len()
        )));
    }
    // The most bytes and the most frames in any chain of calls from each function.
    let mut depths = vec![None; program.functions.len()];
    for function in functions {
        let (mut bytes, mut frames) = (0, 0);
        for callee in function.callees() {
            let (callee_bytes, callee_frames) = depths[callee.0 as usize]
                .ok_or_else(|| Error::Bug(format!("`{}` is recursive", function.name)))?;
            bytes = u32::max(bytes, callee_bytes);
            frames = u32::max(frames, callee_frames);
        }
        let loops = (function.code.insns.iter())
            .any(|insn| matches!(insn, Insn::CallHelper(helper) if helper.number == LOOP_HELPER));
        let own = function.code.stack_bytes + if loops { LOOP_BYTES } else { 0 };
        bytes += own.max(1).next_multiple_of(FRAME_ROUNDING);
        frames += 1;
        if bytes > STACK_LIMIT {
            return Err(out_of_stack(program));
        }
        if frames > MAX_FRAMES {
            return Err(Error::Limit(format!(
                "the clauses of `{name}` nest loops and calls more than {MAX_FRAMES} deep, \
                 which is all that the kernel allows; nest them less deeply"
            )));
        }
        depths[function.id.0 as usize] = Some((bytes, frames));
    }
    Ok(())
}

/// What a program is attached to: its name, without the number that makes that unique.
fn subject(program: &Program) -> &str {
    match program.name.split_once('_') {
        Some((serial, hook)) if serial.ends_with(|c: char| c.is_ascii_digit()) => hook,
        _ => &program.name,
    }
}

pub(super) fn out_of_stack(program: &Program) -> Error {
    Error::Stack(format!(
        "the clauses of `{}` need more than the {STACK_LIMIT} bytes of stack that the kernel \
         allows; split long expressions into several statements",
        subject(program)
    ))
}

pub(super) fn jump_too_far(program: &Program) -> Error {
    Error::Limit(format!(
        "the clauses of `{}` are too long: the kernel cannot jump over more than {} \
         instructions; use fewer or shorter clauses on this probe",
        subject(program),
        i16::MAX
    ))
}
