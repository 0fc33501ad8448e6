//! A program or library of a process, and the names of its functions.

use std::cell::OnceCell;
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use cpp_demangle::DemangleOptions;
use object::ReadCache;
use tracer_common::manifest::UserFile;

use super::elf::{Headers, Symbols};
use crate::kernel::System;
use crate::providers::pattern;

/// Larger functions are not looked into.
const CODE_LIMIT: u64 = 16 << 20;
/// A short mangled name can stand for an enormous one.
const DEMANGLED_LIMIT: usize = 4096;

pub struct Module {
    /// The file's own name, with links followed.
    pub name: String,
    /// Its path, with links followed.
    pub real_path: PathBuf,
    pub identity: UserFile,
    pub headers: Headers,
    /// Where the process's `/` is.
    root: PathBuf,
    file: File,
    symbols: OnceCell<Symbols>,
    demangled: OnceCell<Vec<Option<String>>>,
}

impl Module {
    pub fn open(system: &dyn System, root: &Path, path: &Path) -> io::Result<Self> {
        let (file, real_path) = system.open(path)?;
        let headers = Headers::parse(&ReadCache::new(&file))
            .ok_or_else(|| io::Error::other("it is not an x86-64 ELF file"))?;
        let (status, name) = (file.metadata()?, real_path.file_name().unwrap_or_default());
        Ok(Self {
            name: name.to_string_lossy().trim_end_matches(" (deleted)").into(),
            identity: UserFile {
                path: path.into(),
                device: status.dev(),
                inode: status.ino(),
            },
            real_path,
            headers,
            root: root.into(),
            file,
            symbols: OnceCell::new(),
            demangled: OnceCell::new(),
        })
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        let key = |module: &Self| (module.identity.device, module.identity.inode);
        key(self) == key(other)
    }

    pub fn is_called(&self, pattern: &str) -> bool {
        let asked_as = self
            .identity
            .path
            .file_name()
            .and_then(|name| name.to_str());
        [
            Some(self.name.as_str()),
            self.headers.soname.as_deref(),
            asked_as,
        ]
        .into_iter()
        .flatten()
        .any(|name| file_name_matches(pattern, name))
    }

    /// Its own, and for a stripped file those of its debug file, if that is installed.
    pub fn symbols(&self, system: &dyn System) -> &Symbols {
        self.symbols.get_or_init(|| {
            let mut symbols = Symbols::default();
            if !symbols.add(&ReadCache::new(&self.file))
                && let Some((first, rest)) = self.headers.build_id.split_first()
            {
                let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
                let path = format!("usr/lib/debug/.build-id/{first:02x}/{rest}.debug");
                if let Ok((debug, _)) = system.open(&self.root.join(path)) {
                    symbols.add(&ReadCache::new(debug));
                }
            }
            symbols
        })
    }

    /// The name of a function as its source has it, by its position among the symbols.
    pub fn function_name(&self, system: &dyn System, index: usize) -> &str {
        let functions = &self.symbols(system).functions;
        let all = || functions.iter().map(|it| demangle(&it.name)).collect();
        let demangled = &self.demangled.get_or_init(all)[index];
        demangled.as_deref().unwrap_or(&functions[index].name)
    }

    pub fn code(&self, address: u64, size: u64) -> Option<Vec<u8>> {
        let offset = self.headers.offset(address, size, true)?;
        let mut code = (size <= CODE_LIMIT).then(|| vec![0; size as usize])?;
        self.file.read_exact_at(&mut code, offset).ok()?;
        Some(code)
    }
}

/// `libc`, `libc.so` and `libc.so.6` all mean `libc.so.6`; and `libc` also `libc-2.31.so`.
pub fn file_name_matches(pattern: &str, name: &str) -> bool {
    let ends = name.match_indices(['.', '-']).filter(|&(at, mark)| {
        mark == "." || name[at + 1..].starts_with(|next: char| next.is_ascii_digit())
    });
    let mut ends = ends.map(|(at, _)| at).chain([name.len()]);
    ends.any(|end| pattern::matches(pattern, &name[..end]))
}

/// A colon ends a part of a description, so there `.` stands for `::`.
pub fn function_matches(pattern: &str, symbol: &str, name: &str) -> bool {
    pattern == symbol
        || pattern::matches(pattern, name)
        || (pattern.contains('.') && pattern::matches(pattern, &name.replace("::", ".")))
        || (["_Z", "_R"].iter().any(|mark| pattern.starts_with(mark))
            && pattern::matches(pattern, symbol))
}

/// Without parameters or hash, so that overloads and instances have one name.
pub fn demangle(symbol: &str) -> Option<String> {
    if !symbol.starts_with("_Z") && !symbol.starts_with("_R") {
        return None;
    }
    let mut name = Bounded(String::new());
    if let Ok(rust) = rustc_demangle::try_demangle(symbol) {
        fmt::write(&mut name, format_args!("{rust:#}")).ok()?;
    } else {
        // A clone such as `.part.0` keeps its suffix: the function itself may call it.
        let (mangled, suffix) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
        let options = DemangleOptions::new().no_params().no_return_type();
        let parsed = cpp_demangle::Symbol::new(mangled).ok()?;
        parsed.structured_demangle(&mut name, &options).ok()?;
        name.0 += suffix;
    }
    Some(name.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.0 += text;
        (self.0.len() <= DEMANGLED_LIMIT)
            .then_some(())
            .ok_or(fmt::Error)
    }
}
