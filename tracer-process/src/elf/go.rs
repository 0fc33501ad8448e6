//! The table that every Go program keeps for its own tracebacks, even when it is stripped: the
//! name, the lines, the inlined calls and the frame sizes of each function. Go calls it `pclntab`.

use std::collections::HashMap;
use std::ops::Range;

use anyhow::{Context, Result};
use gimli::{EndianSlice, LittleEndian, Reader};
use tracer_common::frame::Source;

use super::{Call, Elf, Extent, MAX_NAME, MAX_TABLE, c_string};

/// The words of the table's header.
const FUNCTION_COUNT: usize = 1;
const NAMES: usize = 4;
const UNITS: usize = 5;
const FILES: usize = 6;
const VALUES: usize = 7;
const FUNCTIONS: usize = 8;
/// The word of the runtime's `moduledata` that has the address which functions are counted from.
const MODULE_TEXT: usize = 22;

/// Offsets in a function's record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILE_NUMBERS: usize = 20;
const LINES: usize = 24;
const EXTRA_TABLES: usize = 28;
const UNIT: usize = 32;
/// The positions, among a function's extra tables and its data, of those about inlined calls.
const INLINED_TABLE: usize = 2;
const INLINED_DATA: usize = 3;

const IS_OUTERMOST: u8 = 1;
const SWITCHES_STACKS: u8 = 2;
const IS_ASSEMBLY: u8 = 4;
/// Go 1.26.
const NEWEST: u32 = 26;
const MAX_INLINED: usize = 64;

/// What differs between versions of Go.
struct Layout {
    /// How the table starts. The unit of its distances in code follows, and the size of a pointer.
    magic: &'static [u8],
    /// The size of a function's record, which ends with its flags, a gap, and its count of data.
    record: usize,
    /// The word of `moduledata` that has the address which a function's data is counted from.
    module_data: usize,
    /// The size of an inlined call's record, and the offset of its name. Its call site follows.
    call: (u64, usize),
}

const LAYOUTS: [Layout; 2] = [
    // Go 1.18 and 1.19.
    Layout {
        magic: b"\xf0\xff\xff\xff\0\0",
        record: 40,
        module_data: 38,
        call: (20, 12),
    },
    // From Go 1.20.
    Layout {
        magic: b"\xf1\xff\xff\xff\0\0",
        record: 44,
        module_data: 40,
        call: (16, 4),
    },
];

pub struct GoTable {
    bytes: Vec<u8>,
    layout: &'static Layout,
    /// The addresses that functions and their data are counted from. In a newer Go, the second may
    /// have moved with no change to the table.
    text: u64,
    data: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct GoFunction<'t> {
    table: &'t GoTable,
    record: &'t [u8],
    pub address: u64,
}

fn word(bytes: &[u8], index: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(8 * index..)?.first_chunk()?))
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

fn text(bytes: &[u8], at: u32) -> Option<&str> {
    let rest = bytes.get(at as usize..)?;
    str::from_utf8(c_string(&rest[..rest.len().min(MAX_NAME as usize)])).ok()
}

/// The 21 of `go1.21.3`, which follows a header and its own length.
fn version(elf: &Elf) -> Option<u32> {
    let bytes = elf
        .contents(elf.section(".go.buildinfo")?, MAX_TABLE)
        .ok()?;
    let rest = bytes.get(33..)?.strip_prefix(b"go1.")?;
    let digits = rest.iter().take_while(|it| it.is_ascii_digit()).count();
    str::from_utf8(&rest[..digits]).ok()?.parse().ok()
}

impl GoTable {
    /// Why lines and inlined calls are not given.
    pub fn limitation(&self) -> Option<String> {
        let why = || format!("it was not built by one of Go 1.18 to 1.{NEWEST}");
        self.data.is_none().then(why)
    }

    /// `None` for a file with no Go in it.
    pub fn read(elf: &Elf) -> Result<Option<Self>> {
        if !elf.is_go() || elf.machine.is_none() {
            return Ok(None);
        }
        // A C linker merges the table into the last of these.
        let homes = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
        let mut homes = homes.into_iter().filter_map(|name| elf.section(name));
        let table = homes.find_map(|home| Self::find(elf, home));
        let why = || format!("its table of functions is not that of Go 1.18 to 1.{NEWEST}");
        table.with_context(why).map(Some)
    }

