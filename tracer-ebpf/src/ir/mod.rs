//! The intermediate representation: functions of basic blocks over 64-bit virtual registers.
//!
//! It is not SSA. Most registers are assigned once, by an instruction that dominates their uses,
//! and those are the ones that the optimiser reasons about. The rest are variables, assigned by
//! several [`Inst::Copy`].

pub mod helpers;

/// One object file.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub maps: Vec<Map>,
    pub data: Vec<Data>,
    pub programs: Vec<Program>,
    /// The values of [`Operand::Late`].
    pub late: Vec<i64>,
}

/// An index into [`Module::maps`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MapId(pub u32);

#[derive(Clone, Debug)]
pub struct Map {
    pub name: String,
    pub kind: MapKind,
    pub key_size: u32,
    pub value_size: u32,
    pub max_entries: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// Elements are allocated as they are inserted.
    Hash,
    /// All elements are allocated at the start, so an insertion can fail only when it is full.
    PreallocatedHash,
    /// Elements are allocated as they are inserted.
    PerCpuHash,
    /// Preallocated; when it is full, the least recently used element makes room.
    LruHash,
    Array,
    PerCpuArray,
    RingBuffer,
    TaskStorage,
}

/// An index into [`Module::data`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct DataId(pub u32);

/// Memory that programs address directly.
#[derive(Clone, Debug)]
pub struct Data {
    /// Its section, and so its map: `.bss.NAME` or `.rodata.NAME`.
    pub name: String,
    pub contents: Contents,
}

#[derive(Clone, Debug)]
pub enum Contents {
    Zeroed { size: u32 },
    ReadOnly(Vec<u8>),
}

/// What the kernel loads as a unit.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: String,
    /// The ELF section, which tells the loader the program's type: `tp_btf/sys_enter`. Several
    /// programs may name the same one.
    pub section: String,
    /// Whether another thread can preempt it and run it too.
    pub is_preemptible: bool,
    /// The first is the entry point, whose one parameter is the context. Those that it does not
    /// reach are dropped.
    pub functions: Vec<Function>,
}

/// An index into [`Program::functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FuncId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    Entry,
    /// The verifier checks it once, whatever calls it. It takes and returns 64-bit scalars only.
    Global,
    /// The verifier checks it at each call, so it can take pointers. Loop bodies are of this kind.
    Static,
}

#[derive(Clone, Debug)]
pub struct Function {
    /// A C identifier, not necessarily unique.
    pub name: String,
    pub linkage: Linkage,
    /// At most five. They arrive in the first registers: `Reg(0)`, `Reg(1)`, and so on.
    pub parameters: u32,
    /// How many registers there are.
    pub registers: u32,
    /// Bytes of stack behind [`Operand::Stack`]: a multiple of eight, eight-aligned.
    pub frame_size: u32,
    /// The first is the entry.
    pub blocks: Vec<Block>,
}

/// An index into [`Function::blocks`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId(pub u32);

#[derive(Clone, Debug)]
pub struct Block {
    pub insts: Vec<Inst>,
    pub end: Terminator,
    /// Rarely run: laid out of line, and its registers are the first to be spilled.
    pub cold: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Reg(pub u32);

/// Any operand may stand anywhere. All but `Reg` are constants, made afresh at each use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Reg(Reg),
    Imm(i64),
    /// The address of this byte of the function's frame, counted upwards from 0.
    Stack(u32),
    /// The address of this byte of a data section.
    Data(DataId, u32),
    Map(MapId),
    /// A callback.
    Function(FuncId),
    /// A constant that was not known when the code was built: an index into [`Module::late`].
    Late(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Width {
    W8 = 1,
    W16 = 2,
    W32 = 4,
    W64 = 8,
}

/// As eBPF defines them: shift counts are modulo 64, `x / 0` is 0, and `x % 0` is `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    UDiv,
    URem,
    And,
    Or,
    Xor,
    Shl,
    LShr,
    AShr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    ZeroExtend(Width),
    SignExtend(Width),
    /// Reverses the low bytes and clears the rest.
    ByteSwap(Width),
    /// The same bits, which the verifier no longer takes for a pointer.
    Scalar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    And,
    Or,
    Exchange,
    /// Stores only if memory holds this.
    CompareExchange(Operand),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    Helper(Helper),
    Function(FuncId),
    /// A function of the kernel proper, by its BTF ID.
    Kernel(u32),
}

/// A helper function of the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Helper {
    pub number: u32,
    pub name: &'static str,
}

/// An access to `width` bytes at `base + offset`. The offset need not fit in an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    pub base: Operand,
    pub offset: i32,
    pub width: Width,
}

/// A `stable` load or call has no effect, and gives the same result anywhere in the function that
/// it dominates: the optimiser may share, delay or drop it, but never hoists it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Inst {
    Copy {
        dst: Reg,
        src: Operand,
    },
    Unary {
        dst: Reg,
        op: UnaryOp,
        src: Operand,
    },
    /// When one operand is a pointer, it is `left`, and must stay there.
    Binary {
        dst: Reg,
        op: BinaryOp,
        left: Operand,
        right: Operand,
    },
    /// The unsigned minimum of `src` and the constant `max`, in a way that the verifier follows.
    Bound {
        dst: Reg,
        src: Operand,
        max: Operand,
    },
    /// Zero-extends.
    Load {
        dst: Reg,
        from: Access,
        stable: bool,
    },
    Store {
        to: Access,
        src: Operand,
    },
    /// On 32 or 64 bits. `dst` gets the old value.
    Atomic {
        dst: Option<Reg>,
        op: AtomicOp,
        at: Access,
        src: Operand,
    },
    Call {
        dst: Option<Reg>,
        callee: Callee,
        arguments: Vec<Operand>,
        stable: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    Eq,
    Ne,
    ULt,
    ULe,
    UGt,
    UGe,
    SLt,
    SLe,
    SGt,
    SGe,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Terminator {
    Jump(BlockId),
    Branch {
        condition: Condition,
        left: Operand,
        right: Operand,
        then: BlockId,
        otherwise: BlockId,
    },
    Return(Operand),
}
