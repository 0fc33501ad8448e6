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

use std::mem;

use crate::ir::{FuncId, Function, Linkage, Module, Program};
use isa::{Code, Symbol};
use optimise::Reuse;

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
    for program in &programs {
        let compile = |reuse| -> Result<_, Error> {
            let mut own = listing.is_some().then(String::new);
            let functions = compile_program(&module, program, reuse, own.as_mut())?;
            limits::check(program, &functions)?;
            Ok((functions, own))
        };
        let (functions, own) = match compile(Reuse::Anywhere) {
            Err(Error::Stack(_)) => compile(Reuse::WithinBlock),
            other => other,
        }?;
        listing
            .iter_mut()
            .for_each(|all| all.extend(own.as_deref()));
        object.add_program(program, &functions)?;
    }
    object.finish()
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
    let code = encode::run(&function, &graph, &layout, &allocation)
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
