//! Where the probes of a process go: on its functions, and on the USDT markers built into it.

mod exits;
mod function;
mod late;
mod marker;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use tracer_common::glob;
use tracer_common::probe::ProbeName;
use tracer_common::process::{Location, Pid, Processes, Role, Site, UserFile, UserProbe};

pub use self::late::{LateFinder, NewFile, Version};
use crate::demangle;
use crate::program::{Module, Process};

/// Answers the compiler's questions about processes. It reads each one once.
pub struct ProbeFinder {
    /// A command of ours that has yet to call `exec`, and what it will run.
    pending: Option<(Pid, PathBuf)>,
    processes: RefCell<HashMap<Pid, Result<Rc<Process>, String>>>,
    /// The files that descriptions have named, and that their processes have not loaded.
    unloaded: RefCell<HashMap<Pid, Vec<Rc<Module>>>>,
}

impl ProbeFinder {
    pub fn new(pending: Option<(Pid, PathBuf)>) -> Self {
        Self {
            pending,
            processes: RefCell::default(),
            unloaded: RefCell::default(),
        }
    }

    fn process(&self, pid: Pid) -> Result<Rc<Process>, String> {
        let read = || match &self.pending {
            Some((command, path)) if *command == pid => Process::planned(path),
            _ => Process::running(pid),
        };
        let mut processes = self.processes.borrow_mut();
        let entry = processes.entry(pid);
        entry
            .or_insert_with(|| read().map(Rc::new).map_err(explain))
            .clone()
    }

    fn modules(&self, pid: Pid, description: &ProbeName) -> Result<Vec<Rc<Module>>, String> {
        let (process, pattern) = (self.process(pid)?, &description.module);
        let (mut found, mut unloaded) = (
            process.modules(pattern).map_err(explain)?,
            self.unloaded.borrow_mut(),
        );
        let is_among = |all: &[Rc<Module>], module: &Module| {
            all.iter().any(|it| it.identity == module.identity)
        };
        let named = unloaded.entry(pid).or_default();
        for module in found.iter().filter(|it| !is_among(&process.modules, it)) {
            if !is_among(named, module) {
                named.push(module.clone());
            }
        }
        for module in named
            .iter()
            .filter(|it| !glob::is_literal(pattern) && it.is_called(pattern))
        {
            if !is_among(&found, module) {
                found.push(module.clone());
            }
        }
        Ok(found)
    }
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Processes for ProbeFinder {
    fn exists(&self, pid: Pid) -> bool {
        self.process(pid).is_ok()
    }

    fn has_named_unloaded_files(&self) -> bool {
        self.unloaded
            .borrow()
            .values()
            .any(|files| !files.is_empty())
    }

    fn is_pending(&self, pid: Pid) -> bool {
        self.pending
            .as_ref()
            .is_some_and(|(command, _)| *command == pid)
    }

    fn may_gain_files(&self, pid: Pid) -> bool {
        if !self.is_pending(pid) {
            return !crate::proc::descendants(pid).is_empty();
        }
        (self.process(pid)).is_ok_and(|it| it.may_start_others() || it.imports("dlopen"))
    }

    fn searched(&self, pid: Pid, description: &ProbeName) -> Option<Vec<UserFile>> {
        if description.module == "a.out" || description.module.contains('/') {
            return None;
        }
        let (process, named) = (
            self.process(pid).ok()?,
            self.modules(pid, description).unwrap_or_default(),
        );
        Some(
            process
                .modules
                .iter()
                .chain(&named)
                .map(|it| it.identity.clone())
                .collect(),
        )
    }

    fn functions(
        &self,
        pid: Pid,
        provider: &str,
        description: &ProbeName,
    ) -> Result<Vec<UserProbe>, String> {
        let modules = self.modules(pid, description)?;
        let linked = self.process(pid)?.modules.as_slice().into();
        let find = |module| function::find(module, &linked, provider, description);
        Ok(modules.iter().flat_map(find).collect())
    }

    fn markers(
        &self,
        pid: Pid,
        provider: &str,
        description: &ProbeName,
    ) -> Result<Vec<UserProbe>, String> {
        marker::find(&self.modules(pid, description)?, pid, provider, description)
    }
}

/// `None` if the address is not in the module's code.
fn site(
    module: &Module,
    address: u64,
    role: Role,
    arguments: Vec<Option<Location>>,
) -> Option<Site> {
    Some(Site {
        file: module.identity.clone(),
        offset: module.elf.offset_of(address, 1, true)?,
        semaphore: 0,
        role,
        arguments,
    })
}

/// A colon ends a part of a description, so there `.` stands for `::`.
fn function_matches(pattern: &str, symbol: &str, name: &str) -> bool {
    pattern == symbol
        || glob::matches(pattern, name)
        || (pattern.contains('.') && glob::matches(pattern, &name.replace("::", ".")))
        || (demangle::is_mangled(pattern) && glob::matches(pattern, symbol))
}
