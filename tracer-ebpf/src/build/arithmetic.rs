//! Arithmetic. What is here takes no branches: the verifier walks every path, and each branch
//! that leaves a different constant behind can double its work.

use tracer_common::value::IntType;

use super::{Builder, Test};
use crate::ir::{BinaryOp, Condition, Inst, Operand, UnaryOp, Width};

macro_rules! binary {
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(&self, left: impl Into<Operand>, right: impl Into<Operand>) -> Operand {
            self.binary(BinaryOp::$op, left.into(), right.into())
        }
    )*};
}

impl Width {
    /// The widest access that is no more than `bytes`.
    pub fn within(bytes: impl Into<u32>) -> Self {
        match bytes.into() {
            8.. => Self::W64,
            4.. => Self::W32,
            2.. => Self::W16,
            _ => Self::W8,
        }
    }
}

impl Builder<'_> {
    binary!(add Add, sub Sub, mul Mul, udiv UDiv, urem URem, and And, or Or, xor Xor, shl Shl, lshr LShr, ashr AShr);

    fn binary(&self, op: BinaryOp, left: Operand, right: Operand) -> Operand {
        self.define(|dst| Inst::Binary {
            dst,
            op,
            left,
            right,
        })
    }

    fn unary(&self, op: UnaryOp, src: Operand) -> Operand {
        self.define(|dst| Inst::Unary { dst, op, src })
    }

    /// A pointer as a plain number.
    pub fn scalar(&self, value: Operand) -> Operand {
        if matches!(value, Operand::Imm(_)) {
            value
        } else {
            self.unary(UnaryOp::Scalar, value)
        }
    }

    pub fn byte_swap(&self, value: Operand, width: Width) -> Operand {
        self.unary(UnaryOp::ByteSwap(width), value)
    }

    /// Truncates to `ty` and extends back to 64 bits.
    pub fn narrow(&self, value: Operand, ty: IntType) -> Operand {
        match Width::within(ty.bytes) {
            Width::W64 => value,
            width if ty.signed => self.unary(UnaryOp::SignExtend(width), value),
            width => self.unary(UnaryOp::ZeroExtend(width), value),
        }
    }

    /// The unsigned minimum of `value` and a constant, fit to be an offset or a size.
    pub fn bound(&self, value: Operand, max: impl Into<Operand>) -> Operand {
        self.define(|dst| Inst::Bound {
            dst,
            src: value,
            max: max.into(),
        })
    }

    /// The `width` bits of `value` from bit `shift` up.
    pub fn bits(&self, value: Operand, shift: u8, width: u8, signed: bool) -> Operand {
        let top = self.shl(value, 64u8.saturating_sub(shift + width));
        if signed {
            self.ashr(top, 64 - width)
        } else {
            self.lshr(top, 64 - width)
        }
    }

    pub fn low_u32(&self, value: Operand) -> Operand {
        self.bits(value, 0, 32, false)
    }

    /// 1 if the test holds, else 0.
    pub fn truth(&self, test: Test) -> Operand {
        let Test {
            condition,
            left,
            right,
        } = test;
        let sign = match condition {
            Condition::Ne => {
                let difference = self.xor(left, right);
                self.or(self.sub(0, difference), difference)
            }
            Condition::SLt => {
                let difference = self.sub(left, right);
                self.xor(
                    self.and(self.xor(left, right), self.xor(difference, left)),
                    difference,
                )
            }
            Condition::ULt => {
                let difference = self.sub(left, right);
                self.xor(
                    self.and(self.xor(left, right), self.xor(difference, right)),
                    difference,
                )
            }
            Condition::SGt => return self.truth(right.less(left)),
            Condition::UGt => return self.truth(right.below(left)),
            _ => return self.xor(self.truth(!test), 1),
        };
        self.lshr(sign, 63)
    }

    /// 1 if `value` is one of these, else 0.
    pub fn is_among(&self, value: Operand, values: &[u32]) -> Operand {
        let add = |any, &one: &u32| self.or(any, self.truth(value.is(one)));
        values.iter().fold(0.into(), add)
    }

    /// `test ? then : otherwise`, of numbers that are already computed.
    pub fn select(
        &self,
        test: Test,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Operand {
        self.blend(self.sub(0, self.truth(test)), then, otherwise)
    }

    /// `then` where the bits of `mask` are set, and `otherwise` elsewhere.
    pub fn blend(
        &self,
        mask: Operand,
        then: impl Into<Operand>,
        otherwise: impl Into<Operand>,
    ) -> Operand {
        let otherwise = otherwise.into();
        self.xor(self.and(self.xor(then, otherwise), mask), otherwise)
    }

    /// `value`, negated if `sign` is negative.
    pub fn with_sign_of(&self, value: Operand, sign: Operand) -> Operand {
        let mask = self.ashr(sign, 63);
        self.sub(self.xor(value, mask), mask)
    }

    pub fn abs(&self, value: Operand) -> Operand {
        self.with_sign_of(value, value)
    }

    pub fn sdiv(&self, left: Operand, right: Operand) -> Operand {
        self.with_sign_of(
            self.udiv(self.abs(left), self.abs(right)),
            self.xor(left, right),
        )
    }

    pub fn srem(&self, left: Operand, right: Operand) -> Operand {
        self.with_sign_of(self.urem(self.abs(left), self.abs(right)), left)
    }

    /// A number of `bits` bits that depends on all of `value`. A run of values spreads evenly.
    pub fn scatter(&self, value: Operand, bits: u32) -> Operand {
        self.lshr(self.mul(value, 0x9e37_79b9_7f4a_7c15_u64), 64 - bits)
    }

    /// How many bits are set.
    pub fn count_ones(&self, value: Operand) -> Operand {
        let halves = |value, shift: u8, mask: u64| {
            self.add(
                self.and(value, mask),
                self.and(self.lshr(value, shift), mask),
            )
        };
        let pairs = halves(value, 1, 0x5555_5555_5555_5555);
        let bytes = halves(
            halves(pairs, 2, 0x3333_3333_3333_3333),
            4,
            0x0f0f_0f0f_0f0f_0f0f,
        );
        self.lshr(self.mul(bytes, 0x0101_0101_0101_0101_u64), 56)
    }

    /// The position of the highest set bit of a value no greater than 2⁶³; 0 for 0.
    pub fn log2(&self, mut value: Operand) -> Operand {
        let mut log = Operand::Imm(0);
        for step in (2..6).rev() {
            let above = self.lshr(self.sub((1u64 << (1 << step)) - 1, value), 63);
            let shift = self.shl(above, step);
            value = self.lshr(value, shift);
            log = self.or(log, shift);
        }
        // Four bits are left: the constant is a table of their logarithms, two bits each.
        self.or(
            log,
            self.and(self.lshr(0xffff_aa50u64, self.shl(value, 1)), 3),
        )
    }
}
