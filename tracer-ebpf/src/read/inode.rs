//! The inode that holds a file's data, which is the same for a system call and for the block I/O
//! that it causes; and the device that it is on.

use super::access::Pointer;
use super::device::NAME_SIZE;
use super::file::{NoPath, Tag};
use crate::build::{Builder, Label, Text};
use crate::ir::{Operand, Width};

/// `BDEVFS_MAGIC`: the file system of block devices' own page caches.
pub const BLOCK_DEVICE_MAGIC: u32 = 0x6264_6576;
const OVERLAY_MAGIC: u32 = 0x794c_7630;
/// `FS_REQUIRES_DEV`
const ON_A_DEVICE: u32 = 1;
/// The size of a superblock's `s_id`.
const ID_SIZE: u32 = 32;

impl Builder<'_> {
    /// Its address, or 0 if the reference is to no file.
    pub fn data_inode(&self, file: Operand) -> Operand {
        self.stable_routine("data_inode", [file], |[file]| {
            self.return_if(self.has_no_path(file), 0);
            self.return_if(self.has_tag(file, Tag::Inode), file);
            let of_name = |dentry| self.field(dentry, "d_inode");
            self.when(self.has_tag(file, Tag::Dentry), || {
                self.ret(of_name(self.untagged(file, "dentry")))
            });
            self.when(self.has_tag(file, Tag::Path), || {
                self.ret(of_name(self.follow(self.opened_path(file), "dentry")))
            });
            let file = self.untagged(file, "file");
            let magic = self.field(file, "f_inode->i_sb->s_magic");
            self.when(magic.is(OVERLAY_MAGIC), || {
                // overlayfs keeps the real file, or on newer kernels the lower and the upper one.
                let real = self.field(file, "private_data");
                let [lower, upper] = [0, 8].map(|offset| self.peek(real, offset, Width::W64));
                for candidate in [real, upper, lower] {
                    self.block(|other| self.ret(self.inode_if_file(candidate, other)));
                }
            });
            self.field(file, "f_mapping->host")
        })
    }

    /// The reference to the file of a mapping, as its process sees it. For overlayfs the kernel maps
    /// the real file, under a mount of its own, and keeps the program's path behind it.
    pub fn mapped_file_ref(&self, file: Pointer) -> Operand {
        let own = self.file_ref(self.address(file), Tag::Open);
        if !self.kernel.has("backing_file", "user_path") {
            return own;
        }
        let path = self.inside(
            self.pointer(self.address(file), "backing_file"),
            "user_path",
        );
        let mount = self.container(self.field(file, "f_path.mnt"), "mount", "mnt");
        let is_internal = self.is_internal(self.field(mount, "mnt_ns"));
        let of_overlay = || {
            let is_overlay = self.field(path, "dentry->d_sb->s_magic").is(OVERLAY_MAGIC);
            self.select(
                is_overlay,
                self.file_ref(self.address(path), Tag::Path),
                own,
            )
        };
        self.choose(is_internal, of_overlay, own)
    }

    fn inode_if_file(&self, address: Operand, other: Label) -> Operand {
        let inode = self.follow(self.pointer(address, "file"), "f_inode");
        let host = self.field(self.pointer(address, "file"), "f_mapping->host");
        self.goto_if(host.zero(), other);
        self.goto_if(host.differs(self.address(inode)), other);
        self.goto_if(self.field(inode, "i_mapping->host").differs(host), other);
        host
    }

    /// A new file often gets both the memory and the number of one that was just deleted, but not
    /// its generation. Snapshots on btrfs share number and generation, but not memory.
    pub fn file_id(&self, file: Operand) -> Operand {
        self.stable_routine("file_id", [self.data_inode(file)], |[address]| {
            self.return_if(address.zero(), 0);
            let inode = self.pointer(address, "inode");
            let mix = |all, member| self.add(self.scatter(all, 63), self.field(inode, member));
            ["i_ino", "i_generation"].into_iter().fold(address, mix)
        })
    }

    /// The name of the block device that the inode is on, or that it stands for.
    pub fn device_name_of(&self, inode: Pointer) -> Text {
        let (name, superblock) = (self.scratch(NAME_SIZE), self.follow(inode, "i_sb"));
        let none = Text::literal(NoPath::TEXTS[NoPath::None as usize]);
        self.copy_text(name, NAME_SIZE, &none);
        // btrfs has no `s_bdev`, and a device number of its own invention.
        let flags = self.field(superblock, "s_type->fs_flags");
        self.when(self.and(flags, ON_A_DEVICE).nonzero(), || {
            let id = self.address(self.inside(superblock, "s_id"));
            self.read_kernel_string(name, ID_SIZE, id);
        });
        self.when(
            self.field(superblock, "s_magic").is(BLOCK_DEVICE_MAGIC),
            || {
                self.copy_text(name, NAME_SIZE, &self.device_name(self.own_device(inode)));
            },
        );
        Text::scratch(name, NAME_SIZE)
    }

    /// The `block_device` that the inode is on or stands for. On btrfs it is null.
    pub fn device_of(&self, inode: Pointer) -> Pointer {
        let is_device = self.field(inode, "i_sb->s_magic").is(BLOCK_DEVICE_MAGIC);
        let own = self.address(self.own_device(inode));
        let device = self.select(is_device, own, self.field(inode, "i_sb->s_bdev"));
        self.pointer(device, "block_device")
    }

    fn own_device(&self, inode: Pointer) -> Pointer {
        let both = self.container(self.address(inode), "bdev_inode", "vfs_inode");
        self.inside(both, "bdev")
    }
}
