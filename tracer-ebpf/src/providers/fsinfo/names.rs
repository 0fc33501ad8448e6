//! The paths that programs pass, for operations that have no open file to be named by.

use std::cell::Cell;

use tracer_common::loss::{Loss, LossKind};

use super::Operations;
use crate::build::{Builder, Text};
use crate::ir::{MapKind, Operand, Width, helpers};
use crate::lower::{Builtin, Lowerer, Value};
use crate::read::access::Pointer;
use crate::read::file::{NoPath, Tag};
use crate::read::path::PathPart;

/// Builds the code that copies an operation's first or second path to a place of some size. That
/// yields the reference to the folder where a relative path starts, or [`NoPath::None`].
pub type Names<'n> = &'n dyn Fn(usize, Operand, u32) -> Operand;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("string __given_name()", |l, _| {
        let (at, _) = given(l, 0);
        Text::scratch(at, l.string_size()).into()
    }),
    Builtin::new("string __given_path(int)", full_path),
];

pub const AT_FDCWD: i64 = -100;
pub const UNREAD: &str = "<unread>";
const SAVED: &str = "file_names";
const MOST_SAVED: u32 = 1 << 16;
const NOT_SAVED: Loss = Loss::new(
    LossKind::Variables,
    "path[s]",
    "[is|are] shown as <unread>: there was no room to keep [it|them] until the operation ended",
);

/// Yields the name, in scratch memory that can be read a word past its end, and its folder.
fn given(l: &Lowerer, which: usize) -> (Operand, Operand) {
    let (b, size) = (l.b, l.string_size());
    let at = b.scratch(size + 8);
    b.store(at, 0, Width::W8, 0);
    let folder = l.firing.event.given_name(which, at, size);
    (at, folder.unwrap_or(NoPath::None.into()))
}

/// The name joined to its folder. A `..` after the start is kept, since it may follow a symbolic
/// link. A path that is too long keeps its end.
fn full_path(l: &mut Lowerer, which: &[Value]) -> Value {
    let (b, size) = (l.b, l.string_size().max(16));
    let (name, folder) = given(l, usize::from(which[0].number() != Operand::Imm(0)));
    let (path, length) = (b.scratch(3 * size + 8), b.cell(0));
    b.block(|absolute| {
        b.goto_if(b.has_no_path(folder), absolute);
        b.goto_if(b.load(name, 0, Width::W8).is(b'/'), absolute);
        b.scope(|| {
            let start = b.file_path(folder, PathPart::Whole, size);
            b.set(length, b.sub(b.copy_text(path, size, &start), 1));
        });
    });
    let start = b.routine(
        "join_path",
        [name, path, b.get(length)],
        |[name, path, length]| {
            let (name, path) = (
                b.scratch_at(name, size + 8),
                b.scratch_at(path, 2 * size + 8),
            );
            let byte = |text, at| b.load(b.add(text, b.bound(at, size - 1)), 0, Width::W8);
            let (length, skipped) = (b.cell(length), b.cell(0));
            b.when(b.get(length).nonzero(), || {
                b.when(b.get(length).is(1), || b.set(length, 0));
                b.repeat(size, |turn| {
                    let at = b.get(skipped);
                    let ends = |n: u32| {
                        let next = byte(name, b.add(at, n));
                        b.or(b.truth(next.zero()), b.truth(next.is(b'/'))).nonzero()
                    };
                    b.set(skipped, b.add(at, 1));
                    b.goto_if(byte(name, at).is(b'/'), turn.next);
                    b.when(byte(name, at).is(b'.'), || {
                        b.goto_if(ends(1), turn.next);
                        b.when(byte(name, b.add(at, 1)).is(b'.'), || {
                            b.when(ends(2), || {
                                b.set(skipped, b.add(at, 2));
                                b.repeat(size, |back| {
                                    b.goto_if(b.get(length).zero(), back.stop);
                                    b.set(length, b.sub(b.get(length), 1));
                                    b.goto_if(byte(path, b.get(length)).is(b'/'), back.stop);
                                });
                                b.goto(turn.next);
                            });
                        });
                    });
                    b.set(skipped, at);
                    b.goto(turn.stop);
                });
                let has_rest = b.truth(byte(name, b.get(skipped)).nonzero());
                b.store(
                    b.add(path, b.bound(b.get(length), size - 1)),
                    0,
                    Width::W8,
                    b'/',
                );
                let slash = b.or(has_rest, b.truth(b.get(length).zero()));
                b.set(length, b.add(b.get(length), slash));
            });
            let rest = b.add(b.scalar(name), b.get(skipped));
            let copied =
                b.read_kernel_string(b.add(path, b.bound(b.get(length), size)), size, rest);
            let excess = b.sub(b.add(b.get(length), copied), size);
            b.return_if(!excess.greater(0), 0);
            b.store_bytes(b.add(path, b.bound(excess, size)), b"...");
            excess
        },
    );
    Text::scratch(b.add(path, b.bound(start, size)), size).into()
}

