//! Looks up symbols and debug information with blazesym. This runs in the [`super::sandbox`].

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Sym, Symbolizer};
use serde::{Deserialize, Serialize};

use crate::demangle::{self, MAX_NAME};
use crate::elf::Elf;
use crate::files;

/// Sections that would have blazesym open a path which the file chooses.
const LINKS: [&str; 3] = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];
const NOBODY: u32 = 65534;
const MAX_INLINED: usize = 64;

#[derive(Serialize, Deserialize)]
pub struct Place {
    pub function: Option<String>,
    /// Into the function or, without one, the address as the file's own headers count it.
    pub offset: u64,
    /// Outermost first.
    pub inlined: Vec<String>,
    /// `file.c:12`
    pub line: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// One for each offset, or none at all.
    pub places: Vec<Place>,
    pub complaint: Option<String>,
}

/// An image's file, and its debug file.
pub struct Files {
    pub own: File,
    pub debug: Option<File>,
    /// See [`crate::elf::DebugFile::is_trusted`].
    pub is_trusted: bool,
}

pub struct Lookup {
    symbolizer: Symbolizer,
    images: HashMap<u32, Subject>,
}

struct Subject {
    elf: Elf,
    /// Where to look for names, best first, and whether to read the debug information there.
    sources: Vec<(Arc<File>, bool)>,
}

impl Lookup {
    pub fn new() -> Self {
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            images: HashMap::new(),
        }
    }

    /// `files` come with the first question about an image.
    pub fn answer(&mut self, image: u32, files: Option<Files>, offsets: &[u64]) -> Answer {
        let mut answer = Answer::default();
        if let Err(error) = self.fill(&mut answer, image, files, offsets) {
            answer.complaint = Some(format!("{error:#}"));
        }
        answer
    }

    fn fill(
        &mut self,
        answer: &mut Answer,
        image: u32,
        files: Option<Files>,
        offsets: &[u64],
    ) -> Result<()> {
        if let Some(files) = files {
            self.images.insert(image, Subject::new(files)?);
        }
        let subject = self.images.get_mut(&image).context("it is corrupt")?;
        answer.complaint = subject.elf.damage.map(String::from);
        for &offset in offsets {
            let address = subject.elf.address_of(offset);
            let mut symbol = None;
            while let Some((address, source)) = address.zip(subject.sources.first()) {
                match find(&self.symbolizer, source, address) {
                    Ok(found) => {
                        symbol = found;
                        break;
                    }
                    Err(error) => {
                        subject.sources.remove(0);
                        answer.complaint.get_or_insert_with(|| error.to_string());
                    }
                }
            }
            answer.places.push(symbol.map_or_else(
                || Place {
                    function: None,
                    offset: address.unwrap_or(offset),
                    inlined: Vec::new(),
                    line: None,
                },
                Place::from,
            ));
        }
        Ok(())
    }
}

/// blazesym knows a file by its path, which for us is its descriptor: none may be used twice.
fn keep(file: File) -> Arc<File> {
    let file = Arc::new(file);
    std::mem::forget(file.clone());
    file
}

fn find<'s>(
    symbolizer: &'s Symbolizer,
    &(ref file, debug_syms): &(Arc<File>, bool),
    address: u64,
) -> Result<Option<Sym<'s>>> {
    let source = Source::Elf(source::Elf {
        debug_syms,
        ..source::Elf::new(files::descriptor_path(file))
    });
    // Whoever can write to the file could add a link to it after we have looked for one. Then
    // it leads only to what they could open themselves.
    let status = file.metadata()?;
    if debug_syms && status.mode() & 0o022 != 0 {
        open_files_as(NOBODY, NOBODY);
    } else if debug_syms {
        open_files_as(status.uid(), NOBODY);
    }
    let found = symbolizer.symbolize_single(&source, Input::VirtOffset(address));
    open_files_as(0, 0);
    Ok(found?.into_sym())
}

/// Whether it has debug information, and no link to more of it elsewhere.
pub fn has_own_dwarf(elf: &Elf) -> bool {
    elf.section(".debug_info").is_some() && LINKS.iter().all(|link| elf.section(link).is_none())
}

impl Subject {
    fn new(files: Files) -> Result<Self> {
        let (file, mut sources) = (keep(files.own), Vec::new());
        let elf = Elf::read(file.clone())?;
        if has_own_dwarf(&elf) {
            sources.push((file.clone(), true));
        } else if let Some(debug) = files.debug.map(keep) {
            if files.is_trusted || Elf::read(debug.clone()).is_ok_and(|elf| has_own_dwarf(&elf)) {
                sources.push((debug.clone(), true));
            }
            sources.push((debug, false));
        }
        sources.push((file, false));
        Ok(Self { elf, sources })
    }
}

/// From now on, files are opened with this user's and this group's rights. Without the privilege
/// to change them, nothing happens.
fn open_files_as(user: u32, group: u32) {
    // SAFETY: neither has preconditions.
    unsafe {
        libc::setfsgid(group);
        libc::setfsuid(user);
    }
}

impl From<Sym<'_>> for Place {
    fn from(symbol: Sym<'_>) -> Self {
        let short = |name: &str| {
            // glibc's debug information knows its functions by these internal aliases.
            let name = name.strip_prefix("__GI_").unwrap_or(name);
            let name = demangle::signature(name).unwrap_or_else(|| name.into());
            name[..name.floor_char_boundary(MAX_NAME)].to_owned()
        };
        let inlined = &symbol.inlined[..symbol.inlined.len().min(MAX_INLINED)];
        let source = match inlined.last() {
            Some(innermost) => innermost.code_info.as_ref(),
            None => symbol.code_info.as_deref(),
        };
        Self {
            function: Some(short(&symbol.name)),
            offset: symbol.offset as u64,
            inlined: inlined.iter().map(|call| short(&call.name)).collect(),
            line: source.and_then(|source| {
                let file = Path::new(&source.file).file_name()?.display();
                Some(short(&format!("{file}:{}", source.line?)))
            }),
        }
    }
}
