//! What probes need from an ELF file, which may be malformed or made to harm us.

use std::collections::HashMap;
use std::ffi::CStr;

use object::elf::{self, Dyn64, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, ReadRef};

/// The most that is read of any one table, and of all of a file's names.
const TABLE_LIMIT: u64 = 256 << 20;
const NAME_LIMIT: usize = 16 << 10;
const NEEDED_LIMIT: usize = 4096;
const STAPSDT_NOTE: u32 = 3;

/// The parts that are quick to read.
#[derive(Default)]
pub struct Headers {
    segments: Vec<Segment>,
    pub interpreter: Option<String>,
    pub soname: Option<String>,
    pub needed: Vec<String>,
    pub rpath: Option<String>,
    pub runpath: Option<String>,
    pub build_id: Vec<u8>,
    pub is_go: bool,
    pub markers: Vec<Marker>,
}

struct Segment {
    address: u64,
    offset: u64,
    size: u64,
    executable: bool,
}

/// A USDT probe's note.
pub struct Marker {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// An address, or 0.
    pub semaphore: u64,
    pub arguments: String,
}

#[derive(Default)]
pub struct Symbols {
    /// In order of address.
    pub functions: Vec<Function>,
    /// `None` for a name that several have.
    pub variables: HashMap<String, Option<u64>>,
    /// Whether it is C++ or Rust that exceptions or panics can unwind through.
    pub unwinds: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub address: u64,
    pub name: String,
    pub size: u64,
    /// Whether the code here only picks an implementation when the file is loaded.
    pub indirect: bool,
}

struct Sections<'d, R> {
    data: R,
    all: &'d [SectionHeader64<LE>],
    /// How many more bytes of names may be looked at.
    budget: u64,
}

impl<'d, R: ReadRef<'d>> Sections<'d, R> {
    fn parse(data: R) -> Option<(&'d FileHeader64<LE>, Self)> {
        let header = FileHeader64::<LE>::parse(data).ok()?;
        let counts = [header.shnum(LE, data).ok()?, header.phnum(LE, data).ok()?];
        let supported = header.is_little_endian() && header.e_machine(LE) == elf::EM_X86_64;
        if !supported || counts.iter().any(|&count| count > usize::from(u16::MAX)) {
            return None;
        }
        let sections = Self {
            data,
            all: header.section_headers(LE, data).ok()?,
            budget: TABLE_LIMIT,
        };
        Some((header, sections))
    }

    fn bytes(&self, offset: u64, size: u64) -> Option<&'d [u8]> {
        (size <= TABLE_LIMIT).then(|| self.data.read_bytes_at(offset, size).ok())?
    }

    fn contents(&self, section: &SectionHeader64<LE>) -> Option<&'d [u8]> {
        let (offset, size) = section.file_range(LE)?;
        self.bytes(offset, size)
    }

    /// The entries of the first section of a kind, and its strings.
    fn table<T: object::Pod>(&self, kind: u32) -> Option<(&'d [T], &'d [u8])> {
        let section = self
            .all
            .iter()
            .find(|section| section.sh_type(LE) == kind)?;
        let strings = self.contents(self.all.get(section.sh_link(LE) as usize)?)?;
        let entries = object::pod::slice_from_all_bytes(self.contents(section)?).ok()?;
        Some((entries, strings))
    }

    fn string(&mut self, strings: &'d [u8], offset: u64) -> Option<&'d str> {
        let rest = strings.get(offset as usize..).filter(|_| self.budget > 0)?;
        let text = CStr::from_bytes_until_nul(&rest[..rest.len().min(NAME_LIMIT)]).ok();
        let cost = text.map_or(NAME_LIMIT, CStr::count_bytes);
        self.budget = self.budget.saturating_sub(cost as u64);
        text?.to_str().ok()
    }

    /// Calls `visit` with the owner, type and contents of each note in a section.
    fn notes(&self, section: &SectionHeader64<LE>, mut visit: impl FnMut(&[u8], u32, &'d [u8])) {
        if section.sh_size(LE) <= TABLE_LIMIT
            && let Ok(Some(mut notes)) = section.notes(LE, self.data)
        {
            while let Ok(Some(note)) = notes.next() {
                visit(note.name(), note.n_type(LE), note.desc());
            }
        }
    }
}

impl Headers {
    /// `None` unless it is an x86-64 ELF file. Parts that are malformed are left out.
    pub fn parse<'d>(data: impl ReadRef<'d>) -> Option<Self> {
        let (header, mut sections) = Sections::parse(data)?;
        let mut headers = Self::default();
        let segments = header.program_headers(LE, data).ok()?;
        let of_type = |kind| segments.iter().filter(move |it| it.p_type(LE) == kind);
        headers.segments = of_type(elf::PT_LOAD)
            .take(256)
            .map(|segment| Segment {
                address: segment.p_vaddr(LE),
                offset: segment.p_offset(LE),
                size: segment.p_filesz(LE),
                executable: segment.p_flags(LE) & elf::PF_X != 0,
            })
            .collect();
        headers.interpreter = of_type(elf::PT_INTERP).next().and_then(|segment| {
            let path = sections.bytes(segment.p_offset(LE), segment.p_filesz(LE))?;
            sections.string(path, 0).map(str::to_owned)
        });
        headers.read_dynamic(&mut sections);
        let names = sections.all.get(usize::from(header.e_shstrndx(LE)));
        if let Some(names) = names.and_then(|names| sections.contents(names)) {
            headers.read_notes(&mut sections, names);
        }
        Some(headers)
    }

    fn read_dynamic<'d>(&mut self, sections: &mut Sections<'d, impl ReadRef<'d>>) {
        let (entries, strings) = sections
            .table::<Dyn64<LE>>(elf::SHT_DYNAMIC)
            .unwrap_or_default();
        for entry in entries.iter().take(NEEDED_LIMIT) {
            let mut text = || sections.string(strings, entry.d_val(LE)).map(str::to_owned);
            match entry.tag(LE) {
                elf::DT_NULL => break,
                elf::DT_NEEDED => self.needed.extend(text()),
                elf::DT_SONAME => self.soname = text(),
                elf::DT_RPATH => self.rpath = text(),
                elf::DT_RUNPATH => self.runpath = text(),
                _ => {}
            }
        }
    }

    fn read_notes<'d>(&mut self, sections: &mut Sections<'d, impl ReadRef<'d>>, names: &'d [u8]) {
        let named: HashMap<&str, _> = (sections.all.iter())
            .filter_map(|it| Some((sections.string(names, it.sh_name(LE).into())?, it)))
            .collect();
        self.is_go = [".go.buildinfo", ".note.go.buildid", ".gopclntab"]
            .iter()
            .any(|name| named.contains_key(name));
        if let Some(section) = named.get(".note.gnu.build-id") {
            sections.notes(section, |_, kind, id| {
                if kind == elf::NT_GNU_BUILD_ID && id.len() <= 64 {
                    self.build_id = id.into();
                }
            });
        }
        let base = named
            .get(".stapsdt.base")
            .map(|section| section.sh_addr(LE));
        if let Some(section) = named.get(".note.stapsdt") {
            sections.notes(section, |owner, kind, note| {
                if owner == b"stapsdt" && kind == STAPSDT_NOTE {
                    self.markers.extend(Marker::parse(note, base));
                }
            });
        }
    }

    /// Where `size` bytes at an address are in the file, if they are code, or else if they are not.
    pub fn offset(&self, address: u64, size: u64, code: bool) -> Option<u64> {
        self.segments.iter().find_map(|segment| {
            let within = address.checked_sub(segment.address)?;
            let fits = within.checked_add(size)? <= segment.size && segment.executable == code;
            segment.offset.checked_add(within).filter(|_| fits)
        })
    }
}

