//! Which process an I/O is for. Its *issuer* submitted it. Its *owner* is the same process, except
//! for writeback, where it is the one that dirtied the data.

use tracer_common::state::Loss;

use super::facts::IoFact::{self, *};
use crate::build::Builder;
use crate::ir::{MapKind, Operand};
use crate::lower::Generator;
use crate::lower::tracepoint;
use crate::read::access::Pointer;
use crate::selection;

/// The last process to dirty each chunk of each file. The least recently used are forgotten.
const DIRTIERS: &str = "dirtiers";
const CHUNKS: u32 = 1 << 17;
/// A chunk is 64 pages.
const CHUNK_SHIFT: u32 = 6;
/// What is known of a process, a word each: its name in routines, and the facts that it is for an
/// I/O's issuer and for its owner.
const ATTRIBUTES: [(&str, [IoFact; 2]); 4] = [
    ("pid", [IssuerPid, OwnerPid]),
    ("name_0", [IssuerName0, OwnerName0]),
    ("name_1", [IssuerName1, OwnerName1]),
    ("selected", [IssuerSelected, OwnerSelected]),
];
const UNKNOWN: &[u8; 16] = b"<unknown>\0\0\0\0\0\0\0";
const SEVERAL: &[u8; 16] = b"<several>\0\0\0\0\0\0\0";

/// The cached data that an I/O writes back.
pub struct Origin {
    /// 0 if it is any other kind of I/O.
    pub inode: Operand,
    /// The index in the file of its first folio.
    pub page: Operand,
    pub bytes: Operand,
}

/// A fact about the issuer or the owner of an I/O that the current thread is submitting.
pub fn fact(generator: &Generator, fact: IoFact, origin: &dyn Fn() -> Origin) -> Option<Operand> {
    let b = generator.b;
    let index = ATTRIBUTES.iter().position(|it| it.1.contains(&fact))?;
    let issuer = attribute_of(generator, b.current_task(), index);
    // With no filter, everything is selected.
    if fact == ATTRIBUTES[index].1[0] || matches!(issuer, Operand::Imm(_)) {
        return Some(issuer);
    }
    let Origin { inode, page, bytes } = origin();
    let of_dirtier = || dirtier_attribute(b, index, [inode, page, bytes]);
    Some(b.choose(inode.nonzero(), of_dirtier, issuer))
}

/// One attribute of whoever dirtied the chunks that an I/O covers. If they are several processes,
/// the I/O is selected if any of them is.
fn dirtier_attribute(b: &Builder, index: usize, origin: [Operand; 3]) -> Operand {
    let routine = format!("dirtier_{}", ATTRIBUTES[index].0);
    b.stable_routine(&routine, origin, |[inode, page, bytes]| {
        let word_of = |name: &[u8; 16]| match index {
            1 | 2 => i64::from_le_bytes(name.as_chunks().0[index - 1]),
            _ => 0,
        };
        let last = b.add(page, b.lshr(b.sub(bytes, 1), b.page_shift()));
        let more = b.sub(b.lshr(last, CHUNK_SHIFT), b.lshr(page, CHUNK_SHIFT));
        let (result, first_pid) = (b.cell(0), b.cell(0));
        b.repeat(b.add(more, 1), |turn| {
            let page = b.add(page, b.shl(turn.index, CHUNK_SHIFT));
            let dirtier = with_chunk(b, inode, page, |key| b.lookup(dirtiers(b), key));
            let (pid, value) = (b.cell(-1), b.cell(word_of(UNKNOWN)));
            b.when(dirtier.nonzero(), || {
                b.set(pid, b.load_word(dirtier, 0));
                b.set(value, b.load_word(dirtier, 8 * index as u32));
            });
            if ATTRIBUTES[index].1.contains(&OwnerSelected) {
                return b.set(result, b.or(b.get(result), b.get(value)));
            }
            b.when(turn.index.zero(), || {
                b.set(first_pid, b.get(pid));
                b.set(result, b.get(value));
            });
            b.goto_if(b.get(first_pid).is(b.get(pid)), turn.next);
            b.set(result, word_of(SEVERAL));
            b.goto(turn.stop);
        });
        b.get(result)
    })
}

fn attribute_of(generator: &Generator, task: Pointer, index: usize) -> Operand {
    let b = generator.b;
    match index {
        0 => b.process_id(task),
        // The process's name, not the thread's: io_uring's workers have names of their own.
        1 | 2 => b.task_name_words(b.follow(task, "group_leader"))[index - 1],
        _ => selection::passes(generator, task).unwrap_or(Operand::Imm(1)),
    }
}

fn dirtiers(b: &Builder) -> Operand {
    let size = 8 * ATTRIBUTES.len() as u32;
    b.map(DIRTIERS, MapKind::LruHash, 16, size, CHUNKS)
}

fn with_chunk<T>(b: &Builder, inode: Operand, page: Operand, body: impl FnOnce(Operand) -> T) -> T {
    b.stack_scope(|| {
        let key = b.stack(16);
        b.store_word(key, 0, inode);
        b.store_word(key, 8, b.lshr(page, CHUNK_SHIFT));
        body(key)
    })
}

/// Notes who dirties what, if any clause asks for an owner.
pub fn generate(generator: &Generator) {
    let b = generator.b;
    if !b.has_map(DIRTIERS) {
        return;
    }
    generator.hook(tracepoint("writeback_dirty_folio"), |context| {
        let folio = b.pointer(b.tracepoint_argument(context, 0), "folio");
        let task = b.current_task();
        let mapping = b.pointer(b.tracepoint_argument(context, 1), "address_space");
        let inode = b.field(mapping, "host");
        let entry = b.scratch(8 * ATTRIBUTES.len() as u32);
        for index in 0..ATTRIBUTES.len() {
            let value = attribute_of(generator, task, index);
            b.store_word(entry, 8 * index as u32, value);
        }
        let is_kernel = b.is_kernel_thread(task);
        let (first, pages) = (b.field(folio, "index"), b.shl(1, order(b, folio)));
        let chunks = b.add(b.lshr(b.sub(pages, 1), CHUNK_SHIFT), 1);
        b.repeat(chunks, |turn| {
            let page = b.add(first, b.shl(turn.index, CHUNK_SHIFT));
            with_chunk(b, inode, page, |key| {
                let known = b.lookup(dirtiers(b), key);
                b.block(|changed| {
                    b.goto_if(known.zero(), changed);
                    // Writeback dirties a folio again when it cannot write it yet.
                    b.goto_if(is_kernel, turn.next);
                    for offset in (0..).step_by(8).take(ATTRIBUTES.len()) {
                        let [old, new] = [known, entry].map(|it| b.load_word(it, offset));
                        b.goto_if(old.differs(new), changed);
                    }
                    b.goto(turn.next);
                });
                b.rarely(b.update(dirtiers(b), key, entry).nonzero(), || {
                    b.lose(Loss::Probes)
                });
            });
        });
    });
}

/// A folio has 2 to this power pages.
fn order(b: &Builder, folio: Pointer) -> Operand {
    let is_large = b.and(b.field(folio, "flags"), b.flag_bit("PG_head"));
    let order = || b.and(b.field(folio, "_folio_order|_flags_1"), 0x1f);
    b.choose(is_large.nonzero(), order, 0)
}
