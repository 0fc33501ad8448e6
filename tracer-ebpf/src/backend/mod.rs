//! IR in, an ELF object out.
//!
//! Each function is checked, optimised, given registers and encoded on its own. The instructions
//! are those that Linux 6.1 accepts.

mod allocate;
mod btf;
mod check;
mod disassemble;
mod elf;
mod encode;
mod graph;
mod isa;
mod layout;
mod limits;
mod liveness;
mod operands;
mod optimise;
mod print;

use std::cmp::Reverse;
use std::convert::Infallible;
use std::mem;

use tracer_common::threads::side_by_side;

use crate::ir::{FuncId, Function, Linkage, Module, Program};
use isa::{Code, Symbol};
use optimise::Reuse;

/// A program with this many blocks takes longer to compile than a thread does to start.
const LARGE: usize = 200;

/// Why there is no object file.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program is more than the kernel takes.
    #[error("{0}")]
    Limit(String),
    /// The same, for its stack.
    #[error("{0}")]
    Stack(String),
    /// The IR is malformed.
    #[error("internal compiler error: {0}")]
    Bug(String),
}

/// A function in its final form.
struct Compiled {
    id: FuncId,
    name: String,
    linkage: Linkage,
    parameters: u32,
    code: Code,
}

/// Compiles `module` to an object file for aya, and appends to `listing` the optimised IR and the
/// instructions of each function.
pub fn assemble(mut module: Module, mut listing: Option<&mut String>) -> Result<Vec<u8>, Error> {
    let programs = mem::take(&mut module.programs);
    let mut object = elf::Writer::new(&module);
    if let Some(listing) = &mut listing {
        listing.push_str(&print::declarations(&module));
    }
    let is_listed = listing.is_some();
    let compiled = each_program(&programs, |program| {
        let compile = |reuse| -> Result<_, Error> {
            let mut own = is_listed.then(String::new);
            let functions = compile_program(&module, program, reuse, own.as_mut())?;
            limits::check(program, &functions)?;
            Ok((functions, own))
        };
        match compile(Reuse::Anywhere) {
            Err(Error::Stack(_)) => compile(Reuse::WithinBlock),
            other => other,
        }
    });
    for (program, outcome) in programs.iter().zip(compiled) {
        let (functions, own) = outcome?;
        listing
            .iter_mut()
            .for_each(|all| all.extend(own.as_deref()));
        object.add_program(program, &functions)?;
    }
    object.finish()
}

/// What `compile` gives for each program, in their order. There is a thread for each large one.
fn each_program<T: Send>(programs: &[Program], compile: impl Fn(&Program) -> T + Sync) -> Vec<T> {
    let blocks = |at: &usize| -> usize {
        let functions = programs[*at].functions.iter();
        functions.map(|it| it.blocks.len()).sum()
    };
    let mut order = Vec::from_iter(0..programs.len());
    order.sort_by_cached_key(|at| Reverse(blocks(at)));
    let large = order.iter().filter(|at| blocks(at) >= LARGE).count();
    let run = |&at: &usize| Ok::<_, Infallible>((at, compile(&programs[at])));
    let Ok(mut done) = side_by_side(&order, large, || Ok(()), run);
    done.sort_by_key(|it| it.0);
    Vec::from_iter(done.into_iter().map(|it| it.1))
}

/// Compiles the functions that the entry point reaches. Callees come before their callers.
fn compile_program(
    module: &Module,
    program: &Program,
    reuse: Reuse,
    mut listing: Option<&mut String>,
) -> Result<Vec<Compiled>, Error> {
    enum Step {
        Enter(FuncId),
        Leave(Compiled),
    }
    let names = print::Names { module, program };
    if program.functions.is_empty() {
        return Err(Error::Bug(format!("`{}` is empty", program.name)));
    }
    if let Some(listing) = &mut listing {
        listing.push_str(&format!(
            "\nprogram {} in {}\n",
            program.name, program.section
        ));
    }
    let mut entered = vec![false; program.functions.len()];
    let mut finished = Vec::new();
    let mut steps = vec![Step::Enter(FuncId(0))];
    while let Some(step) = steps.pop() {
        match step {
            Step::Leave(function) => finished.push(function),
            Step::Enter(id) if mem::replace(&mut entered[id.0 as usize], true) => {}
            Step::Enter(id) => {
                let function = program.functions[id.0 as usize].clone();
                let compiled =
                    compile_function(names, id, function, reuse, listing.as_deref_mut())?;
                let callees: Vec<_> = compiled.callees().map(Step::Enter).collect();
                steps.push(Step::Leave(compiled));
                steps.extend(callees.into_iter().rev());
            }
        }
    }
    Ok(finished)
}

fn compile_function(
    names: print::Names<'_>,
    id: FuncId,
    mut function: Function,
    reuse: Reuse,
    listing: Option<&mut String>,
) -> Result<Compiled, Error> {
    let checked = cfg!(debug_assertions) || listing.is_some();
    if checked {
        check::function(names, &function, "as built")?;
    }
    optimise::run(names.module, &mut function, reuse);
    if checked {
        check::function(names, &function, "as optimised")?;
    }
    let graph = graph::Graph::new(&function);
    let layout = layout::Layout::new(&function, &graph);
    let allocation = allocate::run(&function, &graph, &layout)
        .ok_or_else(|| limits::out_of_stack(names.program))?;
    let is_preemptible_entry = id == FuncId(0) && names.program.is_preemptible;
    let code = encode::run(
        &function,
        &graph,
        &layout,
        &allocation,
        is_preemptible_entry,
    )
    .ok_or_else(|| limits::jump_too_far(names.program))?;
    if let Some(listing) = listing {
        listing.push('\n');
        listing.push_str(&names.function(&function));
        listing.push('\n');
        listing.push_str(&disassemble::code(names, &function, &code));
    }
    Ok(Compiled {
        id,
        name: function.name,
        linkage: function.linkage,
        parameters: function.parameters,
        code,
    })
}

impl Compiled {
    /// The functions that it calls or passes as callbacks.
    fn callees(&self) -> impl Iterator<Item = FuncId> {
        self.code
            .references
            .iter()
            .filter_map(|&(_, symbol)| match symbol {
                Symbol::Function(id) => Some(id),
                Symbol::Map(_) | Symbol::Data(_) => None,
            })
    }
}
