//! Writes IR exactly as given, with none of the builder's conveniences or shortcuts.

use tracer_ebpf::ir::{
    Access, BinaryOp, Block, BlockId, Callee, Condition, Contents, Data, DataId, Function, Helper,
    Inst, Linkage, Module, Operand, Program, Reg, Terminator, UnaryOp, Width,
};

/// The size of the data section that every test module has.
pub const MEMORY_BYTES: usize = 40_000;
pub const MEMORY: DataId = DataId(0);

pub struct Sketch {
    pub function: Function,
    current: usize,
}

pub fn word(base: Operand, offset: i32) -> Access {
    Access {
        base,
        offset,
        width: Width::W64,
    }
}

pub fn helper(number: u32, name: &'static str) -> Callee {
    Callee::Helper(Helper { number, name })
}

pub fn program(name: &str, functions: Vec<Function>) -> Program {
    Program {
        name: name.into(),
        section: "raw_tp".into(),
        is_preemptible: false,
        functions,
    }
}

pub fn module(functions: Vec<Function>) -> Module {
    let size = MEMORY_BYTES as u32;
    Module {
        data: vec![Data {
            name: ".bss.memory".into(),
            contents: Contents::Zeroed { size },
        }],
        programs: vec![program("test", functions)],
        ..Module::default()
    }
}

impl Sketch {
    pub fn new(name: &str, linkage: Linkage, parameters: u32) -> Self {
        let function = Function {
            name: name.into(),
            linkage,
            parameters,
            registers: parameters,
            frame_size: 0,
            blocks: Vec::new(),
        };
        let mut sketch = Self {
            function,
            current: 0,
        };
        sketch.block();
        sketch
    }

    pub fn entry() -> Self {
        Self::new("main", Linkage::Entry, 1)
    }

    /// A new block, which returns 0 until it is told otherwise.
    pub fn block(&mut self) -> BlockId {
        self.function.blocks.push(Block {
            insts: Vec::new(),
            end: Terminator::Return(Operand::Imm(0)),
            cold: false,
        });
        BlockId(self.function.blocks.len() as u32 - 1)
    }

    pub fn enter(&mut self, block: BlockId) {
        self.current = block.0 as usize;
    }

    pub fn cool(&mut self) {
        self.function.blocks[self.current].cold = true;
    }

    pub fn register(&mut self) -> Reg {
        self.function.registers += 1;
        Reg(self.function.registers - 1)
    }

    pub fn push(&mut self, inst: Inst) {
        self.function.blocks[self.current].insts.push(inst);
    }

    pub fn define(&mut self, inst: impl FnOnce(Reg) -> Inst) -> Operand {
        let dst = self.register();
        self.push(inst(dst));
        Operand::Reg(dst)
    }

    pub fn assign(&mut self, dst: Reg, src: Operand) {
        self.push(Inst::Copy { dst, src });
    }

    pub fn unary(&mut self, op: UnaryOp, src: Operand) -> Operand {
        self.define(|dst| Inst::Unary { dst, op, src })
    }

    pub fn binary(&mut self, op: BinaryOp, left: Operand, right: Operand) -> Operand {
        self.define(|dst| Inst::Binary {
            dst,
            op,
            left,
            right,
        })
    }

    pub fn load(&mut self, from: Access, stable: bool) -> Operand {
        self.define(|dst| Inst::Load { dst, from, stable })
    }

    /// An argument of the tracepoint.
    pub fn argument(&mut self, index: i32) -> Operand {
        self.load(word(Operand::Reg(Reg(0)), 8 * index), true)
    }

    pub fn store(&mut self, to: Access, src: Operand) {
        self.push(Inst::Store { to, src });
    }

    /// Stores a word of the data section.
    pub fn output(&mut self, index: u32, src: Operand) {
        self.store(word(Operand::Data(MEMORY, 8 * index), 0), src);
    }

    pub fn call(&mut self, callee: Callee, arguments: &[Operand], stable: bool) -> Operand {
        self.define(|dst| Inst::Call {
            dst: Some(dst),
            callee,
            arguments: arguments.to_vec(),
            stable,
        })
    }

    pub fn end(&mut self, end: Terminator) {
        self.function.blocks[self.current].end = end;
    }

    pub fn jump(&mut self, to: BlockId) {
        self.end(Terminator::Jump(to));
    }

    /// Enters a new block for when the condition holds, and returns one for when it does not.
    pub fn branch(&mut self, condition: Condition, left: Operand, right: Operand) -> BlockId {
        let (then, otherwise) = (self.block(), self.block());
        self.end(Terminator::Branch {
            condition,
            left,
            right,
            then,
            otherwise,
        });
        self.enter(then);
        otherwise
    }

    /// Ends the current block by going on to `next`.
    pub fn proceed(&mut self, next: BlockId) {
        self.jump(next);
        self.enter(next);
    }

    pub fn finish(mut self, result: Operand) -> Function {
        self.end(Terminator::Return(result));
        self.function
    }
}