/// The reference to the folder that a descriptor or `AT_FDCWD` stands for.
pub fn folder(b: &Builder, task: Pointer, descriptor: Operand) -> Operand {
    let current = b.address(b.inside(b.follow(task, "fs"), "pwd"));
    let open = || b.descriptor_ref(task, descriptor);
    b.choose(
        descriptor.differs(AT_FDCWD),
        open,
        b.file_ref(current, Tag::Path),
    )
}

/// Copies a path from the current process, or else a label. Yields `folder`, or none with a label.
pub fn from_user(
    b: &Builder,
    (to, size): (Operand, u32),
    [address, error, folder]: [Operand; 3],
) -> Operand {
    const EFAULT: i64 = 14;
    let result = b.var(folder);
    let written = b.call(helpers::PROBE_READ_USER_STR, &[to, size.into(), address]);
    b.rarely(written.less(0), || {
        b.assign(result, NoPath::None);
        let label = |text| _ = b.copy_text(to, size, &Text::literal(text));
        b.either(error.is(EFAULT), || label("<invalid>"), || label(UNREAD));
    });
    b.read(result)
}

/// Paths that are gone by the end of their operation, and so are copied at its start.
#[derive(Default)]
pub struct SavedNames {
    are_read: Cell<bool>,
}

impl Operations<'_> {
    fn with_name_key<T>(
        &self,
        handle: Operand,
        which: usize,
        body: impl FnOnce(Operand, Operand) -> T,
    ) -> T {
        let (b, size) = (self.b, self.generator.string_size().max(16));
        let table = b.map(
            SAVED,
            MapKind::Hash,
            8,
            size.next_multiple_of(8),
            MOST_SAVED,
        );
        b.with_key(b.add(handle, which), |key| body(table, key))
    }

    /// `handle` is an address. `write` puts the name in a place of some size.
    pub fn save_name(&self, handle: Operand, which: usize, write: impl FnOnce(Operand, u32)) {
        let (b, size) = (self.b, self.generator.string_size().max(16));
        if !self.names.are_read.get() {
            return;
        }
        b.scope(|| {
            let at = b.scratch(size);
            write(at, size);
            b.tally(&NOT_SAVED);
            let error = self.with_name_key(handle, which, |table, key| b.update(table, key, at));
            b.rarely(error.nonzero(), || b.lose(&NOT_SAVED));
        });
    }

    /// Saves the whole path of a file that is about to be closed.
    pub fn save_path(&self, handle: Operand, file: Operand) {
        self.save_name(handle, 0, |to, size| {
            self.b
                .copy_text(to, size, &self.b.file_path(file, PathPart::Whole, size));
        });
    }

    /// Copies a saved name, or else a label. Yields `folder`, or none with a label.
    pub fn saved_name(
        &self,
        handle: Operand,
        which: usize,
        (to, size): (Operand, u32),
        folder: Operand,
    ) -> Operand {
        let b = self.b;
        self.names.are_read.set(true);
        let saved = self.with_name_key(handle, which, |table, key| b.lookup(table, key));
        let result = b.var(folder);
        b.either(
            saved.nonzero(),
            || _ = b.read_kernel_string(to, size, saved),
            || {
                b.copy_text(to, size, &Text::literal(UNREAD));
                b.assign(result, NoPath::None);
            },
        );
        b.read(result)
    }

    pub fn forget_name(&self, handle: Operand, which: usize) {
        if self.names.are_read.get() {
            self.with_name_key(handle, which, |table, key| self.b.delete(table, key));
        }
    }
}
