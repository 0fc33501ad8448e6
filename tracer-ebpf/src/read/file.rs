//! File references: one 64-bit word that identifies a file, and the dentry and mount to name it by.
//!
//! A reference is a [`NoPath`] code, or a pointer with a [`Tag`] in its low bits. Block I/O often
//! knows only the inode, which can have several names and appear under several mounts. We then
//! choose a name that the user who runs tracer can open, if there is one.

use super::access::Pointer;
use super::task::Own;
use crate::build::{Builder, Label, Loop, Test};
use crate::ir::{Operand, Width};

/// Why a reference has no path. A label in angle brackets is shown in its place.
#[derive(Clone, Copy, Debug)]
pub enum NoPath {
    None = 0,
    Unknown = 1,
    Metadata = 2,
    Swap = 3,
}

impl NoPath {
    pub const TEXTS: [&str; 4] = ["<none>", "<unknown>", "<metadata>", "<swap>"];
}

impl From<NoPath> for Operand {
    fn from(label: NoPath) -> Self {
        Self::Imm(label as i64)
    }
}

/// What a reference points to.
#[derive(Clone, Copy, Debug)]
pub enum Tag {
    Inode = 0,
    /// The `struct file` of an I/O: named as it was opened, under a mount that tracer can see.
    File = 1,
    /// A `struct file`, shown as its process sees it.
    Open = 2,
    /// A `struct path`, shown as its process sees it.
    Path = 3,
    /// One of the names of an inode, under a mount that tracer can see.
    Dentry = 4,
}

/// The top four bits of an inode's mode.
#[derive(Clone, Copy)]
pub enum FileType {
    Pipe = 0o01,
    Folder = 0o04,
    Block = 0o06,
    Regular = 0o10,
    Socket = 0o14,
}

const TAG_MASK: i64 = 7;
/// A value below this is a [`NoPath`], and a pointer above minus this is an error code.
const NOT_A_POINTER: i64 = 4096;
const ALIASES: u32 = 16;
/// How many of a process's descriptors are searched for a file.
const DESCRIPTORS: u32 = 4096;
const MOUNTS: u32 = 4096;
pub(super) const DEPTH: u32 = 4096;