    fn find(elf: &Elf, home: Extent) -> Option<Self> {
        let mut bytes = elf.contents(home, MAX_TABLE).ok()?;
        let (start, layout) = (0..bytes.len()).step_by(8).find_map(|at| {
            let mut all = LAYOUTS.iter();
            let rest = |it: &Layout| bytes[at..].strip_prefix(it.magic);
            Some((at, all.find(|it| matches!(rest(it), Some([1 | 4, 8, ..])))?))
        })?;
        bytes.drain(..start);
        let address = home.address.checked_add(start as u64)?;
        // The runtime's `moduledata` starts with the addresses of the table and of its names.
        let sign = [address, address.checked_add(word(&bytes, NAMES)?)?].map(Some);
        let homes = [".go.module", ".noptrdata", ".data"].into_iter();
        let [text, data] = homes.filter_map(|it| elf.section(it)).find_map(|home| {
            let words = elf.relocated(home).ok()?;
            let is_it = |&at: &usize| [at, at + 1].map(|it| word(&words, it)) == sign;
            let module = (0..words.len() / 8).find(is_it)?;
            let member = |index| word(&words, module + index);
            Some([member(MODULE_TEXT)?, member(layout.module_data)?])
        })?;
        let this = Self {
            bytes,
            layout,
            text,
            data: version(elf).is_some_and(|it| it <= NEWEST).then_some(data),
        };
        elf.offset_of(this.functions().next()?.address, 1, true)?;
        Some(this)
    }

    fn part(&self, which: usize) -> &[u8] {
        let start = word(&self.bytes, which).and_then(|at| self.bytes.get(at as usize..));
        start.unwrap_or_default()
    }

    /// Each function's distance from `text`, and where its record is.
    fn index(&self) -> &[[u8; 8]] {
        let (all, _) = self.part(FUNCTIONS).as_chunks();
        let count = word(&self.bytes, FUNCTION_COUNT).unwrap_or(0);
        all.get(..count as usize).unwrap_or_default()
    }

    fn function(&self, entry: &[u8; 8]) -> Option<GoFunction<'_>> {
        let record = self.part(FUNCTIONS).get(number(entry, 4)? as usize..)?;
        // A record repeats its function's place, which confirms the layout.
        let distance = number(entry, 0).filter(|&it| number(record, 0) == Some(it))?;
        Some(GoFunction {
            table: self,
            record,
            address: self.text.checked_add(distance.into())?,
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        self.index().iter().filter_map(|it| self.function(it))
    }

    /// The code of each function, and the name that a symbol table would give it.
    pub fn symbols(&self) -> Vec<(Range<u64>, String)> {
        let mut budget = MAX_TABLE as usize;
        let named = self.functions().map_while(|function| {
            let (name, steps) = (function.name(), function.frame_sizes());
            budget = budget.checked_sub(name.len() + steps.len() + 16)?;
            Some((function, name, steps.last().map_or(0, |it| it.0.end)))
        });
        let named: Vec<_> = named.filter(|it| !it.1.is_empty() && it.2 > 0).collect();
        // A function can have a twin of the same name, which passes its arguments the other way.
        let mut twins = HashMap::<_, Vec<_>>::new();
        for &(function, name, _) in &named {
            twins.entry(name).or_default().push(function);
        }
        let is_generated = |it: &GoFunction| it.file(0) == Some("<autogenerated>");
        let symbol = |&(function, name, size): &(GoFunction, &str, u32)| {
            let uses_stack = match twins[name][..] {
                [a, b] if a.has(IS_ASSEMBLY) || b.has(IS_ASSEMBLY) => function.has(IS_ASSEMBLY),
                [a, b] => is_generated(&a) != is_generated(&b) && is_generated(&function),
                _ => false,
            };
            let code = function.address..function.address.saturating_add(size.into());
            (
                code,
                name.to_owned() + if uses_stack { ".abi0" } else { "" },
            )
        };
        named.iter().map(symbol).collect()
    }

    /// The calls that are in progress at an address, innermost first. None if it is not Go code.
    pub fn calls_at(&self, elf: &Elf, address: u64) -> Option<Vec<Call>> {
        let distance = u32::try_from(address.checked_sub(self.text)?).ok();
        let after = (self.index()).partition_point(|it| number(it, 0) <= distance);
        let function = self.function(self.index().get(after.checked_sub(1)?)?)?;
        let mut at = u32::try_from(address.checked_sub(function.address)?).ok()?;
        function.value(function.field(FRAME_SIZES)?, at)?;
        let mut calls = Vec::new();
        let call = |name: &str, at| Call {
            function: Some(name.into()),
            source: function.source(at).filter(|_| self.data.is_some()),
        };
        while let Some((name, site)) = function.inlined(elf, at)
            && calls.len() < MAX_INLINED
        {
            calls.push(call(name, at));
            at = site;
        }
        calls.push(call(function.name(), at));
        Some(calls)
    }
}

impl<'t> GoFunction<'t> {
    fn field(self, at: usize) -> Option<u32> {
        number(self.record, at)
    }

