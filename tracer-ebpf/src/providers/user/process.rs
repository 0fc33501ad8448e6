//! The files that a process runs: those that it has mapped, or for a command that has not started,
//! those that the dynamic linker will choose.
//!
//! A uprobe belongs to a file, so one that is placed before the file is loaded misses nothing.

use std::collections::HashSet;
use std::ffi::CStr;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::module::{Module, file_name_matches};
use crate::kernel::System;

const SYSTEM_FOLDERS: &str =
    "/lib/x86_64-linux-gnu:/usr/lib/x86_64-linux-gnu:/lib64:/usr/lib64:/lib:/usr/lib";
const CACHE_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const CACHE_HEADER: usize = 48;
const CACHE_ENTRY: usize = 24;
/// The flags of a cache entry for a 64-bit x86 library.
const CACHE_X86_64: usize = 0x0303;
const CACHE_LIMIT: u64 = 16 << 20;
const MODULE_LIMIT: usize = 2048;
const FOLDER_LIMIT: usize = 256;
/// The kernel's limits on a `#!` line, and on scripts that run scripts.
const SCRIPT_LINE: u64 = 256;
const SCRIPT_DEPTH: usize = 5;

pub struct Process {
    /// Where its `/` is.
    root: PathBuf,
    environment: String,
    /// Names and paths, from `ld.so.cache`.
    cache: Vec<(String, String)>,
    /// The program, and then its libraries.
    modules: Vec<Rc<Module>>,
}

impl Process {
    pub fn new(system: &dyn System, pid: u32) -> Result<Self, String> {
        let own = |name: &str| format!("/proc/{pid}/{name}");
        let text = |name| Ok(String::from_utf8_lossy(&system.read(&own(name))?).into_owned());
        let maps: String = text("maps").map_err(|error: std::io::Error| match error.kind() {
            std::io::ErrorKind::NotFound => format!("there is no process {pid}"),
            _ => format!("cannot read {}: {error}", own("maps")),
        })?;
        let mut process = Self {
            root: own("root").into(),
            environment: text("environ").unwrap_or_default(),
            cache: Vec::new(),
            modules: Vec::new(),
        };
        let cache = start_of(system, &process.inside("/etc/ld.so.cache"), CACHE_LIMIT);
        process.cache = parse_cache(&cache);

        let command = system.pending_command(pid);
        let program = match &command {
            Some(command) => process.interpreter_of(system, command),
            None => own("exe").into(),
        };
        let module = Module::open(system, &process.root, &program)
            .map_err(|error| format!("cannot probe {}: {error}", program.display()))?;
        process.modules.push(module.into());
        if command.is_some() {
            process.add_needed(system);
        } else {
            process.add_mapped(system, pid, &maps);
        }
        Ok(process)
    }

    /// The modules that the second part of a description means. One that is not loaded yet can be
    /// named by its path, or as `dlopen` would find it.
    pub fn modules(&self, system: &dyn System, pattern: &str) -> Result<Vec<Rc<Module>>, String> {
        if pattern == "a.out" {
            return Ok(self.modules[..1].into());
        }
        if pattern.contains('/') {
            let module = Module::open(system, &self.root, &self.inside(pattern))
                .map_err(|error| format!("cannot probe {pattern}: {error}"))?;
            return Ok(vec![self.shared(module)]);
        }
        let loaded = self.modules.iter().filter(|it| it.is_called(pattern));
        let mut found: Vec<_> = loaded.cloned().collect();
        if found.is_empty() {
            let cached = self.cache.iter().map(|(name, _)| name.as_str());
            let with_suffix = format!("{pattern}.so");
            let names = cached.filter(|name| file_name_matches(pattern, name));
            for name in [pattern, &with_suffix].into_iter().chain(names) {
                for module in self.search(system, &self.modules[0], name) {
                    add_new(&mut found, module);
                }
            }
        }
        if found.is_empty() {
            return Err(format!(
                "the process has no module `{pattern}`, nor would the dynamic linker find one; \
                 name a file that it will load or run later by its path"
            ));
        }
        Ok(found)
    }

    fn shared(&self, module: Module) -> Rc<Module> {
        let known = self.modules.iter().find(|it| it.is_same_file(&module));
        known.cloned().unwrap_or_else(|| module.into())
    }

    /// A relative path is left as it is.
    fn inside(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        path.strip_prefix("/")
            .map_or(path.into(), |rest| self.root.join(rest))
    }

    fn variable(&self, name: &str) -> &str {
        let mut entries = self.environment.split('\0');
        let value = entries.find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        value.unwrap_or_default()
    }

    /// What runs when a command does: for a script, the program on its `#!` line.
    fn interpreter_of(&self, system: &dyn System, command: &Path) -> PathBuf {
        let mut program = self.on_path(system, command);
        for _ in 0..SCRIPT_DEPTH {
            let start = start_of(system, &program, SCRIPT_LINE);
            let start = String::from_utf8_lossy(&start);
            let line = start
                .strip_prefix("#!")
                .and_then(|rest| rest.lines().next());
            let mut words = line.unwrap_or_default().split_whitespace();
            match words.find(|word| !word.ends_with("/env") && !word.starts_with('-')) {
                Some(interpreter) => program = self.on_path(system, interpreter.as_ref()),
                None => break,
            }
        }
        program
    }