impl Builder<'_> {
    pub fn file_ref(&self, address: Operand, tag: Tag) -> Operand {
        self.or(address, tag as i64)
    }

    pub fn has_no_path(&self, file: Operand) -> Test {
        file.below(NOT_A_POINTER)
    }

    pub fn has_tag(&self, file: Operand, tag: Tag) -> Test {
        self.and(file, TAG_MASK).is(tag as i64)
    }

    /// Whether it refers to no `struct file` or `struct path`.
    pub fn is_unopened(&self, file: Operand) -> Test {
        self.and(file, TAG_MASK & !(Tag::Dentry as i64)).zero()
    }

    /// A [`FileType`].
    pub fn file_type(&self, inode: Pointer) -> Operand {
        self.lshr(self.field(inode, "i_mode"), 12)
    }

    pub fn untagged(&self, file: Operand, structure: &str) -> Pointer {
        self.pointer(self.and(file, !TAG_MASK), structure)
    }

    /// The address of the `struct file` at a descriptor that is within a task's `fdtable`, or 0.
    pub fn file_in_table(&self, table: Pointer, descriptor: Operand) -> Operand {
        let entry = self.add(self.field(table, "fd"), self.shl(descriptor, 3));
        self.peek(entry, 0, Width::W64)
    }

    /// The reference to a task's descriptor, or [`NoPath::None`] if it is not open.
    pub fn descriptor_ref(&self, task: Pointer, descriptor: Operand) -> Operand {
        let arguments = [self.address(task), descriptor];
        self.routine("descriptor", arguments, |[task, descriptor]| {
            let files = self.follow(self.pointer(task, "task_struct"), "files");
            let table = self.follow(files, "fdt");
            let size = self.field(table, "max_fds");
            self.return_if(!descriptor.below(size), NoPath::None);
            let file = self.file_in_table(table, descriptor);
            self.return_if(file.zero(), NoPath::None);
            self.file_ref(file, Tag::Open)
        })
    }

    /// The `struct path` of a reference that is not to an inode.
    pub fn opened_path(&self, file: Operand) -> Pointer {
        let is_path = self.has_tag(file, Tag::Path);
        let offset = self.select(is_path, 0, self.offset_of("file", "f_path"));
        self.pointer(self.add(self.and(file, !TAG_MASK), offset), "path")
    }

    /// The address of the file's dentry, or 0.
    pub fn file_dentry(&self, file: Operand) -> Operand {
        self.stable_routine("file_dentry", [file], |[file]| {
            self.return_if(self.has_no_path(file), 0);
            self.return_if(self.has_tag(file, Tag::Dentry), self.and(file, !TAG_MASK));
            let inode = self.var(file);
            self.when(!self.has_tag(file, Tag::Inode), || {
                let dentry = self.follow(self.opened_path(file), "dentry");
                self.return_if(!self.has_tag(file, Tag::File), self.address(dentry));
                // Under overlayfs, older kernels give the real file the overlay's path.
                self.assign(inode, self.field(self.untagged(file, "file"), "f_inode"));
                let is_own = self.field(dentry, "d_inode").is(self.read(inode));
                self.return_if(is_own, self.address(dentry));
            });
            self.best_alias(self.pointer(self.read(inode), "inode"))
        })
    }

    /// The first name of the inode that is still linked, or else a deleted one.
    fn best_alias(&self, inode: Pointer) -> Operand {
        let best = self.cell(0);
        self.each_alias(inode, |dentry, turn| {
            self.set(best, self.address(dentry));
            self.goto_if(self.field(dentry, "d_hash.pprev").nonzero(), turn.stop);
        });
        self.get(best)
    }

    /// The names of an inode that the kernel has in memory, which include any that is in use.
    fn each_alias(&self, inode: Pointer, body: impl FnOnce(Pointer, Loop)) {
        let link = self.cell(self.field(inode, "i_dentry.first"));
        self.repeat(ALIASES, |turn| {
            let alias = self.get(link);
            self.goto_if(alias.zero(), turn.stop);
            self.set(link, self.field(self.pointer(alias, "hlist_node"), "next"));
            body(self.container(alias, "dentry", "d_u.d_alias|d_alias"), turn);
        });
    }

    /// Goes to `plain` unless the inode has several hard links, and several names in memory.
    pub fn unless_ambiguous(&self, inode: Pointer, plain: Label) {
        self.goto_if(self.field(inode, "i_nlink").below(2), plain);
        self.goto_if(self.field(inode, "i_dentry.first->next").zero(), plain);
    }

    /// The reference to `dentry` if that is still a name of the inode, and else to the inode.
    pub fn ref_by_name(&self, inode: Operand, dentry: Operand) -> Operand {
        let file = self.cell(self.file_ref(inode, Tag::Inode));
        self.each_alias(self.pointer(inode, "inode"), |alias, turn| {
            self.goto_if(self.address(alias).differs(dentry), turn.next);
            self.set(file, self.file_ref(dentry, Tag::Dentry));
        });
        self.get(file)
    }

    /// The address of the dentry by which the current process has an inode open, or 0. The
    /// descriptor that its system call was given is tried first.
    pub fn name_in_use(&self, inode: Operand) -> Operand {
        self.routine("name_in_use", [inode], |[inode]| {
            let task = self.current_task();
            self.return_if(self.is_kernel_thread(task), 0);
            let (table, found) = (self.follow(task, "files->fdt"), self.cell(0));
            let registers = self.pointer(self.scalar(self.user_registers(task)), "pt_regs");
            let given = self.low_u32(self.syscall_argument(registers, self.in_compat_syscall(), 0));
            let size = self.field(table, "max_fds");
            self.repeat(self.add(self.bound(size, DESCRIPTORS), 1), |turn| {
                let descriptor = self.select(turn.index.zero(), given, self.sub(turn.index, 1));
                self.goto_if(!descriptor.below(size), turn.next);
                let file = self.pointer(self.file_in_table(table, descriptor), "file");
                self.goto_if(self.is_null(file), turn.next);
                let dentry = self.follow(file, "f_path.dentry");
                self.goto_if(self.field(dentry, "d_inode").differs(inode), turn.next);
                self.set(found, self.address(dentry));
                self.goto(turn.stop);
            });
            self.get(found)
        })
    }

    /// The address of the `struct mount` to show the file under, or 0.
    pub fn file_mount(&self, file: Operand, dentry: Operand) -> Operand {
        self.stable_routine("file_mount", [file, dentry], |[file, dentry]| {
            self.return_if(dentry.zero(), 0);
            let superblock = self.follow(self.pointer(dentry, "dentry"), "d_sb");
            let best = self.cell(0);
            let best_score = self.cell(0);
            self.block(|search| {
                self.goto_if(self.is_unopened(file), search);
                let mount =
                    self.container(self.field(self.opened_path(file), "mnt"), "mount", "mnt");
                self.return_if(!self.has_tag(file, Tag::File), self.address(mount));
                let mounted = self.field(mount, "mnt.mnt_sb");
                self.goto_if(mounted.differs(self.address(superblock)), search);
                let namespace = self.field(mount, "mnt_ns");
                let is_ours = namespace.is(self.own(Own::MountNamespace));
                self.return_if(is_ours, self.address(mount));
            });
            let root = self.field(superblock, "s_root");
            self.each_mount(superblock, |mount, turn| {
                let namespace = self.field(mount, "mnt_ns");
                self.goto_if(self.is_internal(namespace), turn.next);
                let mount_root = self.field(mount, "mnt.mnt_root");
                let ours = self.truth(namespace.is(self.own(Own::MountNamespace)));
                let score = self.add(self.shl(ours, 1), self.truth(mount_root.is(root)));
                let score = self.add(score, 1);
                self.goto_if(!score.above(self.get(best_score)), turn.next);
                self.when(mount_root.differs(root), || {
                    self.goto_if(self.is_under(dentry, mount_root).zero(), turn.next)
                });
                self.set(best, self.address(mount));
                self.set(best_score, score);
                self.goto_if(score.is(4), turn.stop);
            });
            self.get(best)
        })
    }

    /// Mounts that the kernel makes for itself, as overlayfs does, are in no namespace.
    pub(super) fn is_internal(&self, namespace: Operand) -> Test {
        self.add(namespace, NOT_A_POINTER).below(2 * NOT_A_POINTER)
    }

    fn each_mount(&self, superblock: Pointer, body: impl FnOnce(Pointer, Loop)) {
        // A circular list through the superblock on older kernels, and a chain on newer ones.
        let circular = self.kernel.has("mount", "mnt_instance");
        let next = self.cell(self.field(
            superblock,
            if circular {
                "s_mounts.next"
            } else {
                "s_mounts"
            },
        ));
        let end = if circular {
            self.address(self.inside(superblock, "s_mounts"))
        } else {
            0.into()
        };
        self.repeat(MOUNTS, |turn| {
            let link = self.get(next);
            self.goto_if(link.is(end), turn.stop);
            self.goto_if(link.zero(), turn.stop);
            let mount = if circular {
                self.container(link, "mount", "mnt_instance")
            } else {
                self.pointer(link, "mount")
            };
            self.set(next, self.field(mount, "mnt_instance.next|mnt_next_for_sb"));
            body(mount, turn);
        });
    }

    fn is_under(&self, dentry: Operand, ancestor: Operand) -> Operand {
        let next = self.cell(dentry);
        self.repeat(DEPTH, |turn| {
            let dentry = self.get(next);
            self.goto_if(dentry.is(ancestor), turn.stop);
            let parent = self.field(self.pointer(dentry, "dentry"), "d_parent");
            self.goto_if(parent.is(dentry), turn.stop);
            self.set(next, parent);
        });
        self.truth(self.get(next).is(ancestor))
    }
}
