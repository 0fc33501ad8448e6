//! The running kernel: its types, and code that reads its structures.

pub mod access;
pub mod arch;
pub mod btf;
pub mod calls;
pub mod device;
pub mod file;
pub mod path;
pub mod symbols;
pub mod task;
pub mod types;

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use btf::{Btf, Kind, Type, TypeId};

use crate::Error;

/// The compiler's way to the machine's files, and to the user.
pub trait System: Send {
    /// Reads a file in which the kernel describes itself or a process.
    fn read(&self, path: &str) -> io::Result<Vec<u8>>;

    /// Reads a file of tracefs, whether or not that is mounted.
    fn read_tracefs(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Opens a regular file, and nothing else. Also gives its path with links followed.
    fn open(&self, path: &Path) -> io::Result<(File, PathBuf)>;

    /// What the process will run, if it is a command of ours that has yet to call `exec`.
    fn pending_command(&self, pid: u32) -> Option<PathBuf>;

    fn warn(&self, message: &str);
}

/// What the compiler must know about the machine, besides the kernel's types.
pub struct Machine {
    /// How many CPUs there can be.
    pub cpus: u32,
    /// Whether the tracer is in the first PID namespace, where numbers need no translation.
    pub root_pid_namespace: bool,
    /// `CLOCK_REALTIME` minus `CLOCK_MONOTONIC`.
    pub wall_clock_offset_ns: i64,
    pub system: Box<dyn System>,
}

pub struct Kernel {
    pub btf: Btf,
    pub machine: Machine,
    structs: RefCell<HashMap<String, Option<TypeId>>>,
    byte_view: OnceCell<Option<access::ByteView>>,
    symbols: OnceCell<Vec<u8>>,
}

impl Kernel {
    pub fn new(btf: impl Into<Cow<'static, [u8]>>, machine: Machine) -> Result<Self, Error> {
        let btf = Btf::parse(btf.into())
            .ok_or_else(|| Error::new("the kernel's type information (BTF) cannot be read"))?;
        Ok(Self {
            btf,
            machine,
            structs: RefCell::default(),
            byte_view: OnceCell::new(),
            symbols: OnceCell::new(),
        })
    }

    /// Adds a loaded module's types. Tells whether it has any.
    pub fn load_module(&mut self, module: &str) -> bool {
        if !self.btf.has_module(module)
            && let Ok(bytes) = self
                .machine
                .system
                .read(&format!("/sys/kernel/btf/{module}"))
        {
            self.btf.add_module(module, bytes.into());
            self.structs.get_mut().retain(|_, found| found.is_some());
        }
        self.btf.has_module(module)
    }

    pub fn structure(&self, name: &str) -> Option<Type<'_>> {
        let mut structs = self.structs.borrow_mut();
        let id = *structs
            .entry(name.into())
            .or_insert_with(|| self.btf.find(Kind::Struct, name).map(|ty| ty.id));
        id.map(|id| self.btf.get(id))
    }

    /// `vmlinux`, or the loaded module that has the tracepoint.
    pub fn tracepoint_module(&self, name: &str) -> Option<&str> {
        self.btf
            .find(Kind::Typedef, &format!("btf_trace_{name}"))
            .map(Type::module)
    }

    /// The types of a tracepoint's arguments.
    pub fn tracepoint(&self, name: &str) -> Option<Vec<Type<'_>>> {
        let prototype = self
            .btf
            .find(Kind::Typedef, &format!("btf_trace_{name}"))?
            .target()
            .target();
        Some(
            prototype
                .members()
                .skip(1)
                .map(|parameter| parameter.ty)
                .collect(),
        )
    }
}
