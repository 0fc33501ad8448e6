//! Random programs that the verifier must accept: many live values, branches, variables, loops,
//! calls and atomics, with repeats and awkward constants for the optimiser to trip over.

use tracer_ebpf::ir::Operand::Imm;
use tracer_ebpf::ir::{
    Access, AtomicOp, BinaryOp, Callee, Condition, FuncId, Function, Inst, Linkage, Module,
    Operand, Reg, Terminator, UnaryOp, Width,
};

use crate::sketch::{self, MEMORY, Sketch, word};

const WIDTHS: [Width; 4] = [Width::W8, Width::W16, Width::W32, Width::W64];
const FRAME_WORDS: u32 = 3;
/// The parameters of the functions that the entry point calls.
const ARITIES: [u32; 3] = [2, 5, 3];
const EDGES: [i64; 14] = [
    -1,
    32,
    63,
    64,
    0x7f,
    0xff,
    0xffff,
    0x7fff_ffff,
    0x8000_0000,
    0xffff_0000,
    0xffff_ffff,
    -0x8000_0000,
    i64::MAX,
    i64::MIN,
];

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, limit: u32) -> u32 {
        (self.next() % u64::from(limit)) as u32
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len() as u32) as usize].clone()
    }

    pub fn number(&mut self) -> i64 {
        match self.below(4) {
            0 => self.pick(&EDGES),
            1 => self.next() as i64,
            _ => self.below(5).into(),
        }
    }
}

pub fn module(random: &mut Random) -> Module {
    let mut functions = vec![Generator::function(random, Sketch::entry())];
    for arity in ARITIES {
        let linkage = random.pick(&[Linkage::Global, Linkage::Static]);
        let sketch = Sketch::new("callee", linkage, arity);
        functions.push(Generator::function(random, sketch));
    }
    Module {
        late: vec![random.number()],
        ..sketch::module(functions)
    }
}

struct Generator<'a> {
    random: &'a mut Random,
    sketch: Sketch,
    /// Only the entry point has effects, so that calls may be stable.
    is_entry: bool,
    /// The numbers that are defined here, variables included.
    values: Vec<Operand>,
    variables: Vec<Reg>,
    tests: Vec<(Operand, Operand)>,
    operations: Vec<(BinaryOp, Operand, Operand)>,
    /// How many more forks there may be. The verifier may walk every path.
    forks: u32,
}

