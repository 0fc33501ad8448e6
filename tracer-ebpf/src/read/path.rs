//! Building a file's path: walks up the dentries and across the mounts, writing from right to left.

use super::file::{DEPTH, FileType, NoPath, Tag};
use crate::build::{Builder, Cell, Text};
use crate::ir::{Operand, Width};

/// `NAME_MAX`
const NAME_LIMIT: u32 = 255;
/// A name of up to this many bytes is copied as the two words that end where it does. It is safe to
/// read that far before any dentry's name, and the extra bytes are overwritten later.
const SHORT_NAME: u32 = 16;
const USUAL_STEPS: u32 = 4;
const DELETED: &[u8] = b" (deleted)";
/// Ends the path of a file that the program may have used by another name.
const AMBIGUOUS: &[u8] = b" (or another link)";
/// Starts a path that was truncated, or could not be followed to the root.
const ELLIPSIS: &[u8] = b"...";
/// Room before the path for a name that does not fit, and its slash.
const MARGIN: u32 = NAME_LIMIT + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathPart {
    Whole,
    /// The last component.
    Name,
    Directory,
    /// Where the file system is mounted.
    Mount,
}

impl Builder<'_> {
    /// Part of the path of a [file reference](super::file), or its label, in at most `size` bytes.
    /// A path that is too long keeps its end.
    pub fn file_path(&self, file: Operand, part: PathPart, size: u32) -> Text {
        let size = size.max(16);
        let dentry = self.file_dentry(file);
        let buffer = self.scratch(MARGIN + 2 * size + 8);
        let start = self.cell(0);
        self.either(
            dentry.zero(),
            || self.copy(buffer, self.label_text(file), 16),
            || {
                let entry = self.pointer(dentry, "dentry");
                if part == PathPart::Name {
                    self.read_kernel_string(buffer, size, self.field(entry, "d_name.name"));
                    return;
                }
                let mount = self.file_mount(file, dentry);
                let from = match part {
                    PathPart::Directory => self.field(entry, "d_parent"),
                    PathPart::Mount => self.field(self.pointer(mount, "mount"), "mnt.mnt_root"),
                    _ => dentry,
                };
                let is_ambiguous = self.var(0);
                self.block(|plain| {
                    self.goto_if(!self.has_tag(file, Tag::Inode), plain);
                    self.unless_ambiguous(self.pointer(file, "inode"), plain);
                    self.assign(is_ambiguous, u8::from(part == PathPart::Whole && size > 64));
                });
                self.set(
                    start,
                    self.walk([from, mount, buffer, self.read(is_ambiguous)], size),
                );
            },
        );
        Text::Scratch {
            at: self.add(buffer, self.bound(self.get(start), MARGIN + size)),
            size,
        }
    }

    /// A pointer to the label, in sixteen bytes, of a reference that has no dentry.
    fn label_text(&self, file: Operand) -> Operand {
        let padded = NoPath::TEXTS.map(|text| format!("{text:\0<16}"));
        let table = padded.concat().into_bytes();
        let label = self.select(self.has_no_path(file), file, NoPath::Unknown);
        self.add(
            self.constant(&table),
            self.shl(self.bound(label, NoPath::TEXTS.len() - 1), 4),
        )
    }

    /// Writes a path that ends `MARGIN + size` bytes into `buffer`. Yields the offset of its start.
    fn walk(&self, arguments: [Operand; 4], size: u32) -> Operand {
        self.routine(
            &format!("path_{size}"),
            arguments,
            |[dentry, mount, buffer, is_ambiguous]| {
                let buffer = self.scratch_at(buffer, 2 * MARGIN + size + 16);
                let end = MARGIN + size - 1;
                let path = Backwards::empty(self, buffer, end);
                self.rarely(is_ambiguous.nonzero(), || path.prepend(AMBIGUOUS));

                let entry = self.pointer(dentry, "dentry");
                self.block(|linked| {
                    self.goto_if(self.field(entry, "d_parent").is(dentry), linked);
                    self.when(self.field(entry, "d_hash.pprev").zero(), || {
                        path.prepend(DELETED)
                    });
                });
                let (dentry, mount, whole) = (self.cell(dentry), self.cell(mount), self.cell(0));
                let root_of = |mount| self.field(self.pointer(mount, "mount"), "mnt.mnt_root");
                let root = self.cell(root_of(self.get(mount)));
                self.repeat_unrolled(DEPTH, USUAL_STEPS, |next, stop| {
                    let entry = self.pointer(self.get(dentry), "dentry");
                    let here = self.pointer(self.get(mount), "mount");
                    self.when(self.address(entry).is(self.get(root)), || {
                        let parent = self.field(here, "mnt_parent");
                        self.when(parent.is(self.address(here)), || {
                            self.set(whole, 1);
                            self.goto(stop);
                        });
                        self.set(dentry, self.field(here, "mnt_mountpoint"));
                        self.set(mount, parent);
                        self.set(root, root_of(parent));
                        self.goto(next);
                    });
                    let parent = self.field(entry, "d_parent");
                    self.goto_if(parent.is(self.address(entry)), stop);
                    self.goto_if(parent.zero(), stop);
                    let [name, length] =
                        ["d_name.name", "d_name.len"].map(|it| self.field(entry, it));
                    path.prepend_name(name, length);
                    self.goto_if(self.get(path.start).below(MARGIN), stop);
                    self.set(dentry, parent);
                });

                self.when(self.get(path.start).is(end), || {
                    self.when(self.get(whole).nonzero(), || {
                        path.prepend(b"/");
                        self.ret(self.get(path.start));
                    });
                    self.pseudo_name(self.get(dentry), buffer, size);
                    self.ret(0);
                });
                self.when(self.get(whole).zero(), || {
                    let first = MARGIN + ELLIPSIS.len() as u32;
                    self.when(self.get(path.start).below(first), || {
                        self.set(path.start, first)
                    });
                    path.prepend(ELLIPSIS);
                });
                self.get(path.start)
            },
        )
    }

    /// The path of a cgroup in its hierarchy, or `""` for none. One that is too long keeps its end.
    pub fn cgroup_path(&self, cgroup: Operand, size: u32) -> Text {
        let size = size.max(16);
        let (buffer, name, end) = (
            self.scratch(2 * MARGIN + 2 * size + 16),
            self.scratch(MARGIN),
            MARGIN + size - 1,
        );
        let path = Backwards::empty(self, buffer, end);
        let next = self.cell(cgroup);
        self.repeat(DEPTH, |turn| {
            let cgroup = self.pointer(self.get(next), "cgroup");
            self.goto_if(self.is_null(cgroup), turn.stop);
            self.when(self.field(cgroup, "self.parent").zero(), || {
                self.when(turn.index.zero(), || path.prepend(b"/"));
                self.goto(turn.stop);
            });
            let text = self.field(cgroup, "kn->name");
            path.prepend_name(
                text,
                self.sub(self.read_kernel_string(name, MARGIN, text), 1),
            );
            self.rarely(
                self.get(path.start).below(MARGIN + ELLIPSIS.len() as u32),
                || {
                    self.set(path.start, MARGIN + ELLIPSIS.len() as u32);
                    path.prepend(ELLIPSIS);
                    self.goto(turn.stop);
                },
            );
            self.set(next, self.field(cgroup, "self.parent->cgroup"));
        });
        Text::Scratch {
            at: self.add(buffer, self.bound(self.get(path.start), MARGIN + size)),
            size,
        }
    }

    /// Names what is in no directory: `<pipe>`, `<socket>`, `<[eventfd]>`.
    fn pseudo_name(&self, dentry: Operand, buffer: Operand, size: u32) {
        let entry = self.pointer(dentry, "dentry");
        let file_type = self.file_type(self.follow(entry, "d_inode"));
        self.block(|named| {
            for (mode, name) in [(FileType::Pipe, "<pipe>"), (FileType::Socket, "<socket>")] {
                self.when(file_type.is(mode as u32), || {
                    self.copy_text(buffer, size, &Text::literal(name));
                    self.goto(named);
                });
            }
            self.store(buffer, 0, Width::W8, b'<');
            let limit = size.min(NAME_LIMIT) - 2;
            let (to, name) = (self.add(buffer, 1), self.field(entry, "d_name.name"));
            let written = self.read_kernel_string(to, limit, name);
            let end = self.add(buffer, self.bound(written, limit));
            self.store(end, 0, Width::W16, b'>');
        });
    }
}

