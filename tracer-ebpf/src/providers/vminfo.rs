//! Page faults, paging and the reclaiming of memory.
//!
//! As in DTrace, `arg0` is what the statistic grows by.

use tracer_common::manifest::{Counter, Trigger};
use tracer_common::perf_event::SOFTWARE;
use tracer_lang::env::ArgumentType;

use self::Probe::*;
use super::{Descriptor, Hooks, Listed, Provider, Trial, io, native, sampling, translated};
use crate::build::{Builder, Label};
use crate::ir::{Operand, Width};
use crate::kernel::Kernel;
use crate::lower::{Event, Generator};
use crate::read::access::Pointer;
use crate::read::file::{NoPath, Tag};
use crate::read::vma::{self, VM_SHARED, VM_WRITE};

named! {
    pub enum Probe {
        AsFault = "as_fault",
        ProtFault = "prot_fault",
        CowFault = "cow_fault",
        MajFault = "maj_fault",
        Pgin = "pgin",
        Pgpgin = "pgpgin",
        Fspgin = "fspgin",
        Anonpgin = "anonpgin",
        Pgout = "pgout",
        Pgpgout = "pgpgout",
        Fspgout = "fspgout",
        Anonpgout = "anonpgout",
        Scan = "scan",
        Dfree = "dfree",
        Pgrrun = "pgrrun",
    }
}

const FAULTS: [Probe; 3] = [AsFault, ProtFault, CowFault];
/// Each is a probe for an operation, one for its pages, and one each for the pages of files and
/// of swap.
const PAGE_INS: [Probe; 4] = [Pgin, Pgpgin, Fspgin, Anonpgin];
const PAGE_OUTS: [Probe; 4] = [Pgout, Pgpgout, Fspgout, Anonpgout];

/// The perf event that counts each kind of fault, once it has been served. No tracepoint says that.
#[derive(Clone, Copy)]
pub enum Completed {
    Minor = 5,
    Major = 6,
}

impl Completed {
    /// `body` gets the context, and the address of the fault.
    pub fn hook(self, generator: &Generator, body: impl FnOnce(Operand, Operand)) {
        let name = match self {
            Self::Minor => "minor-faults",
            Self::Major => "major-faults",
        };
        let each = Counter {
            event: name.into(),
            kind: SOFTWARE,
            config: self as u64,
            period: 1,
            user: true,
            kernel: true,
        };
        let b = generator.b;
        sampling::hook(generator, Trigger::Counter(each), |context| {
            let offset = b.offset_of("bpf_perf_event_data", "addr");
            body(context, b.load_stable(context, offset, Width::W64));
        });
    }
}

/// For a fault in the kernel's code. That faults a process's pages in as it copies to and from
/// them, except where it has turned that off, as a probe's `copyin` does.
pub fn unless_for_process(b: &Builder, address: Operand, other: Label) {
    b.goto_if(address.less(0), other);
    b.goto_if(
        b.field(b.current_task(), "pagefault_disabled").nonzero(),
        other,
    );
}

const LACKS: &[(&[&str], &str)] = &[
    (
        &["zfod"],
        "Linux does not report the zeroing of a page; `vminfo:::as_fault` with \
         `args[2]->fi_pathname == \"<none>\"` is nearest",
    ),
    (
        &["swapin", "pgswapin", "swapout", "pgswapout"],
        "Linux swaps pages, never a whole process: see `anonpgin` and `anonpgout`",
    ),
];

#[derive(Default)]
pub struct Vminfo;

impl Provider for Vminfo {
    const DESCRIPTOR: Descriptor = Descriptor {
        lacks: LACKS,
        ..Descriptor::new("vminfo", Trial::Enable("vminfo:::as_fault"))
    };
    type Probe = Probe;

    fn probes(&self, _: &Kernel) -> Vec<Listed<Probe>> {
        Self::DESCRIPTOR.list_all("vmlinux")
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let mut arguments = vec![native(0, "uint64_t")];
        if FAULTS.contains(probe) || *probe == MajFault {
            arguments.extend([
                native(1, "uintptr_t"),
                translated(2, "struct __file *", "fileinfo_t *"),
                native(3, "uintptr_t"),
            ]);
        }
        arguments
    }

    fn generate(&self, hooks: &Hooks<Probe>) {
        hooks.faults();
        hooks.major_faults();
        hooks.page_ins();
        hooks.reclaim();
    }
}

