//! The notes in an ELF file: its build ID, and its USDT probes.

use object::LittleEndian as Le;
use object::elf::{FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::NoteIterator;

use super::{Elf, MAX_TABLE};

const NT_STAPSDT: u32 = 3;
const MAX_MARKER_TEXT: usize = 16 << 10;

/// A USDT probe's note.
pub struct Marker {
    pub provider: String,
    pub name: String,
    pub address: u64,
    /// An address, or 0.
    pub semaphore: u64,
    pub arguments: String,
}

impl Elf {
    pub fn build_id(&self) -> Option<Vec<u8>> {
        let mut ids = self.notes(".note.gnu.build-id", NT_GNU_BUILD_ID, |id| {
            Some(id.to_vec())
        });
        ids.pop().filter(|id| (2..=64).contains(&id.len()))
    }

    pub fn markers(&self) -> Vec<Marker> {
        let base = self.section(".stapsdt.base").map(|it| it.address);
        self.notes(".note.stapsdt", NT_STAPSDT, |it| Marker::parse(it, base))
    }

    /// The notes of one type in a section, as far as they are sound.
    fn notes<T>(&self, section: &str, kind: u32, parse: impl Fn(&[u8]) -> Option<T>) -> Vec<T> {
        let bytes = self.section(section).map(|it| self.contents(it, MAX_TABLE));
        let bytes = bytes.and_then(Result::ok).unwrap_or_default();
        let notes = NoteIterator::<FileHeader64<Le>>::new(Le, 4, &bytes);
        let notes = notes.into_iter().flatten().map_while(Result::ok);
        let wanted = notes.filter(|note| note.n_type(Le) == kind);
        wanted.filter_map(|note| parse(note.desc())).collect()
    }
}

impl Marker {
    /// `base` is where `.stapsdt.base` is now. The note says where it was, before any prelinking.
    fn parse(note: &[u8], base: Option<u64>) -> Option<Self> {
        let word = |n: usize| Some(u64::from_le_bytes(*note.get(8 * n..)?.first_chunk()?));
        let (address, linked_base, semaphore) = (word(0)?, word(1)?, word(2)?);
        let moved = base.map_or(0, |base| base.wrapping_sub(linked_base));
        let texts = note
            .get(24..)
            .filter(|texts| texts.len() <= MAX_MARKER_TEXT)?;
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
