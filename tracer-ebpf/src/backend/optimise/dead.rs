//! Removes instructions whose results never reach an effect, a branch or a return.

use std::mem;

use crate::backend::operands::Inputs;
use crate::ir::{Function, Inst, Reg};

/// Returns whether a block became empty.
pub(super) fn remove(function: &mut Function) -> bool {
    let mut pending = Vec::new();
    let mut needs: Vec<(Reg, Reg)> = Vec::new();
    for block in &function.blocks {
        for inst in &block.insts {
            match inst.written() {
                _ if inst.has_effect() => inst.reads(|reg| pending.push(reg)),
                Some(result) => inst.reads(|reg| needs.push((result, reg))),
                None => {}
            }
        }
        block.end.reads(|reg| pending.push(reg));
    }
    needs.sort_unstable();

    let mut needed = vec![false; function.registers as usize];
    while let Some(reg) = pending.pop() {
        if !mem::replace(&mut needed[reg.at()], true) {
            let first = needs.partition_point(|need| need.0 < reg);
            let inputs = needs[first..].iter().take_while(|need| need.0 == reg);
            pending.extend(inputs.map(|need| need.1));
        }
    }

    let mut emptied = false;
    for block in &mut function.blocks {
        let was_empty = block.insts.is_empty();
        block.insts.retain_mut(|inst| {
            if inst.written().is_some_and(|reg| needed[reg.at()]) {
                return true;
            }
            if let Inst::Call { dst, .. } | Inst::Atomic { dst, .. } = inst {
                *dst = None;
            }
            inst.has_effect()
        });
        emptied |= block.insts.is_empty() && !was_empty;
    }
    emptied
}
