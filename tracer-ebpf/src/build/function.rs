//! A function while it is being built: its blocks, its stack frame and its registers.

use std::collections::{BTreeSet, HashMap};

use super::Builder;
use super::scratch::Region;
use crate::ir::{
    AtomicOp, Block, BlockId, FuncId, Function, Inst, Linkage, Operand, Reg, Terminator,
};

pub(super) struct Draft {
    pub blocks: Vec<Block>,
    pub current: BlockId,
    /// Whether new blocks are cold.
    pub cold: bool,
    pub stack_top: u32,
    pub frame_size: u32,
    pub region: Region,
    /// The first registers are the parameters.
    pub parameters: u32,
    /// Registers below this belong to an enclosing function.
    first_register: u32,
}

impl Draft {
    fn new(first_register: u32, parameters: u32) -> Self {
        let mut draft = Self {
            blocks: Vec::new(),
            current: BlockId(0),
            cold: false,
            stack_top: 0,
            frame_size: 0,
            region: Region::default(),
            parameters,
            first_register,
        };
        draft.add_block();
        draft
    }

    pub fn add_block(&mut self) -> BlockId {
        self.blocks.push(Block {
            insts: Vec::new(),
            end: Terminator::Return(Operand::Imm(0)),
            cold: self.cold,
        });
        BlockId(self.blocks.len() as u32 - 1)
    }

    pub fn push(&mut self, inst: Inst) {
        self.blocks[self.current.0 as usize].insts.push(inst);
    }

    pub fn end_block(&mut self, end: Terminator, next: BlockId) {
        self.blocks[self.current.0 as usize].end = end;
        self.current = next;
        self.blocks[next.0 as usize].cold = self.cold;
    }

    /// The registers of enclosing functions that this one reads.
    pub fn captures(&mut self) -> BTreeSet<Reg> {
        let (first, mut captures) = (self.first_register, BTreeSet::new());
        each_register(&mut self.blocks, &mut |reg| {
            if reg.0 < first {
                captures.insert(*reg);
            }
        });
        captures
    }

    /// Numbers the registers from zero, parameters first.
    fn finish(mut self, name: &str, linkage: Linkage) -> Function {
        let parameters = self.parameters;
        let mut numbers: HashMap<Reg, Reg> = (0..parameters)
            .map(|n| (Reg(self.first_register + n), Reg(n)))
            .collect();
        each_register(&mut self.blocks, &mut |reg| {
            let next = Reg(numbers.len() as u32);
            *reg = *numbers.entry(*reg).or_insert(next);
        });
        Function {
            name: name.into(),
            linkage,
            parameters,
            registers: numbers.len() as u32,
            frame_size: self.frame_size,
            blocks: self.blocks,
        }
    }
}

impl Builder<'_> {
    /// Builds a function that returns what `body` does.
    pub(super) fn function<const N: usize>(
        &self,
        name: &str,
        linkage: Linkage,
        body: impl FnOnce([Operand; N]) -> Operand,
    ) -> FuncId {
        let id = {
            let state = &mut *self.state.borrow_mut();
            state.drafts.push(Draft::new(state.registers, N as u32));
            state.functions.push(None);
            state.functions.len() - 1
        };
        // What holds for one function's values does not hold for those of its callees.
        let unshared = std::mem::take(&mut self.state.borrow_mut().unshared);
        let result = body(std::array::from_fn(|_| Operand::Reg(self.register())));
        self.state.borrow_mut().unshared = unshared;
        self.ret(result);
        let mut state = self.state.borrow_mut();
        state.functions[id] = state.drafts.pop().map(|draft| draft.finish(name, linkage));
        FuncId(id as u32)
    }
}

fn each_register(blocks: &mut [Block], visit: &mut dyn FnMut(&mut Reg)) {
    let mut each = |dst: Option<&mut Reg>, operands: &mut dyn Iterator<Item = &mut Operand>| {
        let sources = operands.filter_map(|operand| {
            if let Operand::Reg(reg) = operand {
                Some(reg)
            } else {
                None
            }
        });
        sources.for_each(&mut *visit);
        dst.into_iter().for_each(&mut *visit);
    };
    for block in blocks {
        for inst in &mut block.insts {
            match inst {
                Inst::Copy { dst, src }
                | Inst::Unary { dst, src, .. }
                | Inst::Bound { dst, src, .. } => {
                    each(Some(dst), &mut [src].into_iter());
                }
                Inst::Binary {
                    dst, left, right, ..
                } => each(Some(dst), &mut [left, right].into_iter()),
                Inst::Load { dst, from, .. } => each(Some(dst), &mut [&mut from.base].into_iter()),
                Inst::Store { to, src } => each(None, &mut [&mut to.base, src].into_iter()),
                Inst::Atomic { dst, op, at, src } => {
                    let expected = if let AtomicOp::CompareExchange(expected) = op {
                        Some(expected)
                    } else {
                        None
                    };
                    each(
                        dst.as_mut(),
                        &mut [&mut at.base, src].into_iter().chain(expected),
                    );
                }
                Inst::Call { dst, arguments, .. } => each(dst.as_mut(), &mut arguments.iter_mut()),
            }
        }
        match &mut block.end {
            Terminator::Jump(_) => {}
            Terminator::Branch { left, right, .. } => each(None, &mut [left, right].into_iter()),
            Terminator::Return(value) => each(None, &mut [value].into_iter()),
        }
    }
}
