//! Probes on functions: which ones a description means, and where their breakpoints go.
//!
//! A return probe goes on the function's `ret` instructions, which leaves the stack untouched.
//! Only a function that can leave by a jump gets the kernel's return probe, which replaces the
//! return address.

use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

use tracer_common::glob;
use tracer_common::probe::ProbeName;
use tracer_common::process::{Location, Pid, Place, Site, UserProbe};
use tracer_common::value::IntType;

use super::{function_matches, site};
use crate::arch::{Flow, Instruction};
use crate::elf::{Function, Symbols};
use crate::program::Module;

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
enum Point {
    Entry,
    Return,
    Offset(u64),
}

pub fn find(module: &Rc<Module>, pid: Pid, description: &ProbeName) -> Vec<UserProbe> {
    let (provider, last) = (format!("pid{pid}"), description.name.as_str());
    let offset = u64::from_str_radix(last.trim_start_matches("0x"), 16).ok();
    // A glob means every instruction too, but only in a function that is named exactly.
    let every_offset = !glob::is_literal(last) && glob::is_literal(&description.function);
    let mut found: Vec<UserProbe> = Vec::new();
    for index in matching(module, &description.function) {
        let mut points = vec![
            ("entry".to_owned(), Point::Entry),
            ("return".to_owned(), Point::Return),
        ];
        if offset.is_some() || every_offset {
            let all = instructions(module, &module.symbols().functions[index]);
            let probeable = all.iter().filter(|(_, it)| it.probeable);
            points.extend(probeable.map(|&(at, _)| (format!("{at:x}"), Point::Offset(at))));
        }
        for (name, point) in points {
            if glob::matches(last, &name) || offset.map(Point::Offset) == Some(point) {
                let name =
                    ProbeName::new(&provider, &module.name, module.function_name(index), &name);
                let module = module.clone();
                found.push((
                    name,
                    Box::new(InFunction {
                        module,
                        index,
                        point,
                    }),
                ));
            }
        }
    }
    found
}

/// The positions of the functions that match. Of several names for one function only the plainest
/// is given, or a glob would count each call several times.
fn matching(module: &Module, pattern: &str) -> Vec<usize> {
    let functions = &module.symbols().functions;
    let matches: Vec<usize> = (0..functions.len())
        .filter(|&index| {
            let function = &functions[index];
            !function.is_fragment()
                && function_matches(pattern, &function.name, module.function_name(index))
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
    code.and_then(|code| module.arch.instructions(&code))
        .unwrap_or_default()
}

struct InFunction {
    module: Rc<Module>,
    /// The function's position among the module's symbols.
    index: usize,
    point: Point,
}

impl Place for InFunction {
    fn argument_types(&self) -> Vec<IntType> {
        Vec::new()
    }

    /// Every Go function has a loop that starts at its first instruction, but takes it only when
    /// the stack must grow.
    fn overcounts(&self) -> bool {
        let (module, function) = (&self.module, &self.module.symbols().functions[self.index]);
        let leads_back = |&(offset, instruction): &(u64, Instruction)| {
            let back = -(offset as i64 + instruction.length as i64);
            matches!(instruction.flow, Flow::Jump { distance, .. } if distance == back)
        };
        self.point == Point::Entry
            && !module.elf.is_go()
            && instructions(module, function).iter().any(leads_back)
    }

    fn sites(&self, destructive: bool) -> Result<Vec<Site>, &'static str> {
        let (module, symbols) = (&*self.module, self.module.symbols());
        let function = &symbols.functions[self.index];
        if function.indirect {
            return Err(
                "it is an indirect function, for which the dynamic linker picks one of several \
                 implementations; probe those, which the library's debug symbols name",
            );
        }
        let (arch, start, is_go) = (module.arch, function.address, module.elf.is_go());
        let with_parameters = |address| {
            let place = if is_go {
                arch.go_argument
            } else {
                arch.c_argument
            };
            let arguments = (0..ARGUMENTS).map(|index| Some(place(index)));
            Vec::from_iter(site(module, address, arguments.collect()))
        };
        let with_result = |address, offset| {
            site(
                module,
                address,
                vec![Some(Location::constant(offset)), Some(arch.result)],
            )
        };
        let check_start = || {
            let code = module.code(start, function.size.clamp(1, arch.longest_instruction));
            match code.and_then(|code| (arch.decode)(&code)) {
                Some(first) if !first.probeable => {
                    Err("the kernel cannot put a breakpoint on its first instruction")
                }
                _ => Ok(()),
            }
        };
        match self.point {
            Point::Entry => check_start().map(|()| with_parameters(start)),
            Point::Offset(offset) => Ok(with_parameters(start.wrapping_add(offset))),
            Point::Return if is_go => Err(
                "Go moves stacks and switches goroutines between threads, so a return probe could \
                 crash the program or pair with the wrong call; `entry` probes are safe",
            ),
            Point::Return => {
                if let Some(returns) = returns(module, symbols, function) {
                    let at =
                        |address: u64| with_result(address, address.wrapping_sub(start) as i64);
                    return Ok(returns.into_iter().filter_map(at).collect());
                }
                check_start()?;
                check_return_address(symbols, function, destructive)?;
                let after_return = |site| Site {
                    after_return: true,
                    ..site
                };
                Ok(Vec::from_iter(with_result(start, -1).map(after_return)))
            }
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

/// The addresses of a function's `ret` instructions, if it is sure to return by no other way.
fn returns(module: &Module, symbols: &Symbols, function: &Function) -> Option<Vec<u64>> {
    let (mut returns, mut starts, mut targets) = (Vec::new(), HashSet::new(), BTreeSet::new());
    let mut pieces = vec![function];
    let mut next = 0;
    while let Some(&piece) = pieces.get(next) {
        let (mut previous, mut runs_on) = ([Flow::Next; 2], true);
        for (offset, instruction) in module
            .arch
            .instructions(&module.code(piece.address, piece.size)?)?
        {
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
