//! Checks that a function is well formed, so that a fault in the compiler is named where it arises.

use super::operands::Inputs;
use super::print::Names;
use super::{Error, graph, liveness};
use crate::ir::{Access, Callee, FuncId, Function, Inst, Linkage, Operand, Width};

const MAX_ARGUMENTS: usize = 5;

pub(super) fn function(names: Names<'_>, function: &Function, stage: &str) -> Result<(), Error> {
    Checker { names, function }.run().map_err(|fault| {
        let (program, function) = (&names.program.name, &function.name);
        Error::Bug(format!("`{function}` of `{program}`, {stage}: {fault}"))
    })
}

struct Checker<'a> {
    names: Names<'a>,
    function: &'a Function,
}

fn require(holds: bool, fault: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(fault)
}

impl Checker<'_> {
    fn run(&self) -> Result<(), String> {
        let function = self.function;
        require(!function.blocks.is_empty(), "no blocks")?;
        require(function.frame_size.is_multiple_of(8), "a ragged frame")?;
        require(
            function.parameters <= function.registers.min(MAX_ARGUMENTS as u32),
            "too many parameters",
        )?;
        for (index, block) in function.blocks.iter().enumerate() {
            for inst in &block.insts {
                self.inst(inst)
                    .map_err(|fault| format!("{fault} in b{index}: {inst:?}"))?;
            }
            let exists = block.end.targets().all(|to| to < function.blocks.len());
            require(exists, "no such block")
                .and(self.operands(&block.end))
                .map_err(|fault| format!("{fault} in b{index}: {:?}", block.end))?;
        }
        let predecessors = graph::predecessors(function, graph::order(function));
        match liveness::live_in(function, &predecessors)[0].last() {
            Some(reg) if reg.0 >= function.parameters => Err(format!(
                "v{} may be read before it is assigned\n{}",
                reg.0,
                self.names.function(function)
            )),
            _ => Ok(()),
        }
    }

    fn callee(&self, id: FuncId) -> Option<&Function> {
        let function = self.names.program.functions.get(id.0 as usize);
        function.filter(|function| function.linkage != Linkage::Entry)
    }

    fn operands(&self, user: &impl Inputs) -> Result<(), &'static str> {
        let module = self.names.module;
        let mut valid = true;
        user.inputs(|operand| {
            valid &= match *operand {
                Operand::Reg(reg) => reg.0 < self.function.registers,
                Operand::Imm(_) => true,
                Operand::Stack(offset) => offset <= self.function.frame_size,
                Operand::Data(id, offset) => (module.data.get(id.0 as usize))
                    .is_some_and(|data| (offset as usize) < data.byte_count().max(1)),
                Operand::Map(id) => (id.0 as usize) < module.maps.len(),
                Operand::Function(id) => self
                    .callee(id)
                    .is_some_and(|callback| callback.linkage == Linkage::Static),
                Operand::Late(index) => (index as usize) < module.late.len(),
            };
        });
        require(valid, "an operand out of range")
    }

    fn inst(&self, inst: &Inst) -> Result<(), &'static str> {
        self.operands(inst)?;
        let written = inst.written();
        require(
            written.is_none_or(|reg| reg.0 < self.function.registers),
            "a result out of range",
        )?;
        match inst {
            Inst::Bound { max, .. } => require(
                matches!(max, Operand::Imm(_) | Operand::Late(_)),
                "a bound that is not a constant",
            ),
            Inst::Atomic {
                at: Access { width, .. },
                ..
            } => require(*width >= Width::W32, "a narrow atomic operation"),
            Inst::Call {
                callee: Callee::Function(id),
                arguments,
                ..
            } => {
                let callee = self.callee(*id).ok_or("no such function")?;
                require(
                    callee.parameters as usize == arguments.len(),
                    "the wrong number of arguments",
                )
            }
            Inst::Call { arguments, .. } => {
                require(arguments.len() <= MAX_ARGUMENTS, "too many arguments")
            }
            _ => Ok(()),
        }
    }
}
