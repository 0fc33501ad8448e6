//! Pages that a driver reads or writes with no bio, as zram does before Linux 6.3.

use tracer_common::loss::{Loss, LossKind};

use crate::ir::Operand;
use crate::lower::Generator;
use crate::read::access::Pointer;
use crate::read::device::MINOR_BITS;
use crate::selection;

const DRIVERS: [&str; 4] = ["zram", "brd", "nd_pmem", "nd_btt"];
pub const READ: &str = "bdev_read_page";
const WRITE: &str = "bdev_write_page";
const UNSEEN: Loss = Loss::new(
    LossKind::Probes,
    "page[s]",
    "went to or from a device in memory, such as zram, by a way that this kernel does not report as I/O",
);

/// Adds a program for such pages, if there can be any. `body` gets the context, the device and the page.
pub fn hook(generator: &Generator, function: &str, body: impl FnOnce(Operand, Pointer, Pointer)) {
    let (b, kernel) = (generator.b, generator.b.kernel);
    let has_driver = || {
        kernel
            .machine
            .system
            .modules()
            .iter()
            .any(|it| DRIVERS.contains(&it.as_str()))
    };
    let is_possible = kernel.has("block_device_operations", "rw_page") && has_driver();
    let Some(trigger) = is_possible.then(|| kernel.entry_of(function)).flatten() else {
        return;
    };
    generator.hook(trigger, |context| {
        let device = b.pointer(b.tracepoint_argument(context, 0), "block_device");
        let page = b.pointer(b.tracepoint_argument(context, 2), "folio");
        b.when(b.field(device, "bd_disk->fops->rw_page").nonzero(), || {
            body(context, device, page)
        });
    });
}

pub fn count_as_lost(generator: &Generator) {
    let (b, heeds) = (generator.b, *generator.heeds.borrow());
    for function in [READ, WRITE] {
        hook(generator, function, |_, device, _| {
            b.block(|other| {
                if let Some(wanted) = generator.settings.filter.device {
                    let number = b.field(device, "bd_disk->part0->bd_dev");
                    b.goto_if(
                        number.differs(wanted.major << MINOR_BITS | wanted.minor),
                        other,
                    );
                }
                if heeds.threads {
                    b.goto_if(
                        selection::of_thread(generator, b.current_task()).zero(),
                        other,
                    );
                }
                b.lose(&UNSEEN);
            });
        });
    }
}
