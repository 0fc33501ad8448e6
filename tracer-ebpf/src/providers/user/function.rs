//! The `pid` provider: which functions a description means, and where their breakpoints go.
//!
//! A return probe goes on the function's `ret` instructions, which leaves the stack untouched.
//! Only a function that can leave by a jump gets the kernel's return probe, which replaces the
//! return address.

use std::collections::{BTreeSet, HashSet};

use super::elf::{Function, Symbols};
use super::location::Location;
use super::module::{Module, function_matches};
use super::program::{Kind, Site};
use super::x86::{self, Flow, Instruction};
use crate::kernel::System;
use crate::kernel::arch::{
    ARGUMENT_REGISTERS, GO_ARGUMENT_REGISTERS, RESULT_REGISTER, STACK_POINTER,
};

/// `arg0` to `arg9`.
const ARGUMENTS: usize = 10;
const FRAGMENT_LIMIT: usize = 64;
/// Ends of the names of functions that have no return address, or read it, or keep it for later.
const NEED_RETURN_ADDRESS: [&str; 17] = [
    "_start",
    "_start_user",
    "_start_context",
    "_restore_rt",
    "setjmp",
    "vfork",
    "clone",
    "clone3",
    "getcontext",
    "swapcontext",
    "dlopen",
    "dlmopen",
    "dlsym",
    "dlvsym",
    "mcount",
    "_fentry__",
    "backtrace",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Entry,
    Return,
    Offset(u64),
}

/// The positions of the functions that match. Of several names for one function only the plainest
/// is given, or a glob would count each call several times.
pub fn matching(system: &dyn System, module: &Module, pattern: &str) -> Vec<usize> {
    let functions = &module.symbols(system).functions;
    let matches: Vec<usize> = (0..functions.len())
        .filter(|&index| {
            let function = &functions[index];
            !function.is_fragment()
                && function_matches(pattern, &function.name, module.function_name(system, index))
        })
        .collect();
    let oddness = |&&index: &&usize| {
        let name = &functions[index].name;
        (
            name.bytes().take_while(|&byte| byte == b'_').count(),
            name.len(),
        )
    };
    matches
        .chunk_by(|&a, &b| functions[a].address == functions[b].address)
        .filter_map(|aliases| aliases.iter().min_by_key(oddness).copied())
        .collect()
}

/// None, if it cannot be decoded.
fn instructions(module: &Module, function: &Function) -> Vec<(u64, Instruction)> {
    let code = module.code(function.address, function.size);
    code.and_then(|code| x86::instructions(&code))
        .unwrap_or_default()
}

/// The offsets in a function that can take a probe.
pub fn offsets(module: &Module, function: &Function) -> Vec<u64> {
    let all = instructions(module, function).into_iter();
    all.filter_map(|(offset, it)| it.probeable.then_some(offset))
        .collect()
}

/// Whether a loop in the function starts at its first instruction. Every Go function has one, which
/// is taken only when the stack must grow.
pub fn loops_to_start(module: &Module, function: &Function) -> bool {
    let leads_back = |&(offset, instruction): &(u64, Instruction)| {
        let back = -(offset as i64 + instruction.length as i64);
        matches!(instruction.flow, Flow::Jump { distance, .. } if distance == back)
    };
    !module.headers.is_go && instructions(module, function).iter().any(leads_back)
}

/// The breakpoints for a point in a function, or why there can be none.
pub fn sites(
    module: &Module,
    symbols: &Symbols,
    function: &Function,
    point: Point,
    destructive: bool,
) -> Result<Vec<Site>, &'static str> {
    if function.indirect {
        return Err(
            "it is an indirect function, for which the dynamic linker picks one of several \
                    implementations; probe those, which the library's debug symbols name",
        );
    }
    let site = |kind, address, arguments| Site {
        address,
        semaphore: 0,
        kind,
        arguments,
    };
    let results = |offset| {
        vec![
            Some(Location::constant(offset)),
            Some(Location::register(RESULT_REGISTER)),
        ]
    };
    let start = function.address;
    let check_start = || {
        let code = module.code(start, function.size.clamp(1, 15));
        match code.and_then(|code| x86::decode(&code)) {
            Some(first) if !first.probeable => {
                Err("the kernel cannot put a breakpoint on its first instruction")
            }
            _ => Ok(()),
        }
    };
    match point {
        Point::Entry => check_start().map(|()| vec![site(Kind::Plain, start, parameters(module))]),
        Point::Offset(offset) => Ok(vec![site(
            Kind::Plain,
            start.wrapping_add(offset),
            parameters(module),
        )]),
        Point::Return if module.headers.is_go => Err(
            "Go moves stacks and switches goroutines between threads, so a return probe could \
             crash the program or pair with the wrong call; `entry` probes are safe",
        ),
        Point::Return => {
            if let Some(returns) = returns(module, symbols, function) {
                let at = |address: u64| {
                    site(
                        Kind::Plain,
                        address,
                        results(address.wrapping_sub(start) as i64),
                    )
                };
                return Ok(returns.into_iter().map(at).collect());
            }
            check_start()?;
            check_return_address(symbols, function, destructive)?;
            Ok(vec![site(Kind::AfterReturn, start, results(-1))])
        }
    }
}

