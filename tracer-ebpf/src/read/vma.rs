//! Finding the mapping at a user address.
//!
//! `bpf_find_vma` takes a lock that is often held, and works only once while interrupts are off.
//! So we walk the process's maple tree with no lock, and check what we find.

use crate::build::Builder;
use crate::ir::Operand;

/// In `vm_flags`.
pub const VM_WRITE: u32 = 2;
pub const VM_EXEC: u32 = 4;
pub const VM_SHARED: u32 = 8;

/// A pointer to a node has the node's type in its low bits.
const NODE_SIZE: u32 = 256;
const TYPE_SHIFT: u8 = 3;
const TYPE_BITS: u8 = 4;
const MAX_HEIGHT: u32 = 12;

/// The address of the `vm_area_struct` of `mm` that holds `address`, or 0.
pub fn find(b: &Builder, mm: Operand, address: Operand) -> Operand {
    b.routine("find_vma", [mm, address], |[mm, address]| {
        let entry = b.cell(b.field(b.pointer(mm, "mm_struct"), "mm_mt.ma_root"));
        let node = b.scratch(NODE_SIZE);
        let descend = |layout: &str| {
            let [pivots, slots] = ["pivot", "slot"].map(|member| b.offset_of(layout, member));
            let take = |slot: u32| b.set(entry, b.load_word(node, slots + slot));
            b.block(|taken| {
                for slot in (0..slots - pivots).step_by(8) {
                    let last = b.load_word(node, pivots + slot);
                    b.when(!last.below(address), || {
                        take(slot);
                        b.goto(taken);
                    });
                }
                take(slots - pivots);
            });
        };
        b.repeat(MAX_HEIGHT, |turn| {
            let tagged = b.get(entry);
            let start = b.and(tagged, -i64::from(NODE_SIZE));
            b.goto_if(b.read_kernel(node, NODE_SIZE, start).nonzero(), turn.stop);
            let kind = b.bits(tagged, TYPE_SHIFT, TYPE_BITS, false);
            b.when(kind.is(b.enumerator("maple_arange_64")), || {
                descend("maple_arange_64");
                b.goto(turn.next);
            });
            descend("maple_range_64");
            b.goto_if(kind.is(b.enumerator("maple_leaf_64")), turn.stop);
        });

        b.return_if(b.get(entry).zero(), 0);
        let vma = b.pointer(b.get(entry), "vm_area_struct");
        b.return_if(b.field(vma, "vm_mm").differs(mm), 0);
        b.return_if(address.below(b.field(vma, "vm_start")), 0);
        b.return_if(!address.below(b.field(vma, "vm_end")), 0);
        b.address(vma)
    })
}