impl Hooks<'_, Probe> {
    fn count(&self, probe: Probe, context: Operand, amount: Operand) {
        (self.b).when(amount.nonzero(), || self.fire(probe, context, &[amount]));
    }

    fn faults(&self) {
        let b = self.b;
        if !self.any(&FAULTS) {
            return;
        }
        let Some(faults) = b.require(b.arch().page_faults, "trace page faults") else {
            return;
        };
        for source in [faults.in_user, faults.in_kernel] {
            self.hook(source, &FAULTS, |context| {
                let [address, code] = [0, 2].map(|index| b.tracepoint_argument(context, index));
                if source == faults.in_kernel {
                    b.block(|own| {
                        b.block(|other| {
                            unless_for_process(b, address, other);
                            b.goto(own);
                        });
                        b.ret(0);
                    });
                }
                let fault = Fault { address };
                let fire = |probe| self.fire(probe, context, &fault);
                fire(AsFault);
                b.return_if(b.and(code, faults.present).zero(), 0);
                fire(ProtFault);
                if self.any(&[CowFault]) {
                    b.return_if(b.and(code, faults.writing).zero(), 0);
                    let flags = b.field(fault.mapping(b), "vm_flags");
                    b.return_if(b.and(flags, VM_WRITE | VM_SHARED).differs(VM_WRITE), 0);
                    fire(CowFault);
                }
            });
        }
    }

    fn major_faults(&self) {
        if self.any(&[MajFault]) {
            Completed::Major.hook(self.generator, |context, address| {
                self.fire(MajFault, context, &Fault { address })
            });
        }
    }

    fn paging(&self, probes: [Probe; 4], context: Operand, pages: Operand, swap: Operand) {
        let (b, [operation, all, of_files, of_swap]) = (self.b, probes);
        self.count(operation, context, 1.into());
        self.count(all, context, pages);
        b.either(
            swap.zero(),
            || self.count(of_files, context, pages),
            || self.count(of_swap, context, pages),
        );
    }

    fn page_ins(&self) {
        let b = self.b;
        self.hook("block_bio_queue", &PAGE_INS, |context| {
            let bio = b.tracepoint_pointer(context, 0, "bio");
            let operation = io::operation(b, bio);
            b.return_if(operation.differs(b.enumerator("REQ_OP_READ")), 0);
            // A stacked device passes a clone of the same read down.
            let cloned = b.flag_bit("BIO_CLONED");
            b.return_if(b.and(b.field(bio, "bi_flags"), cloned).nonzero(), 0);
            let file = io::file_of(b, bio);
            b.when(file.differs(NoPath::Swap), || {
                b.return_if(b.has_no_path(file), 0);
                b.return_if(!b.has_tag(file, Tag::Inode), 0);
            });
            let rounding = b.kernel.machine.page_size - 1;
            let bytes = b.add(b.field(bio, "bi_iter.bi_size"), rounding);
            let swap = b.truth(file.is(NoPath::Swap));
            self.paging(PAGE_INS, context, b.lshr(bytes, b.page_shift()), swap);
        });
        if self.any(&PAGE_INS) {
            io::bypass::hook(self.generator, io::bypass::READ, |context, _, page| {
                let swap = b.and(b.field(page, "flags"), b.flag_bit("PG_swapbacked"));
                self.paging(PAGE_INS, context, 1.into(), swap);
            });
        }
    }

    fn reclaim(&self) {
        let b = self.b;
        self.hook("mm_vmscan_write_folio", &PAGE_OUTS, |context| {
            let folio = b.pointer(b.tracepoint_argument(context, 0), "folio");
            let flags = b.field(folio, "flags");
            let has = |name| b.and(flags, b.flag_bit(name));
            let of_large = || b.field(folio, "_nr_pages|_folio_nr_pages");
            let pages = b.choose(has("PG_head").nonzero(), of_large, 1);
            self.paging(PAGE_OUTS, context, pages, has("PG_swapbacked"));
        });
        self.hook("mm_vmscan_lru_shrink_inactive", &[Scan, Dfree], |context| {
            self.count(Scan, context, b.tracepoint_argument(context, 1));
            self.count(Dfree, context, b.tracepoint_argument(context, 2));
        });
        self.hook("mm_vmscan_kswapd_wake", &[Pgrrun], |context| {
            self.count(Pgrrun, context, 1.into());
        });
    }
}

/// A fault of the current thread's.
struct Fault {
    address: Operand,
}

impl Fault {
    /// NULL if nothing is mapped there.
    fn mapping(&self, b: &Builder) -> Pointer {
        let space = b.field(b.current_task(), "mm");
        b.pointer(vma::find(b, space, self.address), "vm_area_struct")
    }
}

impl Event for Fault {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        match index {
            0 => 1.into(),
            1 => self.address,
            2 => {
                let mapping = self.mapping(b);
                let word = || {
                    let file = b.field(mapping, "vm_file");
                    b.select(file.zero(), NoPath::None, b.file_ref(file, Tag::File))
                };
                b.choose(!b.is_null(mapping), word, NoPath::Unknown)
            }
            3 => {
                let registers = b.user_registers(b.current_task());
                let registers = b.typed_pointer(registers, "pt_regs");
                b.field(registers, b.arch().program_counter)
            }
            _ => 0.into(),
        }
    }

    fn file_offset(&self, b: &Builder) -> Option<Operand> {
        let mapping = self.mapping(b);
        let start = b.shl(b.field(mapping, "vm_pgoff"), b.page_shift());
        Some(b.add(start, b.sub(self.address, b.field(mapping, "vm_start"))))
    }
}
