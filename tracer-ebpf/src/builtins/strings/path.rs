//! Taking paths apart and tidying them, by their text alone.

use super::{Measured, byte_at, excerpt, required};
use crate::build::{Builder, Cell, Text};
use crate::ir::{Operand, Width};
use crate::lower::{Lowerer, Value};

const TWO_DOTS: u32 = u32::from_le_bytes(*b"..\0\0");

#[derive(Clone, Copy)]
enum Run {
    Name,
    Slashes,
}

/// Steps back from `end` over one run in the path at `path`, and yields where the run starts.
fn back_over(b: &Builder, run: Run, path: Operand, end: Operand) -> Operand {
    let arguments = [path, end, (run as u32).into()];
    b.routine("path_back", arguments, |[path, end, run]| {
        let start = b.cell(end);
        b.repeat(end, |turn| {
            let before = b.sub(b.sub(end, turn.index), 1);
            let is_slash = b.truth(byte_at(b, b.add(path, before)).is(b'/'));
            b.goto_if(is_slash.differs(run), turn.stop);
            b.set(start, before);
        });
        b.get(start)
    })
}

/// Where the last name starts and ends.
fn last_name(b: &Builder, path: Measured) -> [Operand; 2] {
    let end = back_over(b, Run::Slashes, path.at, path.length);
    [back_over(b, Run::Name, path.at, end), end]
}

/// That part of the path; or if it is empty, `/` for an absolute path and `.` for any other.
fn part(b: &Builder, path: Measured, start: Operand, end: Operand) -> Value {
    let (length, size) = (b.sub(end, start), path.size.max(2));
    let empty = b.truth(length.zero());
    let absolute = b.truth(b.load(path.at, 0, Width::W8).is(b'/'));
    let stand_in = b.add(b.scalar(b.constant(b"./")), absolute);
    let address = b.blend(b.sub(0, empty), stand_in, path.address(b, start));
    excerpt(b, address, b.add(length, empty), size).into()
}

pub fn basename(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, path) = (l.b, Measured::new(l, &arguments[0]));
    let [start, end] = last_name(b, path);
    part(b, path, start, end)
}

pub fn dirname(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, path) = (l.b, Measured::new(l, &arguments[0]));
    let [start, _] = last_name(b, path);
    let end = back_over(b, Run::Slashes, path.at, start);
    part(b, path, 0.into(), end)
}

/// Drops `.` and extra slashes, and cancels each `..` against the name before it.
pub fn cleanpath(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, path) = (l.b, required(l, &arguments[0]));
    let (size, longest) = (path.size(), l.string_size());
    let at = b.scratch(size + 1);
    b.routine(
        "cleanpath",
        [at, b.text_in_scratch(&path)],
        |[out, path]| {
            let first = byte_at(b, path);
            let root = b.truth(first.is(b'/'));
            let clean = Cleaner {
                b,
                out,
                root,
                fixed: b.cell(root),
                name: b.cell(root),
                end: b.cell(0),
            };
            clean.append(first);
            b.return_if(first.zero(), 0);
            b.set(clean.end, root);
            b.repeat(longest, |turn| {
                let character = byte_at(b, b.add(path, turn.index));
                b.block(|separator| {
                    b.goto_if(character.is(b'/'), separator);
                    b.goto_if(character.zero(), separator);
                    clean.append(character);
                    b.goto(turn.next);
                });
                clean.end_name();
                b.goto_if(character.zero(), turn.stop);
            });
            let end = b.get(clean.end);
            b.when(end.zero(), || clean.append(b'.'.into()));
            b.when(end.above(root), || b.set(clean.end, b.sub(end, 1)));
            clean.append(0.into());
            0.into()
        },
    );
    Text::scratch(at, size).into()
}

/// A clean path in the making. Each finished name in it is followed by a slash.
struct Cleaner<'b> {
    b: &'b Builder<'b>,
    out: Operand,
    /// 1 if the path is absolute, else 0.
    root: Operand,
    /// The length of what no `..` can cancel: the root, or leading `../`.
    fixed: Cell,
    /// Where the unfinished name starts.
    name: Cell,
    end: Cell,
}

impl Cleaner<'_> {
    fn append(&self, character: Operand) {
        let (b, end) = (self.b, self.b.get(self.end));
        let at = b.scratch_at(b.add(self.out, end), 1);
        b.store(at, 0, Width::W8, character);
        b.set(self.end, b.add(end, 1));
    }

    fn end_name(&self) {
        let (b, start) = (self.b, self.b.get(self.name));
        let length = b.sub(b.get(self.end), start);
        let head = b.load(b.scratch_at(b.add(self.out, start), 2), 0, Width::W16);
        b.block(|done| {
            b.goto_if(length.zero(), done);
            b.block(|keep| {
                b.goto_if(length.above(2), keep);
                b.either(
                    length.is(1),
                    || b.goto_if(b.and(head, 0xff).differs(b'.'), keep),
                    || {
                        b.goto_if(head.differs(TWO_DOTS), keep);
                        b.when(start.above(b.get(self.fixed)), || {
                            b.set(self.end, back_over(b, Run::Name, self.out, b.sub(start, 1)));
                            b.goto(done);
                        });
                        b.when(self.root.zero(), || {
                            b.set(self.fixed, b.add(start, 3));
                            b.goto(keep);
                        });
                    },
                );
                b.set(self.end, start);
                b.goto(done);
            });
            self.append(b'/'.into());
        });
        b.set(self.name, b.get(self.end));
    }
}
