//! Guesses which files a trace will meet, so that their unwind tables can be ready for its first
//! stack. A wrong guess costs only time: the kernel side knows a file by its inode.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use tracer_common::process::Pid;

use super::command::{find_program, programs_behind};
use super::{Module, Process};

const MAX_FILES: usize = 512;
/// How many words of one argument may name a program, as in `sh -c 'nice gzip big'`.
const MAX_WORDS: usize = 32;

/// What is traced.
pub enum Expected<'a> {
    Command(&'a [OsString]),
    Process(Pid),
    Everything,
}

pub fn expected_files(traced: Expected) -> Vec<Rc<Module>> {
    let modules_of =
        |process: anyhow::Result<Process>| process.into_iter().flat_map(|it| it.modules);
    match traced {
        Expected::Process(pid) => modules_of(Process::running(pid)).take(MAX_FILES).collect(),
        // Nearly every stack passes through the libraries that the shell uses.
        Expected::Everything => modules_of(Process::planned("/bin/sh".as_ref()))
            .skip(1)
            .collect(),
        Expected::Command(arguments) => {
            let words = arguments.iter().flat_map(|argument| {
                let words = argument.as_bytes().split(|byte| b" \t;|&()".contains(byte));
                words.filter(|word| !word.is_empty()).take(MAX_WORDS)
            });
            let (mut programs, mut files) = (HashSet::new(), HashSet::new());
            words
                .flat_map(|word| find_program(OsStr::from_bytes(word)))
                .flat_map(|path| programs_behind(&path))
                .filter(|path| programs.insert(path.clone()))
                .flat_map(|path| modules_of(Process::planned(&path)))
                .filter(|module| files.insert(module.identity.clone()))
                .take(MAX_FILES)
                .collect()
        }
    }
}
