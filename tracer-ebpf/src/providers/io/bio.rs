//! What can be known about a bio as it is submitted.

use super::file;
use crate::build::Builder;
use crate::ir::Operand;
use crate::kernel::access::Pointer;
use crate::lower::Event;

/// The facts behind `arg0`, `arg1` and `arg2`.
pub const ARGUMENTS: [&str; 3] = ["bio", "device", "file"];

/// `REQ_OP_MASK`
const OPERATION_MASK: u32 = 0xff;

pub struct Submitted(pub Pointer);

impl Event for Submitted {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        ARGUMENTS
            .get(index as usize)
            .and_then(|name| self.fact(b, name))
            .unwrap_or(Operand::Imm(0))
    }

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        let bio = self.0;
        Some(match name {
            "bio" => b.address(bio),
            "device" => b.field(bio, "bi_bdev"),
            "device_number" => b.field(b.follow(bio, "bi_bdev"), "bd_dev"),
            "file" => file::word(b, bio),
            "file_offset" => file::offset(b, bio),
            "bytes" => b.field(bio, "bi_iter.bi_size"),
            "sector" => b.field(bio, "bi_iter.bi_sector"),
            "flags" => b.field(bio, "bi_opf"),
            _ => return None,
        })
    }
}

/// Nonzero if the bio has the flag `REQ_name`.
pub fn flag(b: &Builder, bio: Pointer, name: &str) -> Operand {
    b.and(
        b.field(bio, "bi_opf"),
        1i64 << b.enumerator(&format!("__REQ_{name}")),
    )
}

pub fn operation(b: &Builder, bio: Pointer) -> Operand {
    b.and(b.field(bio, "bi_opf"), OPERATION_MASK)
}