impl Generator<'_> {
    fn function(random: &mut Random, mut sketch: Sketch) -> Function {
        let is_entry = sketch.function.linkage == Linkage::Entry;
        let values = if is_entry {
            (0..6).map(|index| sketch.argument(index)).collect()
        } else {
            let parameters = 0..sketch.function.parameters;
            parameters.map(|n| Operand::Reg(Reg(n))).collect()
        };
        let mut generator = Generator {
            random,
            sketch,
            is_entry,
            values,
            variables: Vec::new(),
            tests: Vec::new(),
            operations: Vec::new(),
            forks: if is_entry { 8 } else { 1 },
        };
        generator.body()
    }

    fn body(&mut self) -> Function {
        self.sketch.function.frame_size = 8 * FRAME_WORDS;
        for index in 0..FRAME_WORDS {
            let value = self.operand();
            self.sketch.store(word(Operand::Stack(8 * index), 0), value);
        }
        for _ in 0..3 {
            let (variable, value) = (self.sketch.register(), self.operand());
            self.sketch.assign(variable, value);
            self.variables.push(variable);
            self.values.push(Operand::Reg(variable));
        }
        let length = self.random.below(if self.is_entry { 70 } else { 12 });
        self.statements(length);
        let mut digest = self.operand();
        for _ in 0..self.random.below(if self.is_entry { 20 } else { 6 }) {
            let value = self.random.pick(&self.values);
            digest = self.sketch.binary(BinaryOp::Mul, digest, Imm(31));
            digest = self.sketch.binary(BinaryOp::Add, digest, value);
        }
        if self.is_entry {
            self.sketch.output(16, digest);
        }
        self.sketch.end(Terminator::Return(digest));
        self.sketch.function.clone()
    }

    fn operand(&mut self) -> Operand {
        match self.random.below(16) {
            0 => Operand::Late(0),
            1..4 => Imm(self.random.number()),
            4..9 => self.values[self.values.len() - 1],
            _ => self.random.pick(&self.values),
        }
    }

    fn often_constant(&mut self) -> Operand {
        match self.random.below(2) {
            0 => Imm(self.random.number()),
            _ => self.operand(),
        }
    }

    fn statements(&mut self, count: u32) {
        for _ in 0..count {
            self.statement();
        }
    }

    /// Statements whose values are not defined afterwards.
    fn nested(&mut self) {
        let outer = (self.values.len(), self.tests.len(), self.operations.len());
        let count = self.random.below(6);
        self.statements(count);
        if self.random.below(2) == 0 {
            self.assignment();
        }
        self.values.truncate(outer.0);
        self.tests.truncate(outer.1);
        self.operations.truncate(outer.2);
    }

    fn assignment(&mut self) {
        let (variable, value) = (self.random.pick(&self.variables), self.often_constant());
        self.sketch.assign(variable, value);
    }

    fn statement(&mut self) {
        let value = match self.random.below(24) {
            0..2 => return self.assignment(),
            2..5 if self.forks > 0 => return self.conditional(),
            5 if self.forks > 3 => return self.repetition(),
            6..9 if self.is_entry => {
                let index = self.random.below(ARITIES.len() as u32);
                let arguments: Vec<_> = (0..ARITIES[index as usize])
                    .map(|_| self.operand())
                    .collect();
                let stable = self.random.below(2) == 0;
                (self.sketch).call(Callee::Function(FuncId(index + 1)), &arguments, stable)
            }
            9 if self.is_entry => self.atomic(),
            10..12 => {
                let width = self.random.pick(&WIDTHS);
                let (to, src) = (self.access(width), self.operand());
                return self.sketch.store(to, src);
            }
            12 => {
                let width = self.random.pick(&WIDTHS);
                let from = self.access(width);
                self.sketch.load(from, false)
            }
            13..17 => {
                use UnaryOp::{ByteSwap, Scalar, SignExtend, ZeroExtend};
                let (width, src) = (self.random.pick(&WIDTHS), self.operand());
                let ops = [
                    ZeroExtend(width),
                    SignExtend(width),
                    ByteSwap(width),
                    Scalar,
                ];
                self.sketch.unary(self.random.pick(&ops), src)
            }
            17 if !self.operations.is_empty() => {
                let (op, left, right) = self.random.pick(&self.operations);
                self.sketch.binary(op, left, right)
            }
            18 => {
                let src = self.operand();
                self.sketch.define(|dst| Inst::Copy { dst, src })
            }
            19 if self.forks > 0 => {
                self.forks -= 1;
                let (src, max) = (self.operand(), Imm(self.random.number()));
                self.sketch.define(|dst| Inst::Bound { dst, src, max })
            }
            _ => {
                use BinaryOp::{AShr, Add, And, LShr, Mul, Or, Shl, Sub, UDiv, URem, Xor};
                let op =
                    (self.random).pick(&[Add, Sub, Mul, UDiv, URem, And, Or, Xor, Shl, LShr, AShr]);
                let (left, right) = (self.operand(), self.often_constant());
                self.operations.push((op, left, right));
                self.sketch.binary(op, left, right)
            }
        };
        self.values.push(value);
    }

    fn access(&mut self, width: Width) -> Access {
        if self.is_entry && self.random.below(3) > 0 {
            return self.shared_access(width);
        }
        // Old verifiers lose track of a spilled register that is partly overwritten.
        let index = self.random.below(FRAME_WORDS) as i32;
        word(Operand::Stack(8), 8 * index - 8)
    }

    fn shared_access(&mut self, width: Width) -> Access {
        let mut base = Operand::Data(MEMORY, 8 * self.random.below(2));
        let index = match self.random.below(4) {
            0 => {
                let value = self.operand();
                self.sketch.binary(BinaryOp::And, value, Imm(24))
            }
            1 if self.forks > 0 => {
                self.forks -= 1;
                let (src, max) = (self.operand(), Imm(3));
                let index = self.sketch.define(|dst| Inst::Bound { dst, src, max });
                self.sketch.binary(BinaryOp::Mul, index, Imm(8))
            }
            _ => Imm(0),
        };
        base = self.sketch.binary(BinaryOp::Add, base, index);
        base = self.sketch.binary(BinaryOp::Add, base, Imm(8));
        Access {
            base,
            offset: self.random.pick(&[-8, 0, 8, 36_000]),
            width,
        }
    }

    fn atomic(&mut self) -> Operand {
        use AtomicOp::{Add, And, CompareExchange, Exchange, Or};
        let width = self.random.pick(&WIDTHS[2..]);
        let (at, src) = (self.shared_access(width), self.operand());
        let guess = match self.random.below(2) {
            0 => self.sketch.load(at, false),
            _ => self.operand(),
        };
        let op = (self.random).pick(&[Add, And, Or, Exchange, CompareExchange(guess)]);
        self.sketch.define(|dst| Inst::Atomic {
            dst: Some(dst),
            op,
            at,
            src,
        })
    }

    fn conditional(&mut self) {
        use Condition::{Eq, Ne, SGe, SGt, SLe, SLt, UGe, UGt, ULe, ULt};
        self.forks -= 1;
        let (left, right) = match self.random.below(4) {
            0 if !self.tests.is_empty() => self.random.pick(&self.tests),
            1 => (Operand::Reg(self.random.pick(&self.variables)), Imm(0)),
            _ => (self.operand(), self.often_constant()),
        };
        self.tests.push((left, right));
        let condition =
            (self.random).pick(&[Eq, Eq, Ne, Ne, ULt, ULe, UGt, UGe, SLt, SLe, SGt, SGe]);
        let otherwise = self.sketch.branch(condition, left, right);
        let after = self.sketch.block();
        if self.random.below(3) == 0 {
            self.sketch.cool();
        }
        self.nested();
        match self.random.below(10) {
            0 => self.sketch.end(Terminator::Return(right)),
            _ => self.sketch.jump(after),
        }
        self.sketch.enter(otherwise);
        if self.random.below(2) == 0 {
            self.nested();
        }
        self.sketch.proceed(after);
        if self.forks > 0 && self.random.below(3) == 0 {
            self.conditional();
        }
    }

    fn repetition(&mut self) {
        let later = self.forks - 3;
        self.forks = 1;
        let counter = self.sketch.register();
        self.sketch.assign(counter, Imm(0));
        let header = self.sketch.block();
        self.sketch.proceed(header);
        let count = Operand::Reg(counter);
        let after = self.sketch.branch(Condition::ULt, count, Imm(3));
        self.values.push(count);
        self.nested();
        let next = self.sketch.binary(BinaryOp::Add, count, Imm(1));
        self.sketch.assign(counter, next);
        self.sketch.jump(header);
        self.sketch.enter(after);
        self.forks = later;
    }
}
