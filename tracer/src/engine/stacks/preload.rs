//! Guesses which files a target will run, so that their tables are there for its first stack.
//! A wrong guess costs only time: the kernel side knows a file by its inode.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, PT_INTERP};
use rustix::fs::{MemfdFlags, memfd_create};

use super::elf::Elf;
use super::files;
use super::images::Images;
use crate::engine::target::{Target, find_program};

/// Tracing starts after this long, and the tables that are left follow.
const PATIENCE: Duration = Duration::from_secs(60);
const MAX_FILES: usize = 512;
/// The words of a command that may name a program which it will run, as in `nice gzip`.
const MAX_WORDS: usize = 32;

pub fn run(images: &Images, target: Option<&Target>) {
    images.expect_vdso();
    let mut search = Search {
        images,
        seen: HashSet::new(),
        cache: fs::read("/etc/ld.so.cache").unwrap_or_default(),
    };
    match target.map(|target| (target.pid(), target.command())) {
        Some((_, Some(words))) => words
            .iter()
            .for_each(|word| search.programs(word.as_bytes())),
        Some((pid, None)) => search.process(&format!("/proc/{pid}")),
        // Nearly every stack passes through the libraries that the shell uses.
        None => {
            if let Ok(shell) = files::regular("/bin/sh") {
                search.libraries(&shell, Path::new("/bin"));
            }
        }
    }
    images.tables.wait(PATIENCE);
}

struct Search<'a> {
    images: &'a Images,
    seen: HashSet<PathBuf>,
    /// The dynamic loader's index, which holds every library's path as a C string.
    cache: Vec<u8>,
}

impl Search<'_> {
    fn programs(&mut self, line: &[u8]) {
        let words = line.split(|byte| b" \t;|&()".contains(byte));
        for word in words.filter(|word| !word.is_empty()).take(MAX_WORDS) {
            if let Ok(path) = find_program(OsStr::from_bytes(word)) {
                self.file(&path);
            }
        }
    }

    /// Tells whether there is such a file, for this kind of machine.
    fn file(&mut self, path: &Path) -> bool {
        let Ok(path) = path.canonicalize() else {
            return false;
        };
        if self.seen.contains(&path) || self.seen.len() >= MAX_FILES {
            return true;
        }
        // The files of /proc have no size, and reading some of them has effects.
        let has_size = |file: &File| file.metadata().is_ok_and(|status| status.len() > 0);
        let Some(file) = files::regular(&path).ok().filter(has_size) else {
            return false;
        };
        let mut start = [0; 256];
        let length = file.read_at(&mut start, 0).unwrap_or(0);
        if let Some(script) = start[..length].strip_prefix(b"#!") {
            self.seen.insert(path);
            self.programs(script.split(|&byte| byte == b'\n').next().unwrap_or(script));
            return false;
        }
        if !Elf::read(&file).is_ok_and(|elf| elf.is_x86_64) {
            return false;
        }
        self.seen.insert(path.clone());
        self.libraries(&file, path.parent().unwrap_or(&path));
        self.images.expect(file, &name(&path));
        true
    }

    fn libraries(&mut self, file: &File, origin: &Path) {
        let Ok(elf) = Elf::read(file) else {
            return;
        };
        if let Some(loader) = elf.segments(PT_INTERP).find_map(|it| elf.string(it)) {
            self.file(loader.as_ref());
        }
        let strings = |tags| elf.dynamic_strings(tags).unwrap_or_default();
        let lists = std::env::var_os("LD_LIBRARY_PATH").into_iter();
        let lists: Vec<OsString> = lists.chain(strings(&[DT_RPATH, DT_RUNPATH])).collect();
        let folders = lists.iter().flat_map(std::env::split_paths).take(MAX_WORDS);
        let folders: Vec<_> = folders
            .map(|folder| match folder.strip_prefix("$ORIGIN") {
                Ok(rest) => origin.join(rest),
                Err(_) => folder,
            })
            .collect();
        for library in strings(&[DT_NEEDED]) {
            let ending = [b"/", library.as_bytes()].concat();
            let indexed = self.cache.split(|&byte| byte == 0);
            let indexed = indexed.filter(|path| path.ends_with(&ending));
            let mut paths: Vec<_> = folders.iter().map(|it| it.join(&library)).collect();
            paths.extend(indexed.map(|path| OsStr::from_bytes(path).into()));
            paths.iter().any(|path| self.file(path));
        }
    }

    fn process(&self, process: &str) {
        for (start, end, path) in code_of(process).into_iter().take(MAX_FILES) {
            let file = files::regular(format!("{process}/map_files/{start:x}-{end:x}"))
                .or_else(|_| files::regular_in(files::folder(format!("{process}/root"))?, &path));
            if let Ok(file) = file {
                let name = name(path.as_ref());
                self.images
                    .expect(file, name.trim_end_matches(" (deleted)"));
            }
        }
    }
}

fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

/// The bounds and the name of each private mapping of code.
fn code_of(process: &str) -> Vec<(u64, u64, String)> {
    let maps = fs::read(format!("{process}/maps")).unwrap_or_default();
    let mapping = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let [start, end] = [start, end].map(|bound| u64::from_str_radix(bound, 16).ok());
        fields.next().filter(|access| access.ends_with("xp"))?;
        Some((start?, end?, fields.nth(3)?.trim_start().to_owned()))
    };
    let maps = String::from_utf8_lossy(&maps);
    maps.lines().filter_map(mapping).collect()
}

/// Its address, and a copy of it.
pub fn own_vdso() -> Option<(u64, File)> {
    let mut code = code_of("/proc/self").into_iter();
    let (start, end, _) = code.find(|(_, _, name)| name == "[vdso]")?;
    let mut bytes = vec![0; (end - start) as usize];
    let memory = File::open("/proc/self/mem").ok()?;
    memory.read_exact_at(&mut bytes, start).ok()?;
    let mut copy = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC).ok()?);
    copy.write_all(&bytes).ok()?;
    Some((start, copy))
}
