//! Writes the object file, in the form that aya reads.
//!
//! Entry points go in the sections that name their types. All other functions go in `.text`, from
//! which the loader appends to each program those that it needs.

use std::collections::{BTreeMap, HashMap};

use object::write::{self, Object, Relocation, SectionId, SymbolId, SymbolSection};
use object::{
    Architecture, BinaryFormat, Endianness, RelocationFlags, SectionKind, SymbolFlags, SymbolKind,
    SymbolScope, elf,
};

use super::btf::{Btf, FunctionInfo};
use super::isa::{SLOT_BYTES, Symbol};
use super::{Compiled, Error};
use crate::ir::{Contents, Data, Linkage, Module, Program};

const LICENCE: &[u8] = b"Dual MIT/GPL\0";
const MAPS: &str = ".maps";
const TEXT: &str = ".text";
const ALIGNMENT: u64 = 8;

/// All that distinguishes one function from another.
#[derive(PartialEq, Eq, Hash)]
struct Body {
    name: String,
    global: bool,
    parameters: u32,
    bytes: Vec<u8>,
    references: Vec<(usize, SymbolId)>,
}

pub(super) struct Writer {
    object: Object<'static>,
    btf: Btf,
    maps: Vec<SymbolId>,
    data: Vec<SymbolId>,
    code_sections: BTreeMap<String, (SectionId, FunctionInfo)>,
    /// The loader's time grows with the square of `.text`, so programs share identical functions.
    shared: HashMap<Body, SymbolId>,
}

fn bug(error: write::Error) -> Error {
    Error::Bug(format!("cannot write the object file: {error}"))
}

impl Writer {
    pub fn new(module: &Module) -> Self {
        let mut writer = Self {
            object: Object::new(BinaryFormat::Elf, Architecture::Bpf, Endianness::Little),
            btf: Btf::new(),
            maps: Vec::new(),
            data: Vec::new(),
            code_sections: BTreeMap::new(),
            shared: HashMap::new(),
        };
        writer.section("license", SectionKind::Data, LICENCE);
        if !module.maps.is_empty() {
            let size = u64::from(Btf::MAP_BYTES);
            let zeros = vec![0; module.maps.len() * size as usize];
            let section = writer.section(MAPS, SectionKind::Data, &zeros);
            writer.btf.maps(MAPS, &module.maps);
            for (index, map) in (0..).zip(&module.maps) {
                let symbol =
                    writer.symbol(&map.name, SymbolKind::Data, section, index * size, size);
                writer.maps.push(symbol);
            }
        }
        for data in &module.data {
            writer.add_data(data);
        }
        writer
    }

    fn section(&mut self, name: &str, kind: SectionKind, contents: &[u8]) -> SectionId {
        let section = self.object.add_section(Vec::new(), name.into(), kind);
        if !contents.is_empty() {
            self.object
                .append_section_data(section, contents, ALIGNMENT);
        }
        section
    }

    fn symbol(
        &mut self,
        name: &str,
        kind: SymbolKind,
        section: SectionId,
        value: u64,
        size: u64,
    ) -> SymbolId {
        self.object.add_symbol(write::Symbol {
            name: name.into(),
            value,
            size,
            kind,
            scope: SymbolScope::Dynamic,
            weak: false,
            section: SymbolSection::Section(section),
            flags: SymbolFlags::None,
        })
    }

    fn add_data(&mut self, data: &Data) {
        // The kernel has no empty maps.
        let size = data.byte_count().max(1) as u64;
        let section = match &data.contents {
            Contents::Zeroed { .. } => {
                let section = self.section(&data.name, SectionKind::UninitializedData, &[]);
                self.object.append_section_bss(section, size, ALIGNMENT);
                section
            }
            Contents::ReadOnly(bytes) => {
                let bytes = if bytes.is_empty() { &[0] } else { &bytes[..] };
                self.section(&data.name, SectionKind::ReadOnlyData, bytes)
            }
        };
        let symbol = self.symbol(&data.name, SymbolKind::Data, section, 0, size);
        self.data.push(symbol);
    }

    /// `functions` has callees before their callers.
    pub fn add_program(&mut self, program: &Program, functions: &[Compiled]) -> Result<(), Error> {
        let mut symbols = HashMap::new();
        for function in functions {
            let references = function.code.references.iter().map(|&(slot, symbol)| {
                let symbol = match symbol {
                    Symbol::Map(id) => self.maps[id.0 as usize],
                    Symbol::Data(id) => self.data[id.0 as usize],
                    Symbol::Function(id) => symbols[&id],
                };
                (slot * SLOT_BYTES, symbol)
            });
            let body = Body {
                name: function.name.clone(),
                global: function.linkage == Linkage::Global,
                parameters: function.parameters,
                bytes: function.code.bytes(),
                references: references.collect(),
            };
            let symbol = if function.id.0 == 0 {
                self.add_function(&program.section, &program.name, function, &body)?
            } else if let Some(&symbol) = self.shared.get(&body) {
                symbol
            } else {
                let symbol = self.add_function(TEXT, &function.name, function, &body)?;
                self.shared.insert(body, symbol);
                symbol
            };
            symbols.insert(function.id, symbol);
        }
        Ok(())
    }

    fn add_function(
        &mut self,
        section: &str,
        name: &str,
        function: &Compiled,
        body: &Body,
    ) -> Result<SymbolId, Error> {
        const CALL_OPCODE: u8 = 0x85;
        let object = &mut self.object;
        let (section, info) = self.code_sections.entry(section.into()).or_insert_with(|| {
            let id = object.add_section(Vec::new(), section.into(), SectionKind::Text);
            (id, Vec::new())
        });
        let section = *section;
        let start = object.append_section_data(section, &body.bytes, ALIGNMENT);
        let id = (self.btf).function(&function.name, function.linkage, function.parameters);
        info.push((start as u32, id));
        for &(offset, symbol) in &body.references {
            let r_type = match body.bytes[offset] {
                CALL_OPCODE => elf::R_BPF_64_32,
                _ => elf::R_BPF_64_64,
            };
            let relocation = Relocation {
                offset: start + offset as u64,
                symbol,
                addend: 0,
                flags: RelocationFlags::Elf { r_type },
            };
            object.add_relocation(section, relocation).map_err(bug)?;
        }
        let size = body.bytes.len() as u64;
        Ok(self.symbol(name, SymbolKind::Text, section, start, size))
    }

    pub fn finish(mut self) -> Result<Vec<u8>, Error> {
        let sections = self.code_sections.iter();
        let (main, extension) = (self.btf).finish(sections.map(|(name, code)| (&**name, &code.1)));
        for (name, contents) in [(".BTF", main), (".BTF.ext", extension)] {
            let section = (self.object).add_section(Vec::new(), name.into(), SectionKind::Other);
            self.object.set_section_data(section, contents, ALIGNMENT);
        }
        self.object.write().map_err(bug)
    }
}
