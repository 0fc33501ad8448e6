//! The functions and variables in an ELF file's symbol tables.

use std::collections::HashMap;
use std::ffi::CStr;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use object::pod::slice_from_all_bytes;
use object::read::elf::Sym;

use super::{Elf, MAX_TABLE};

const MAX_NAME: usize = 16 << 10;

#[derive(Default)]
pub struct Symbols {
    /// In order of address.
    pub functions: Vec<Function>,
    /// `None` for a name that several have.
    pub variables: HashMap<String, Option<u64>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub address: u64,
    pub name: String,
    pub size: u64,
    /// Whether the code here only picks an implementation when the file is loaded.
    pub indirect: bool,
}

impl Elf {
    /// The entries of the first section of a kind, and its strings.
    pub(super) fn table(&self, kind: u32) -> Option<(Vec<u8>, Vec<u8>)> {
        let section = self.sections.iter().find(|it| it.kind == kind)?;
        let strings = self.sections.get(section.link as usize)?;
        let [entries, strings] =
            [section, strings].map(|it| self.contents(it.extent?, MAX_TABLE).ok());
        entries.zip(strings)
    }

    /// Whether it has only the symbols that other files link to.
    pub fn is_stripped(&self) -> bool {
        self.sections.iter().all(|it| it.kind != elf::SHT_SYMTAB)
    }
}

impl Symbols {
    /// Adds those of a 64-bit file, or of its debug file.
    pub fn add(&mut self, file: &Elf) {
        // Names can overlap, so a small table could otherwise stand for gigabytes of them.
        let mut budget = MAX_TABLE as usize;
        let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| file.table(kind));
        for (entries, strings) in tables.iter().flatten() {
            for symbol in slice_from_all_bytes::<Sym64<LE>>(entries).unwrap_or_default() {
                let rest = strings
                    .get(symbol.st_name(LE) as usize..)
                    .unwrap_or_default();
                let name =
                    CStr::from_bytes_until_nul(&rest[..rest.len().min(MAX_NAME.min(budget))]);
                budget =
                    budget.saturating_sub(name.as_ref().map_or(MAX_NAME, |it| it.count_bytes()));
                // What follows `@` is a version.
                match name
                    .ok()
                    .and_then(|name| name.to_str().ok()?.split('@').next())
                {
                    None | Some("") => {}
                    Some(name) => self.add_symbol(name, symbol),
                }
            }
        }
        self.functions.sort_unstable();
        self.functions.dedup();
    }

    fn add_symbol(&mut self, name: &str, symbol: &Sym64<LE>) {
        let address = symbol.st_value(LE);
        match symbol.st_type() {
            _ if symbol.is_undefined(LE) => {}
            kind @ (elf::STT_FUNC | elf::STT_GNU_IFUNC) => self.functions.push(Function {
                address,
                name: name.into(),
                size: symbol.st_size(LE),
                indirect: kind == elf::STT_GNU_IFUNC,
            }),
            elf::STT_OBJECT => {
                let known = self.variables.entry(name.into()).or_insert(Some(address));
                known.take_if(|known| *known != address);
            }
            _ => {}
        }
    }

    /// The position in `functions` of one that an address is in.
    pub fn containing(&self, address: u64) -> Option<usize> {
        let after = self.functions.partition_point(|it| it.address <= address);
        let function = &self.functions[after.checked_sub(1)?];
        (address - function.address < function.size).then(|| after - 1)
    }
}

impl Function {
    /// Whether it is a seldom-run piece of another function, which is jumped to and not called.
    pub fn is_fragment(&self) -> bool {
        self.name.ends_with(".cold") || self.name.contains(".cold.")
    }
}
