//! Where the probes of a process go: on its functions, and on the USDT markers built into it.

mod function;
mod marker;

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use tracer_common::glob;
use tracer_common::probe::ProbeName;
use tracer_common::process::{Location, Pid, Processes, Site, UserProbe};

use crate::demangle;
use crate::program::{Module, Process};

/// Answers the compiler's questions about processes. It reads each one once.
pub struct ProbeFinder {
    /// A command of ours that has yet to call `exec`, and what it will run.
    pending: Option<(Pid, PathBuf)>,
    processes: RefCell<HashMap<Pid, Result<Rc<Process>, String>>>,
}

impl ProbeFinder {
    pub fn new(pending: Option<(Pid, PathBuf)>) -> Self {
        let processes = RefCell::default();
        Self { pending, processes }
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
        self.process(pid)?
            .modules(&description.module)
            .map_err(explain)
    }
}

fn explain(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Processes for ProbeFinder {
    fn exists(&self, pid: Pid) -> bool {
        self.process(pid).is_ok()
    }

    fn functions(&self, pid: Pid, description: &ProbeName) -> Result<Vec<UserProbe>, String> {
        let modules = self.modules(pid, description)?;
        let find = |module| function::find(module, pid, description);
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
fn site(module: &Module, address: u64, arguments: Vec<Option<Location>>) -> Option<Site> {
    Some(Site {
        file: module.identity.clone(),
        offset: module.elf.offset_of(address, 1, true)?,
        semaphore: 0,
        after_return: false,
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
