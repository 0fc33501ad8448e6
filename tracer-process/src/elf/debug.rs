//! Finds the separate file that has a stripped file's symbols and DWARF.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Elf;
use crate::files::Root;

const FOLDER: &str = "/usr/lib/debug";

pub struct DebugFile {
    pub elf: Elf,
    /// Whether this machine's administrator installed it, so that what it links to can be trusted.
    pub is_trusted: bool,
}

impl Elf {
    /// Looks under the root of the process that runs this file, and then under ours. Whatever
    /// its path, a debug file counts only if it has the same build ID.
    pub fn debug_file(&self, root: &Root) -> Option<DebugFile> {
        let id = self.build_id()?;
        let ours = || Root::ours().ok().filter(|_| !root.is_ours);
        (self.debug_file_in(root, &id)).or_else(|| self.debug_file_in(&ours()?, &id))
    }

    fn debug_file_in(&self, root: &Root, id: &[u8]) -> Option<DebugFile> {
        let confirmed = |file: File, is_trusted| {
            let elf = Elf::read(file).ok()?;
            (elf.build_id()? == id).then_some(DebugFile { elf, is_trusted })
        };
        let digits: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
        let (first, rest) = digits.split_at(2);
        let installed = root.open(format!("{FOLDER}/.build-id/{first}/{rest}.debug"));
        if let Some(found) = installed.ok().and_then(|it| confirmed(it, root.is_ours)) {
            return Some(found);
        }
        let link = self.string(self.section(".gnu_debuglink")?)?;
        let (name, path) = (
            Path::new(&link).file_name()?,
            root.path_of(&self.file).ok()?,
        );
        let (folder, owner) = (path.parent()?, self.file.metadata().ok()?.uid());
        let mirror = Path::new(FOLDER).join(folder.strip_prefix("/").ok()?);
        [folder, &folder.join(".debug"), &mirror]
            .into_iter()
            .filter_map(|folder| root.open_directly(folder.join(name)).ok())
            .filter(|file| {
                file.metadata()
                    .is_ok_and(|it| [0, owner].contains(&it.uid()))
            })
            .find_map(|file| confirmed(file, false))
    }
}
