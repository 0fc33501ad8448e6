//! The NFS client's reads and writes: one I/O for each call to the server.

use super::Probe;
use super::facts::IoFact::{self, *};
use super::facts::{Facts, Flight};
use super::file::{DIRECT, PAGED};
use super::origin::{self, Cause, Origin};
use super::shares;
use crate::build::Builder;
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::Generator;
use crate::lower::tracepoint;
use crate::providers::Hooks;
use crate::providers::in_flight::ERROR;
use crate::read::access::Pointer;
use crate::read::device::SECTOR_SHIFT;
use crate::read::file::Tag;

const HEADER: &str = "nfs_pgio_header";

pub fn is_present(kernel: &Kernel) -> bool {
    kernel.structure(HEADER).is_some() && kernel.tracepoint("nfs_initiate_read").is_some()
}

/// Builds the programs that see a call start. `begin` is given the context and the call.
pub fn generate_starts(generator: &Generator, begin: impl Fn(Operand, Facts)) {
    let b = generator.b;
    for (name, writes) in [("nfs_initiate_read", false), ("nfs_initiate_write", true)] {
        generator.hook(tracepoint(name), |context| {
            let header = b.pointer(b.tracepoint_argument(context, 0), HEADER);
            begin(context, &|it| fact(generator, header, writes, it));
        });
    }
}

pub fn generate_ends(hooks: &Hooks<Probe>, flight: &Flight) {
    let (b, generator) = (hooks.b, hooks.generator);
    for name in ["nfs_readpage_done", "nfs_writeback_done"] {
        generator.hook(tracepoint(name), |context| {
            let task = b.pointer(b.tracepoint_argument(context, 0), "rpc_task");
            let header = b.pointer(b.tracepoint_argument(context, 1), HEADER);
            b.block(|skip| {
                let entry = flight.find(b.address(header));
                b.goto_if(entry.zero(), skip);
                let status = b.field(task, "tk_status");
                b.when(status.less(0), || {
                    b.store_word(entry, ERROR, b.sub(0, status))
                });
                let io = |fact| match fact {
                    Done => Some(1.into()),
                    Short => {
                        Some(b.sub(b.field(header, "args.count"), b.field(header, "res.count")))
                    }
                    _ => flight.saved(b, entry, fact),
                };
                flight.end(b.address(header), entry, skip, || {
                    shares::fire_done(hooks, Probe::NfsDone, context, &io)
                });
            });
        });
    }
}

fn fact(generator: &Generator, header: Pointer, writes: bool, fact: IoFact) -> Option<Operand> {
    let b = generator.b;
    let (inode, offset) = (b.follow(header, "inode"), b.field(header, "args.offset"));
    let cached = b.field(header, "dreq").zero();
    let origin = || origin(b, header, writes);
    Some(match fact {
        Handle => b.address(header),
        DeviceNumber => b.field(inode, "i_sb->s_dev"),
        Bytes => b.field(header, "args.count"),
        Sector => b.lshr(offset, SECTOR_SHIFT),
        Flags if writes => b.or(
            b.select(cached, 0, b.flag_bit("__REQ_SYNC")),
            b.enumerator("REQ_OP_WRITE"),
        ),
        Flags => b.enumerator("REQ_OP_READ").into(),
        Route => b.select(cached, PAGED, DIRECT),
        File => origin::by_name(b, b.file_ref(b.address(inode), Tag::Inode), &origin),
        FileOffset => offset,
        OnDevice => u8::from(generator.settings.filter.device.is_none()).into(),
        _ => origin::fact(
            generator,
            fact,
            &Cause {
                origin: &origin,
                requester: &|| 0.into(),
            },
        )?,
    })
}

fn origin(b: &Builder, header: Pointer, writes: bool) -> Origin {
    let is_cached = b.field(header, "dreq").zero();
    Origin {
        inode: if writes {
            b.select(is_cached, b.field(header, "inode"), 0)
        } else {
            0.into()
        },
        offset: b.field(header, "args.offset"),
        bytes: b.field(header, "args.count"),
    }
}
