//! What probes on kernel and user functions share: one program serves many sites, and looks up
//! what differs between them by the cookie that each was attached with.

use tracer_common::value::IntType;

use crate::build::Builder;
use crate::ir::{Operand, helpers};

/// The places that one program is attached to, in the order of their cookies.
pub struct Sites<'s, T> {
    pub all: &'s [T],
    cookie: Operand,
}

impl<'s, T> Sites<'s, T> {
    pub fn new(b: &Builder, context: Operand, all: &'s [T]) -> Self {
        let cookie = match all {
            [_] => 0.into(),
            _ => b.call_stable(helpers::GET_ATTACH_COOKIE, &[context]),
        };
        Self { all, cookie }
    }

    /// The row of any table.
    pub fn at(all: &'s [T], index: Operand) -> Self {
        Self { all, cookie: index }
    }

    /// Yields a property of the site that fired: a constant if all sites agree, else a table
    /// lookup.
    pub fn property(&self, b: &Builder, of: impl Fn(&T) -> u32) -> Operand {
        let table: Vec<u32> = self.all.iter().map(of).collect();
        if table.iter().all(|&entry| entry == table[0]) {
            table[0].into()
        } else {
            b.entry_within(&table, self.cookie)
        }
    }

    pub fn wide_property(&self, b: &Builder, of: impl Fn(&T) -> i64) -> Operand {
        let halves = [32, 0].map(|shift| self.property(b, |site| (of(site) >> shift) as u32));
        match halves {
            [Operand::Imm(high), Operand::Imm(low)] => Operand::Imm(high << 32 | low),
            [high, low] => b.or(b.shl(high, 32), low),
        }
    }

    /// Extends the low bytes of `value`, as the site's type for it says.
    pub fn narrow(&self, b: &Builder, value: Operand, ty: impl Fn(&T) -> IntType) -> Operand {
        let spare = self.property(b, |site| 64 - 8 * u32::from(ty(site).bytes));
        let signed = self.property(b, |site| ty(site).signed.into());
        let raised = b.shl(value, spare);
        let is_signed = b.sub(0, signed);
        b.blend(is_signed, b.ashr(raised, spare), b.lshr(raised, spare))
    }
}