impl Marker {
    /// `base` is where `.stapsdt.base` is now. The note says where it was, before any prelinking.
    fn parse(note: &[u8], base: Option<u64>) -> Option<Self> {
        let word = |n: usize| Some(u64::from_le_bytes(*note.get(8 * n..)?.first_chunk()?));
        let (address, linked_base, semaphore) = (word(0)?, word(1)?, word(2)?);
        let moved = base.map_or(0, |base| base.wrapping_sub(linked_base));
        let texts = note.get(24..).filter(|texts| texts.len() <= NAME_LIMIT)?;
        let mut texts = str::from_utf8(texts).ok()?.split('\0').map(str::to_owned);
        Some(Self {
            provider: texts.next()?,
            name: texts.next()?,
            arguments: texts.next()?,
            address: address.wrapping_add(moved),
            semaphore: if semaphore == 0 {
                0
            } else {
                semaphore.wrapping_add(moved)
            },
        })
    }
}

impl Symbols {
    /// Adds those of a file, or of its debug file. Tells whether there were more than a stripped
    /// file has.
    pub fn add<'d>(&mut self, data: impl ReadRef<'d>) -> bool {
        let Some((_, mut sections)) = Sections::parse(data) else {
            return false;
        };
        let tables =
            [elf::SHT_SYMTAB, elf::SHT_DYNSYM].map(|kind| sections.table::<Sym64<LE>>(kind));
        for (symbols, strings) in tables.into_iter().flatten() {
            for symbol in symbols {
                let name = sections.string(strings, symbol.st_name(LE).into());
                // What follows `@` is a version.
                match name.and_then(|name| name.split('@').next()) {
                    None | Some("") => {}
                    Some(name) => self.add_symbol(name, symbol),
                }
            }
        }
        self.functions.sort_unstable();
        self.functions.dedup();
        tables[0].is_some()
    }

    fn add_symbol(&mut self, name: &str, symbol: &Sym64<LE>) {
        self.unwinds |= name == "__gxx_personality_v0" || name.ends_with("rust_eh_personality");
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
