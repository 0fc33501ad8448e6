//! The IR as text.

use super::isa::Symbol;
use crate::ir::{
    Access, AtomicOp, BinaryOp, Callee, Condition, Function, Inst, Module, Operand, Program,
    Terminator, UnaryOp, Width,
};

/// The maps and data sections, one to a line.
pub(super) fn declarations(module: &Module) -> String {
    let maps = module.maps.iter().map(|map| {
        format!(
            "map {}: {:?}, key {}, value {}, entries {}\n",
            map.name, map.kind, map.key_size, map.value_size, map.max_entries
        )
    });
    let data = (module.data.iter())
        .map(|data| format!("data {}: {} bytes\n", data.name, data.byte_count()));
    maps.chain(data).collect()
}

pub(super) fn number(value: i64) -> String {
    if value.unsigned_abs() < 0x1_0000 {
        value.to_string()
    } else {
        format!("{value:#x}")
    }
}

pub(super) fn binary_sign(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Add => "+",
        BinaryOp::Sub => "-",
        BinaryOp::Mul => "*",
        BinaryOp::UDiv => "/",
        BinaryOp::URem => "%",
        BinaryOp::And => "&",
        BinaryOp::Or => "|",
        BinaryOp::Xor => "^",
        BinaryOp::Shl => "<<",
        BinaryOp::LShr => ">>",
        BinaryOp::AShr => "s>>",
    }
}

pub(super) fn condition_sign(condition: Condition) -> &'static str {
    match condition {
        Condition::Eq => "==",
        Condition::Ne => "!=",
        Condition::ULt => "<",
        Condition::ULe => "<=",
        Condition::UGt => ">",
        Condition::UGe => ">=",
        Condition::SLt => "s<",
        Condition::SLe => "s<=",
        Condition::SGt => "s>",
        Condition::SGe => "s>=",
    }
}

pub(super) fn bits(width: Width) -> u32 {
    width as u32 * 8
}

/// What the numbers in a function refer to.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    pub module: &'a Module,
    pub program: &'a Program,
}

impl<'a> Names<'a> {
    pub fn symbol(self, symbol: Symbol) -> &'a str {
        match symbol {
            Symbol::Map(id) => &self.module.maps[id.0 as usize].name,
            Symbol::Data(id) => &self.module.data[id.0 as usize].name,
            Symbol::Function(id) => &self.program.functions[id.0 as usize].name,
        }
    }

    pub fn function(self, function: &Function) -> String {
        let parameters: Vec<_> = (0..function.parameters).map(|n| format!("v{n}")).collect();
        let mut text = format!(
            "{} {}({}), frame {}\n",
            format!("{:?}", function.linkage).to_lowercase(),
            function.name,
            parameters.join(", "),
            function.frame_size
        );
        for (index, block) in function.blocks.iter().enumerate() {
            text += &format!("  b{index}:{}\n", if block.cold { " cold" } else { "" });
            for inst in &block.insts {
                let result = inst.written().map(|reg| format!("v{} = ", reg.0));
                text += &format!("    {}{}\n", result.unwrap_or_default(), self.inst(inst));
            }
            text += &format!("    {}\n", self.terminator(&block.end));
        }
        text
    }

    fn operand(self, operand: Operand) -> String {
        match operand {
            Operand::Reg(reg) => format!("v{}", reg.0),
            Operand::Imm(value) => number(value),
            Operand::Stack(offset) => format!("&stack[{offset}]"),
            Operand::Data(id, offset) => format!("&{}[{offset}]", self.symbol(Symbol::Data(id))),
            Operand::Map(id) => format!("&{}", self.symbol(Symbol::Map(id))),
            Operand::Function(id) => format!("&{}", self.symbol(Symbol::Function(id))),
            Operand::Late(index) => format!("late[{index}]"),
        }
    }

    fn access(self, access: Access) -> String {
        let (bits, base) = (bits(access.width), self.operand(access.base));
        match access.offset {
            0 => format!("u{bits}[{base}]"),
            offset => format!("u{bits}[{base}{offset:+}]"),
        }
    }

    fn inst(self, inst: &Inst) -> String {
        let show = |operand| self.operand(operand);
        let stability = |stable| if stable { "stable " } else { "" };
        match *inst {
            Inst::Copy { src, .. } => show(src),
            Inst::Unary { op, src, .. } => match op {
                UnaryOp::ZeroExtend(width) => format!("(u{}){}", bits(width), show(src)),
                UnaryOp::SignExtend(width) => format!("(s{}){}", bits(width), show(src)),
                UnaryOp::ByteSwap(width) => format!("swap{} {}", bits(width), show(src)),
                UnaryOp::Scalar => format!("scalar {}", show(src)),
            },
            Inst::Binary {
                op, left, right, ..
            } => format!("{} {} {}", show(left), binary_sign(op), show(right)),
            Inst::Bound { src, max, .. } => format!("bound {}, {}", show(src), show(max)),
            Inst::Load { from, stable, .. } => {
                format!("{}{}", stability(stable), self.access(from))
            }
            Inst::Store { to, src } => format!("{} = {}", self.access(to), show(src)),
            Inst::Atomic { op, at, src, .. } => {
                let op = match op {
                    AtomicOp::Add => "+=".into(),
                    AtomicOp::And => "&=".into(),
                    AtomicOp::Or => "|=".into(),
                    AtomicOp::Exchange => "=".into(),
                    AtomicOp::CompareExchange(old) => format!("from {} to", show(old)),
                };
                format!("atomic {} {op} {}", self.access(at), show(src))
            }
            Inst::Call {
                callee,
                ref arguments,
                stable,
                ..
            } => {
                let name = match callee {
                    Callee::Helper(helper) => helper.name.into(),
                    Callee::Function(id) => self.symbol(Symbol::Function(id)).into(),
                    Callee::Kernel(id) => format!("kernel#{id}"),
                };
                let arguments: Vec<_> = arguments.iter().copied().map(show).collect();
                format!("{}{name}({})", stability(stable), arguments.join(", "))
            }
        }
    }

    fn terminator(self, end: &Terminator) -> String {
        match *end {
            Terminator::Jump(target) => format!("goto b{}", target.0),
            Terminator::Branch {
                condition,
                left,
                right,
                then,
                otherwise,
            } => format!(
                "if {} {} {} goto b{} else b{}",
                self.operand(left),
                condition_sign(condition),
                self.operand(right),
                then.0,
                otherwise.0
            ),
            Terminator::Return(value) => format!("return {}", self.operand(value)),
        }
    }
}
