//! Comparisons, as the sets of outcomes that satisfy them.

use crate::ir::Condition;

/// A set of the five ways in which two words can compare: equal, or less or greater as unsigned
/// numbers, each with less or greater as signed numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Outcomes(u8);

const EQUAL: u8 = 0b00001;
const BELOW: u8 = 0b00110;
const ABOVE: u8 = 0b11000;
const LESS: u8 = 0b01010;
const GREATER: u8 = 0b10100;

impl Outcomes {
    pub const ANY: Self = Self(EQUAL | BELOW | ABOVE);

    pub fn satisfying(condition: Condition) -> Self {
        Self(match condition {
            Condition::Eq => EQUAL,
            Condition::Ne => BELOW | ABOVE,
            Condition::ULt => BELOW,
            Condition::ULe => BELOW | EQUAL,
            Condition::UGt => ABOVE,
            Condition::UGe => ABOVE | EQUAL,
            Condition::SLt => LESS,
            Condition::SLe => LESS | EQUAL,
            Condition::SGt => GREATER,
            Condition::SGe => GREATER | EQUAL,
        })
    }

    /// How some number in the unsigned range `low..=high` can compare with `right`.
    pub fn of_range(low: u64, high: u64, right: i64) -> Self {
        fn orders<T: Ord>(low: T, high: T, right: T, less: u8, greater: u8) -> u8 {
            let when = |holds, outcomes| if holds { outcomes } else { 0 };
            when(low < right, less)
                | when(high > right, greater)
                | when(low <= right && right <= high, EQUAL)
        }
        let unsigned = orders(low, high, right as u64, BELOW, ABOVE);
        let (low, high) = (low as i64, high as i64);
        if low <= high {
            Self(unsigned & orders(low, high, right, LESS, GREATER))
        } else {
            Self(unsigned)
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn decide(self, condition: Condition) -> Option<bool> {
        match self.and(Self::satisfying(condition)) {
            Self(0) => Some(false),
            both => (both == self).then_some(true),
        }
    }
}

pub(in crate::backend) fn negation(condition: Condition) -> Condition {
    match condition {
        Condition::Eq => Condition::Ne,
        Condition::Ne => Condition::Eq,
        Condition::ULt => Condition::UGe,
        Condition::ULe => Condition::UGt,
        Condition::UGt => Condition::ULe,
        Condition::UGe => Condition::ULt,
        Condition::SLt => Condition::SGe,
        Condition::SLe => Condition::SGt,
        Condition::SGt => Condition::SLe,
        Condition::SGe => Condition::SLt,
    }
}

/// The same test with its operands exchanged.
pub(super) fn mirror(condition: Condition) -> Condition {
    match condition {
        Condition::Eq | Condition::Ne => condition,
        Condition::ULt => Condition::UGt,
        Condition::ULe => Condition::UGe,
        Condition::UGt => Condition::ULt,
        Condition::UGe => Condition::ULe,
        Condition::SLt => Condition::SGt,
        Condition::SLe => Condition::SGe,
        Condition::SGt => Condition::SLt,
        Condition::SGe => Condition::SLe,
    }
}
