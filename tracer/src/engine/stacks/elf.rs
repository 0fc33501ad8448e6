//! The parts of an ELF file that stacks need. Each is read with a limit, and nothing is mapped,
//! so a file can neither fill our memory nor fault us by shrinking.

use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian as Le;
use object::elf::{self, Dyn64, FileHeader32, FileHeader64};
use object::pod::{Pod, slice_from_all_bytes};
use object::read::elf::{Dyn, FileHeader, NoteIterator, ProgramHeader, SectionHeader};

/// The most that is read of headers, names and notes.
const SMALL: u64 = 1 << 20;
const MAX_SEGMENTS: usize = 256;
const MAX_NAME: u64 = 4096;
const MAX_SECTION_NAME: usize = 64;
const MAX_DYNAMIC_NAMES: usize = 512;

/// A range of the file, and its address when loaded.
#[derive(Clone, Copy)]
pub struct Extent {
    pub offset: u64,
    pub size: u64,
    pub address: u64,
}

pub struct Elf<'f> {
    file: &'f File,
    pub is_x86_64: bool,
    /// With their types.
    segments: Vec<(u32, Extent)>,
    sections: Vec<(Vec<u8>, Extent)>,
    /// What is wrong with a file that is still of some use.
    pub damage: Option<&'static str>,
}

/// The bytes before the first NUL.
fn c_string(bytes: &[u8]) -> &[u8] {
    CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes)
}

impl<'f> Elf<'f> {
    pub fn read(file: &'f File) -> Result<Self> {
        let mut this = Self {
            file,
            is_x86_64: false,
            segments: Vec::new(),
            sections: Vec::new(),
            damage: None,
        };
        match this.bytes(0, 6, SMALL).as_deref() {
            Ok(b"\x7fELF\x01\x01") => this.read_headers::<FileHeader32<Le>>()?,
            Ok(b"\x7fELF\x02\x01") => this.read_headers::<FileHeader64<Le>>()?,
            _ => bail!("it is not an ELF file"),
        }
        Ok(this)
    }

    fn read_headers<H: FileHeader<Endian = Le>>(&mut self) -> Result<()> {
        let header = self.array::<H>(0, 1)?[0];
        self.is_x86_64 = header.is_type_64() && header.e_machine(Le) == elf::EM_X86_64;
        let count = usize::from(header.e_phnum(Le)).min(MAX_SEGMENTS);
        for segment in self.array::<H::ProgramHeader>(header.e_phoff(Le).into(), count)? {
            let (offset, size) = segment.file_range(Le);
            let extent = Extent {
                offset,
                size,
                address: segment.p_vaddr(Le).into(),
            };
            self.segments.push((segment.p_type(Le), extent));
        }
        if header.e_shnum(Le) > 0 && self.read_sections(&header).is_none() {
            self.damage = Some("it is cut short, or its section headers are corrupt");
        }
        Ok(())
    }

    fn read_sections<H: FileHeader<Endian = Le>>(&mut self, header: &H) -> Option<()> {
        let (offset, count) = (header.e_shoff(Le).into(), header.e_shnum(Le).into());
        let sections = self.array::<H::SectionHeader>(offset, count).ok()?;
        let names = sections.get(usize::from(header.e_shstrndx(Le)))?;
        let (offset, size) = names.file_range(Le)?;
        let names = self.bytes(offset, size, SMALL).ok()?;
        for section in &sections {
            let name = names.get(section.sh_name(Le) as usize..)?;
            let name = c_string(&name[..name.len().min(MAX_SECTION_NAME)]);
            if let Some((offset, size)) = section.file_range(Le) {
                let extent = Extent {
                    offset,
                    size,
                    address: section.sh_addr(Le).into(),
                };
                self.sections.push((name.into(), extent));
            }
        }
        Some(())
    }

    fn bytes(&self, offset: u64, size: u64, limit: u64) -> Result<Vec<u8>> {
        ensure!(size <= limit, "a part of it is over {} MiB", limit >> 20);
        let mut bytes = vec![0; size as usize];
        let read = self.file.read_exact_at(&mut bytes, offset);
        read.ok().context("it is cut short or corrupt")?;
        Ok(bytes)
    }

    pub fn contents(&self, extent: Extent, limit: u64) -> Result<Vec<u8>> {
        self.bytes(extent.offset, extent.size, limit)
    }

    fn array<T: Pod>(&self, offset: u64, count: usize) -> Result<Vec<T>> {
        let bytes = self.bytes(offset, (count * size_of::<T>()) as u64, SMALL)?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let items = slice_from_all_bytes(&bytes).ok();
        Ok(items.context("its headers are corrupt")?.to_vec())
    }

    pub fn section(&self, name: &str) -> Option<Extent> {
        let mut sections = self.sections.iter();
        Some(sections.find(|(own, _)| own == name.as_bytes())?.1)
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = Extent> {
        let segments = self.segments.iter().filter(move |(own, _)| *own == kind);
        segments.map(|(_, extent)| *extent)
    }

    /// From an address to the end of its segment.
    pub fn loaded_at(&self, address: u64) -> Option<Extent> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let into = address.checked_sub(segment.address)?;
            Some(Extent {
                offset: segment.offset.checked_add(into)?,
                size: segment.size.checked_sub(into).filter(|&left| left > 0)?,
                address,
            })
        })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments(elf::PT_LOAD).find_map(|segment| {
            let into = offset.checked_sub(segment.offset)?;
            (segment.address.checked_add(into)).filter(|_| into < segment.size)
        })
    }

    /// The string at the start of a part of the file.
    pub fn string(&self, extent: Extent) -> Option<OsString> {
        let size = extent.size.min(MAX_NAME);
        let bytes = self.bytes(extent.offset, size, SMALL).ok()?;
        Some(OsStr::from_bytes(c_string(&bytes)).into())
    }

    pub fn build_id(&self) -> Option<Vec<u8>> {
        let bytes = self.contents(self.section(".note.gnu.build-id")?, SMALL);
        let bytes = bytes.ok()?;
        let mut notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, &bytes).ok()?;
        Some(notes.next().ok()??.desc().into())
    }

    /// The strings of the dynamic entries that have one of these tags.
    pub fn dynamic_strings(&self, tags: &[i64]) -> Option<Vec<OsString>> {
        let dynamic = self.segments(elf::PT_DYNAMIC).next()?;
        let count = dynamic.size.min(SMALL) as usize / size_of::<Dyn64<Le>>();
        let entries = self.array::<Dyn64<Le>>(dynamic.offset, count).ok()?;
        let table = entries.iter().find(|it| it.tag(Le) == elf::DT_STRTAB)?;
        let wanted = entries.iter().filter(|entry| tags.contains(&entry.tag(Le)));
        let strings = wanted.take(MAX_DYNAMIC_NAMES).filter_map(|entry| {
            self.string(self.loaded_at(table.val(Le).checked_add(entry.val(Le))?)?)
        });
        Some(strings.collect())
    }
}
