//! Takes the breakpoints out of a file before it is overwritten, as `cp` does. The kernel would put
//! them at the same offsets in the new code, and so corrupt it.

use std::collections::HashSet;

use tracer_common::loss::{Loss, LossKind, Lost};
use tracer_common::process::UserFile;
use tracer_process::files::real_path;
use tracer_sys::lease;

use crate::engine::attach::breakpoints::{self, Breakpoints};

const OVERWRITTEN: Loss = Loss::new(
    LossKind::Probes,
    "file[s] with probes",
    "[was|were] opened for writing, so [its|their] probes were removed: ",
);

#[derive(Default)]
pub struct Overwritten(Vec<UserFile>);

impl Overwritten {
    /// Lets the writers that are waiting go on.
    pub fn make_way(&mut self, attached: &mut Breakpoints) {
        let leased = attached.files.iter().filter(|it| it.is_leased);
        let wanted = leased
            .map(|it| it.file())
            .filter(|it| lease::is_wanted(&it.held));
        let wanted: HashSet<_> = wanted.map(|it| (it.device, it.inode)).collect();
        if wanted.is_empty() {
            return;
        }
        let is_wanted = |file: &UserFile| wanted.contains(&(file.device, file.inode));
        let stale = Vec::from_iter(attached.files.extract_if(.., |it| is_wanted(it.file())));
        let files = Vec::from_iter(stale.iter().map(|it| it.file().clone()));
        breakpoints::detach(stale);
        for file in files {
            lease::give_up(&file.held);
            if !self.0.contains(&file) {
                self.0.push(file);
            }
        }
    }

    /// Those that have not been probed again.
    pub fn lost(mut self, attached: &Breakpoints) -> Option<Lost> {
        self.0
            .retain(|file| !attached.files.iter().any(|it| it.file() == file));
        Some(Lost {
            detail: format!("{:?}", real_path(&self.0.first()?.held).unwrap_or_default()),
            ..OVERWRITTEN.times(self.0.len() as u64, None)
        })
    }
}