    fn on_path(&self, system: &dyn System, name: &Path) -> PathBuf {
        let is_bare = !name.as_os_str().as_encoded_bytes().contains(&b'/');
        let folders = self.variable("PATH").split(':').filter(|_| is_bare);
        let mut paths = folders.map(|folder| Path::new(folder).join(name));
        paths
            .find(|path| system.open(path).is_ok())
            .unwrap_or_else(|| name.into())
    }

    fn add_mapped(&mut self, system: &dyn System, pid: u32, maps: &str) {
        for line in maps.lines() {
            let fields: Vec<_> = line.splitn(6, ' ').collect();
            let [range, mode, _, _, _, path] = fields[..] else {
                continue;
            };
            let path = path.trim_start();
            if !mode.contains('x') || !path.starts_with('/') {
                continue;
            }
            // Only `map_files` still has a file that was deleted or replaced. It wants no padding.
            let ends: Vec<_> = range
                .split('-')
                .map(|end| end.trim_start_matches('0'))
                .collect();
            let mapped = format!("/proc/{pid}/map_files/{}", ends.join("-"));
            let open = |path: &Path| Module::open(system, &self.root, path);
            if let Ok(module) = open(mapped.as_ref()).or_else(|_| open(&self.inside(path))) {
                add_new(&mut self.modules, module);
            }
        }
    }

    fn add_needed(&mut self, system: &dyn System) {
        let mut seen = HashSet::new();
        let mut next = 0;
        while let Some(user) = self.modules.get(next).cloned() {
            let preloaded = self
                .variable("LD_PRELOAD")
                .split([' ', ':'])
                .map(str::to_owned);
            let names: Vec<_> = preloaded
                .chain(user.headers.needed.iter().cloned())
                .chain(user.headers.interpreter.clone())
                .collect();
            for name in names {
                if seen.len() < MODULE_LIMIT && !name.is_empty() && seen.insert(name.clone()) {
                    for module in self.search(system, &user, &name) {
                        add_new(&mut self.modules, module);
                    }
                }
            }
            next += 1;
        }
    }

    /// The library that `user` gets when it asks for `name`, in ld.so(8)'s order. The cache can
    /// have a build for each level of processor, and then all are given.
    fn search(&self, system: &dyn System, user: &Module, name: &str) -> Vec<Module> {
        let open = |path: &Path| Module::open(system, &self.root, &self.inside(path)).ok();
        if name.contains('/') {
            return open(name.as_ref()).into_iter().collect();
        }
        let in_folders = |owner: &Module, list: Option<&str>| {
            let origin = owner.real_path.parent()?.to_str()?;
            let mut folders = list
                .filter(|list| !list.is_empty())?
                .split(':')
                .take(FOLDER_LIMIT);
            folders.find_map(|folder| {
                let folder = folder
                    .replace("${ORIGIN}", origin)
                    .replace("$ORIGIN", origin);
                open(&Path::new(&folder).join(name)).map(|module| vec![module])
            })
        };
        let program = &self.modules[0];
        let in_rpath = |owner: &Module| {
            let applies = user.headers.runpath.is_none() && owner.headers.runpath.is_none();
            in_folders(owner, owner.headers.rpath.as_deref().filter(|_| applies))
        };
        let in_cache = || {
            let entries = self.cache.iter().filter(|(key, _)| key == name).take(8);
            let modules: Vec<_> = entries
                .filter_map(|(_, path)| open(path.as_ref()))
                .collect();
            (!modules.is_empty()).then_some(modules)
        };
        in_rpath(user)
            .or_else(|| in_rpath(program))
            .or_else(|| in_folders(program, Some(self.variable("LD_LIBRARY_PATH"))))
            .or_else(|| in_folders(user, user.headers.runpath.as_deref()))
            .or_else(in_cache)
            .or_else(|| in_folders(user, Some(SYSTEM_FOLDERS)))
            .unwrap_or_default()
    }
}

fn add_new(modules: &mut Vec<Rc<Module>>, module: Module) {
    if !modules.iter().any(|known| known.is_same_file(&module)) {
        modules.push(module.into());
    }
}

/// Empty if the file cannot be read.
fn start_of(system: &dyn System, path: &Path, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = system
        .open(path)
        .and_then(|(file, _)| file.take(limit).read_to_end(&mut bytes));
    bytes
}

/// The name and path of each 64-bit library in `ld.so.cache`.
pub fn parse_cache(file: &[u8]) -> Vec<(String, String)> {
    // A table in an older format can come first.
    let start = file
        .windows(CACHE_MAGIC.len())
        .position(|it| it == CACHE_MAGIC);
    let cache = &file[start.unwrap_or(file.len())..];
    let word = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text = |at: usize| {
        let rest = cache.get(word(at)?..)?;
        let text = CStr::from_bytes_until_nul(&rest[..rest.len().min(1024)]).ok()?;
        text.to_str().ok().map(str::to_owned)
    };
    (0..word(CACHE_MAGIC.len()).unwrap_or(0).min(1 << 16))
        .map(|index| CACHE_HEADER + CACHE_ENTRY * index)
        .filter(|&entry| word(entry) == Some(CACHE_X86_64))
        .filter_map(|entry| Some((text(entry + 4)?, text(entry + 8)?)))
        .collect()
}
