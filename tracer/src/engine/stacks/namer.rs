//! Looks up symbols and debug information with blazesym. This runs in the [`super::sandbox`].

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{Input, Sym, Symbolizer};
use serde::{Deserialize, Serialize};

use super::elf::Elf;
use super::files;
use crate::sys::confine::open_files_as;

const DEBUG_FOLDER: &str = "/usr/lib/debug";
/// Sections that would have blazesym open a path which the file chooses.
const LINKS: [&str; 3] = [".gnu_debuglink", ".gnu_debugaltlink", ".debug_sup"];
const NOBODY: u32 = 65534;
const MAX_NAME: usize = 4096;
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

pub struct Namer {
    symbolizer: Symbolizer,
    images: HashMap<u32, Subject>,
}

struct Subject {
    elf: Elf<'static>,
    /// Where to look for names, best first, and whether to read the debug information there.
    sources: Vec<(&'static File, bool)>,
}

impl Namer {
    pub fn new() -> Self {
        Self {
            symbolizer: Symbolizer::builder()
                .enable_auto_reload(false)
                .enable_demangling(false)
                .build(),
            images: HashMap::new(),
        }
    }

    /// `file` comes with the first question about an image.
    pub fn answer(&mut self, image: u32, file: Option<File>, offsets: &[u64]) -> Answer {
        let mut answer = Answer::default();
        if let Err(error) = self.fill(&mut answer, image, file, offsets) {
            answer.complaint = Some(format!("{error:#}"));
        }
        answer
    }

    fn fill(
        &mut self,
        answer: &mut Answer,
        image: u32,
        file: Option<File>,
        offsets: &[u64],
    ) -> Result<()> {
        if let Some(file) = file {
            self.images.insert(image, Subject::new(keep(file))?);
        }
        let subject = self.images.get_mut(&image).context("it is corrupt")?;
        answer.complaint = subject.elf.damage.map(String::from);
        for &offset in offsets {
            let address = subject.elf.address_of(offset);
            let mut symbol = None;
            while let Some((address, &source)) = address.zip(subject.sources.first()) {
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
fn keep(file: File) -> &'static File {
    Box::leak(Box::new(file))
}

fn find<'s>(
    symbolizer: &'s Symbolizer,
    (file, debug_syms): (&File, bool),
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

impl Subject {
    fn new(file: &'static File) -> Result<Self> {
        let elf = Elf::read(file)?;
        let has_own_dwarf = |elf: &Elf| {
            elf.section(".debug_info").is_some()
                && LINKS.iter().all(|link| elf.section(link).is_none())
        };
        let mut sources = Vec::new();
        if has_own_dwarf(&elf) {
            sources.push((file, true));
        } else if let Some((debug, is_installed)) = debug_file(file, &elf) {
            let debug = keep(debug);
            if is_installed || Elf::read(debug).is_ok_and(|elf| has_own_dwarf(&elf)) {
                sources.push((debug, true));
            }
            sources.push((debug, false));
        }
        sources.push((file, false));
        Ok(Self { elf, sources })
    }
}

/// A separate debug file with the same build ID, and whether it is one of the system's.
fn debug_file(file: &File, elf: &Elf) -> Option<(File, bool)> {
    let id = elf.build_id().filter(|id| (2..=64).contains(&id.len()))?;
    let matches = |debug: &File| Elf::read(debug).is_ok_and(|it| it.build_id() == Some(id.clone()));
    let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let (first, rest) = digits.split_at(2);
    let installed = files::regular(format!("{DEBUG_FOLDER}/.build-id/{first}/{rest}.debug"));
    if let Some(debug) = installed.ok().filter(matches) {
        return Some((debug, true));
    }
    let link = elf.string(elf.section(".gnu_debuglink")?)?;
    let name = Path::new(&link).file_name()?;
    let path = fs::read_link(files::descriptor_path(file)).ok()?;
    let (folder, owner) = (path.parent()?, file.metadata().ok()?.uid());
    let below_debug = Path::new(DEBUG_FOLDER).join(folder.strip_prefix("/").ok()?);
    let root = files::folder("/").ok()?;
    [folder, &folder.join(".debug"), &below_debug]
        .into_iter()
        .filter_map(|folder| files::regular_in(&root, folder.join(name)).ok())
        .filter(|debug| {
            debug
                .metadata()
                .is_ok_and(|it| [0, owner].contains(&it.uid()))
        })
        .find(matches)
        .map(|debug| (debug, false))
}

/// blazesym would also take plain names for mangled types, and call a function `f` `float`.
fn demangled(name: &str) -> Option<String> {
    if !name.starts_with("_Z") && !name.starts_with("_R") {
        return None;
    }
    match rustc_demangle::try_demangle(name) {
        Ok(rust) => Some(format!("{rust:#}")),
        Err(_) => cpp_demangle::Symbol::new(name).ok()?.demangle().ok(),
    }
}

impl From<Sym<'_>> for Place {
    fn from(symbol: Sym<'_>) -> Self {
        let short = |name: &str| {
            // glibc's debug information knows its functions by these internal aliases.
            let name = name.strip_prefix("__GI_").unwrap_or(name);
            let name = demangled(name).unwrap_or_else(|| name.into());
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
