//! Makes a file's unwind table from its `.eh_frame`: for each range of its code, the [`Rule`] that
//! leads from a frame there to its caller's.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gimli::{BaseAddresses, CieOrFde, EhFrame, LittleEndian, UnwindContext, UnwindSection};
use tracer_common::stack::{Rule, Step};

use crate::arch::{self, Architecture};
use crate::elf::{Elf, Extent};

const MAX_BYTES: u64 = 64 << 20;
const MAX_ROWS: usize = 1 << 22;
/// Each function repeats the work of a shared prologue, which a hostile file can make long.
const MAX_PROLOGUE_BYTES: usize = 256 << 20;
const MAX_ERRORS: usize = 16;
const DAMAGED: &str = "its unwind information is corrupt";

#[derive(Default)]
pub struct Rules {
    /// In order from offset 0: where in the file each rule starts, and its bits.
    pub rows: Vec<(u32, u64)>,
    /// Why some code has no rules.
    pub damage: Option<&'static str>,
}

pub fn rules(elf: &Elf) -> Result<Rules> {
    let Some((extent, arch)) = elf.unwind_section().zip(arch::of(elf)) else {
        return Ok(Rules::default());
    };
    let bytes = elf.contents(extent, MAX_BYTES)?;
    let section = EhFrame::new(&bytes, LittleEndian);
    let bases = BaseAddresses::default().set_eh_frame(extent.address);
    let (mut rules, mut context) = (Rules::default(), UnwindContext::new());
    let (mut entries, mut prologue_bytes) = (section.entries(&bases), 0);
    // Each function's start and end in the file, and which of `rows` are its own.
    let (mut functions, mut rows) = (Vec::new(), Vec::new());
    let next = || -> Result<bool> {
        let function = match entries.next()? {
            Some(CieOrFde::Fde(function)) => function.parse(EhFrame::cie_from_offset)?,
            other => return Ok(other.is_some()),
        };
        prologue_bytes += function.cie().entry_len();
        ensure!(prologue_bytes <= MAX_PROLOGUE_BYTES, DAMAGED);
        let (address, first) = (function.initial_address(), rows.len());
        let Some(code) = elf.loaded_at(address).filter(|_| function.len() > 0) else {
            return Ok(true);
        };
        let end = code.offset.checked_add(function.len()).context(DAMAGED)?;
        let (start, end) = (u32::try_from(code.offset)?, u32::try_from(end)?);
        let mut table = function.rows(&section, &bases, &mut context)?;
        while let Some(row) = table.next_row()?.filter(|_| rows.len() < MAX_ROWS) {
            let into = row.start_address().wrapping_sub(address);
            let rule = match function.is_signal_trampoline() {
                true => Some(Rule::only(Step::Signal)),
                false => (arch.unwind_rule)(row, &section),
            };
            if into < function.len() {
                let rule = rule.unwrap_or(Rule::only(Step::Unknown));
                rows.push((start + into as u32, rule.bits()));
            }
        }
        functions.push((start, end, first..rows.len()));
        Ok(true)
    };
    let outcomes = std::iter::repeat_with(next).take_while(|more| !matches!(more, Ok(false)));
    let errors = outcomes.filter(Result::is_err).take(MAX_ERRORS).count();
    rules.damage = (errors > 0).then_some(DAMAGED);
    ensure!(rows.len() < MAX_ROWS, "its unwind table is too large");

    functions.sort_unstable_by_key(|function| function.0);
    let mut budget = MAX_BYTES;
    let mut covered = 0;
    for (start, end, own) in functions {
        if start >= covered {
            rules.push(covered, uncovered(elf, arch, covered..start, &mut budget));
            for &(start, rule) in &rows[own] {
                rules.push(start, rule);
            }
            covered = end;
        }
    }
    if covered > 0 {
        rules.push(
            covered,
            uncovered(elf, arch, covered..u32::MAX, &mut budget),
        );
    }
    Ok(rules)
}

/// The rule for the code between two functions that have rules. Go, and C built without unwind
/// tables, keep frame pointers; assembly seldom does. Looking spends from `budget`.
fn uncovered(elf: &Elf, arch: &Architecture, gap: Range<u32>, budget: &mut u64) -> u64 {
    const PADDING: u64 = 15;
    const SAMPLE: u64 = 64 << 10;
    let code = elf.section(".text").and_then(|text| {
        let offset = text.offset.max(gap.start.into());
        let end = text.offset.saturating_add(text.size).min(gap.end.into());
        let size = end
            .checked_sub(offset)
            .filter(|&size| size > PADDING)?
            .min(SAMPLE);
        *budget = budget.checked_sub(size.max(4096))?;
        elf.contents(
            Extent {
                offset,
                size,
                ..text
            },
            SAMPLE,
        )
        .ok()
    });
    let code = code.unwrap_or_default();
    let has = |prologue: &&[u8]| code.windows(prologue.len()).any(|bytes| bytes == *prologue);
    let step = match arch.frame_pointer_prologues.iter().any(has) {
        true => Step::FramePointer,
        false => Step::Guess,
    };
    Rule::only(step).bits()
}

impl Rules {
    fn push(&mut self, start: u32, rule: u64) {
        while self.rows.pop_if(|last| last.0 >= start).is_some() {}
        if self.rows.last().is_none_or(|last| last.1 != rule) {
            self.rows.push((start, rule));
        }
    }
}