fn check_return_address(
    symbols: &Symbols,
    function: &Function,
    destructive: bool,
) -> Result<(), &'static str> {
    let name = &function.name;
    let is_called = |end: &&str| {
        let before = name.strip_suffix(end);
        before.is_some_and(|before| matches!(before.trim_matches('_'), "" | "dl" | "sig" | "libc"))
    };
    if function.size == 0
        || NEED_RETURN_ADDRESS.iter().any(is_called)
        || ["_dl_runtime_", "_dl_tlsdesc", "_Unwind_"]
            .iter()
            .any(|it| name.starts_with(it))
    {
        Err("it is not entered and left as other functions are, \
             so replacing its return address could crash the program")
    } else if symbols.unwinds && !destructive {
        Err(
            "it can leave by a tail call, so its return address would have to be replaced, and an \
             exception or panic passing through would then abort the program; -w accepts that risk",
        )
    } else {
        Ok(())
    }
}

fn parameters(module: &Module) -> Vec<Option<Location>> {
    let registers: &[&str] = if module.headers.is_go {
        &GO_ARGUMENT_REGISTERS
    } else {
        &ARGUMENT_REGISTERS
    };
    let on_stack = (1..).map(|word| Location::memory(STACK_POINTER, 8 * word));
    let all = registers
        .iter()
        .copied()
        .map(Location::register)
        .chain(on_stack);
    all.take(ARGUMENTS).map(Some).collect()
}

/// The addresses of a function's `ret` instructions, if it is sure to return by no other way.
fn returns(module: &Module, symbols: &Symbols, function: &Function) -> Option<Vec<u64>> {
    let (mut returns, mut starts, mut targets) = (Vec::new(), HashSet::new(), BTreeSet::new());
    let mut pieces = vec![function];
    let mut next = 0;
    while let Some(&piece) = pieces.get(next) {
        let (mut previous, mut runs_on) = ([Flow::Next; 2], true);
        for (offset, instruction) in x86::instructions(&module.code(piece.address, piece.size)?)? {
            let address = piece.address.checked_add(offset)?;
            starts.insert(address);
            match instruction.flow {
                // On the first instruction, it could fire before the entry probe.
                Flow::Return if address == function.address || !instruction.probeable => {
                    return None;
                }
                Flow::Return => returns.push(address),
                Flow::JumpByPointer if previous != [Flow::LoadOffset, Flow::AddRegisters] => {
                    return None;
                }
                Flow::Jump { distance, .. } => {
                    let target =
                        address.checked_add_signed(distance + instruction.length as i64)?;
                    let holds = |it: &&Function| target.wrapping_sub(it.address) < it.size;
                    if !pieces.iter().any(holds) {
                        let other = &symbols.functions[symbols.containing(target)?];
                        if !other.is_fragment() || pieces.len() == FRAGMENT_LIMIT {
                            return None;
                        }
                        pieces.push(other);
                    }
                    targets.insert(target);
                }
                _ => {}
            }
            runs_on = match instruction.flow {
                Flow::Next | Flow::LoadOffset | Flow::AddRegisters => true,
                Flow::Jump { conditional, .. } => conditional,
                Flow::Stop => runs_on && instruction.length > 2,
                // A call at the very end is of a function that never returns.
                _ => false,
            };
            previous = [previous[1], instruction.flow];
        }
        if runs_on {
            return None;
        }
        next += 1;
    }
    // A jump into the middle of what we took for an instruction shows data among the code.
    targets
        .iter()
        .all(|target| starts.contains(target))
        .then_some(returns)
}