    pub fn name(self) -> &'t str {
        let name = self
            .field(NAME)
            .and_then(|at| text(self.table.part(NAMES), at));
        name.unwrap_or_default()
    }

    fn has(self, flag: u8) -> bool {
        (self.record.get(self.table.layout.record - 3)).is_some_and(|flags| flags & flag != 0)
    }

    /// Whether stacks start with it.
    pub fn is_outermost(self) -> bool {
        self.has(IS_OUTERMOST)
    }

    /// Whether it sets the stack pointer in ways that its frame sizes do not describe.
    pub fn switches_stacks(self) -> bool {
        self.has(SWITCHES_STACKS)
    }

    /// For each range of its code, how far the stack pointer is below the return address.
    pub fn frame_sizes(self) -> Vec<(Range<u32>, i32)> {
        self.values(self.field(FRAME_SIZES).unwrap_or(0)).collect()
    }

    /// A table is a list of changes: to the value, and then to the place in the code.
    fn values(self, table: u32) -> impl Iterator<Item = (Range<u32>, i32)> + use<'t> {
        let bytes = self.table.part(VALUES).get(table as usize..);
        let bytes = bytes.filter(|_| table != 0).unwrap_or_default();
        let mut rest = EndianSlice::new(bytes, LittleEndian);
        let unit = self.table.bytes[self.table.layout.magic.len()].into();
        let (mut start, mut value) = (0_u32, -1_i32);
        std::iter::from_fn(move || {
            let change = (rest.read_uleb128_u32().ok()).filter(|&it| it != 0 || start == 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = rest.read_uleb128_u32().ok().filter(|&it| it > 0)?;
            let code = start..start.checked_add(length.checked_mul(unit)?)?;
            start = code.end;
            Some((code, value))
        })
    }

    fn value(self, table: u32, at: u32) -> Option<u32> {
        let (_, value) = self.values(table).find(|(code, _)| at < code.end)?;
        value.try_into().ok()
    }

    fn file(self, at: u32) -> Option<&'t str> {
        let file = self.value(self.field(FILE_NUMBERS)?, at)?;
        let file = self.field(UNIT)? as usize + file as usize;
        text(
            self.table.part(FILES),
            number(self.table.part(UNITS), 4 * file)?,
        )
    }

    fn source(self, at: u32) -> Option<Source> {
        Some(Source {
            file: self.file(at)?.into(),
            line: self.value(self.field(LINES)?, at).filter(|&it| it != 0)?,
        })
    }

    /// The name of the inlined function that has this code, and where it is called.
    fn inlined(self, elf: &Elf, at: u32) -> Option<(&'t str, u32)> {
        let Layout { record, call, .. } = *self.table.layout;
        let tables = self.field(EXTRA_TABLES)? as usize;
        if tables <= INLINED_TABLE || usize::from(*self.record.get(record - 1)?) <= INLINED_DATA {
            return None;
        }
        let index = self.value(self.field(record + 4 * INLINED_TABLE)?, at)?;
        let calls = self.field(record + 4 * (tables + INLINED_DATA))?;
        let address = self
            .table
            .data?
            .checked_add(u64::from(calls) + call.0 * u64::from(index))?;
        let extent = Extent {
            size: call.0,
            ..elf.loaded_at(address)?
        };
        let bytes = elf.contents(extent, call.0).ok()?;
        let name = text(self.table.part(NAMES), number(&bytes, call.1)?)?;
        Some((name, number(&bytes, call.1 + 4)?))
    }
}
