//! The requests that act on files.

use crate::providers::fsinfo::{Operations, Probe};

/// Which structure has a request's arguments, and how to read it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Buffer,
    Vectors,
    Socket,
    Message,
    Splice,
    Plain,
    Open,
    Close,
    Truncate,
    Rename,
    Remove,
    Stat,
}

/// Each `IORING_OP_*` that acts on a file. A splice is a read, and then a write.
#[rustfmt::skip]
const OPCODES: &[(&[u32], Probe, Form)] = &[
    (&[4, 22, 49], Probe::Read, Form::Buffer), (&[5, 23], Probe::Write, Form::Buffer),
    (&[1, 60], Probe::Read, Form::Vectors), (&[2, 61], Probe::Write, Form::Vectors),
    (&[27], Probe::Read, Form::Socket), (&[26, 47], Probe::Write, Form::Socket),
    (&[10], Probe::Read, Form::Message), (&[9, 48], Probe::Write, Form::Message),
    (&[30, 33], Probe::Read, Form::Splice),
    (&[3, 8], Probe::Sync, Form::Plain),
    (&[18, 28], Probe::Open, Form::Open), (&[19], Probe::Close, Form::Close),
    (&[55], Probe::Truncate, Form::Truncate), (&[35], Probe::Rename, Form::Rename),
    (&[36], Probe::Remove, Form::Remove), (&[21], Probe::Stat, Form::Stat),
];
/// For each form that has paths: its structure, and the members with each path and its folder.
#[rustfmt::skip]
pub const PATHS: [(Form, &str, &[[&str; 2]]); 4] = [
    (Form::Open, "io_open", &[["filename", "dfd"]]),
    (Form::Rename, "io_rename", &[["oldpath", "old_dfd"], ["newpath", "new_dfd"]]),
    (Form::Remove, "io_unlink", &[["filename", "dfd"]]),
    (Form::Stat, "io_statx", &[["filename", "dfd"]]),
];

pub struct Opcode {
    pub kind: Probe,
    pub form: Form,
}

/// The opcodes that matter to the script, and for each number 0 or one more than its index there.
pub fn opcodes(ops: &Operations) -> (Vec<Opcode>, Vec<u32>) {
    let (mut rows, mut index) = (Vec::new(), vec![0; 64]);
    for &(numbers, kind, form) in OPCODES {
        if ops.follows(kind) || (form == Form::Splice && ops.follows(Probe::Write)) {
            rows.push(Opcode { kind, form });
            numbers
                .iter()
                .for_each(|&number| index[number as usize] = rows.len() as u32);
        }
    }
    (rows, index)
}
