//! The NFS client's reads and writes: one I/O for each call to the server.

use tracer_common::probe::ProbeId;

use super::flight::{ERROR, Flight};
use super::origin::{self, Origin};
use super::{Facts, IoEvent};
use crate::ir::Operand;
use crate::kernel::Kernel;
use crate::lower::Generator;
use crate::providers::triggers::tracepoint;
use crate::read::access::Pointer;
use crate::read::device::SECTOR_SHIFT;
use crate::read::file::Tag;

const HEADER: &str = "nfs_pgio_header";

pub fn is_present(kernel: &Kernel) -> bool {
    kernel.structure(HEADER).is_some() && kernel.tracepoint("nfs_initiate_read").is_some()
}

/// Builds the programs that see a call start. `begin` is given the context and the call.
pub fn generate_starts(generator: &Generator, begin: impl Fn(Operand, &dyn Facts)) {
    let b = generator.b;
    for (name, writes) in [("nfs_initiate_read", false), ("nfs_initiate_write", true)] {
        generator.hook(tracepoint(name), |context| {
            let header = b.pointer(b.tracepoint_argument(context, 0), HEADER);
            begin(
                context,
                &Call {
                    generator,
                    header,
                    writes,
                },
            );
        });
    }
}

pub fn generate_ends(generator: &Generator, flight: &Flight, done: Option<ProbeId>) {
    let b = generator.b;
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
                let extra = |name: &str| match name {
                    "done" => Some(1.into()),
                    "short" => {
                        Some(b.sub(b.field(header, "args.count"), b.field(header, "res.count")))
                    }
                    _ => None,
                };
                flight.end(b.address(header), entry, skip, || {
                    generator.fire_one(
                        done,
                        context,
                        &IoEvent(generator, &flight.noted(entry, &extra)),
                    );
                });
            });
        });
    }
}

struct Call<'c> {
    generator: &'c Generator<'c>,
    header: Pointer,
    writes: bool,
}

impl Facts for Call<'_> {
    fn get(&self, name: &str) -> Option<Operand> {
        let Self {
            generator,
            header,
            writes,
        } = *self;
        let b = generator.b;
        let (inode, offset) = (b.follow(header, "inode"), b.field(header, "args.offset"));
        let cached = b.field(header, "dreq").zero();
        Some(match name {
            "handle" => b.address(header),
            "device_number" => b.field(b.follow(inode, "i_sb"), "s_dev"),
            "bytes" => b.field(header, "args.count"),
            "sector" => b.lshr(offset, SECTOR_SHIFT),
            "flags" if writes => b.or(
                b.select(cached, 0, b.flag_bit("__REQ_SYNC")),
                b.enumerator("REQ_OP_WRITE"),
            ),
            "flags" => b.enumerator("REQ_OP_READ").into(),
            "file" => b.file_ref(b.address(inode), Tag::Inode),
            "file_offset" => offset,
            "on_device" => u8::from(generator.settings.filter.device.is_none()).into(),
            _ => origin::fact(generator, name, &|| Origin {
                inode: if writes {
                    b.select(cached, b.address(inode), 0)
                } else {
                    0.into()
                },
                page: b.lshr(offset, b.page_shift()),
                bytes: b.field(header, "args.count"),
            })?,
        })
    }
}