/// A string that grows to the left.
#[derive(Clone, Copy)]
struct Backwards<'b> {
    b: &'b Builder<'b>,
    buffer: Operand,
    start: Cell,
    end: u32,
}

impl<'b> Backwards<'b> {
    fn empty(b: &'b Builder<'b>, buffer: Operand, end: u32) -> Self {
        let start = b.cell(end);
        b.store(buffer, end, Width::W8, 0);
        Self {
            b,
            buffer,
            start,
            end,
        }
    }

    /// Makes room for `length` more bytes, and points to them.
    fn extend(self, length: impl Into<Operand>) -> Operand {
        let b = self.b;
        let start = b.sub(b.get(self.start), length);
        b.set(self.start, start);
        b.add(self.buffer, b.bound(start, self.end))
    }

    fn prepend(self, bytes: &[u8]) {
        self.b.store_bytes(self.extend(bytes.len()), bytes);
    }

    fn prepend_name(self, name: Operand, length: Operand) {
        let b = self.b;
        let length = b.and(length, NAME_LIMIT);
        let end = b.get(self.start);
        let at = self.extend(b.add(length, 1));
        b.block(|copied| {
            b.block(|long| {
                if !b.peeks_cheaply() {
                    return;
                }
                b.goto_if(length.above(SHORT_NAME), long);
                let to = b.add(self.buffer, b.bound(b.sub(end, SHORT_NAME), self.end));
                let from = b.sub(b.add(name, length), SHORT_NAME);
                b.store_word(to, 8, b.peek(from, 8, Width::W64));
                b.goto_if(!length.above(8), copied);
                b.store_word(to, 0, b.peek(from, 0, Width::W64));
                b.goto(copied);
            });
            b.read_kernel(b.add(at, 1), length, name);
        });
        b.store(at, 0, Width::W8, b'/');
    }
}
