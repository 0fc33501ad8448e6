//! Page faults, paging and the reclaiming of memory.
//!
//! As in DTrace, `arg0` is what the statistic grows by.

use tracer_common::manifest::{Counter, Trigger};
use tracer_common::probe::ProbeName;
use tracer_lang::env::ArgumentType;

use super::triggers::tracepoint;
use super::{Enabled, Probe, Provider, io, native, translated};
use crate::build::Builder;
use crate::ir::{Operand, Width};
use crate::kernel::Kernel;
use crate::lower::{Arguments, Event, Generator};
use crate::read::access::Pointer;
use crate::read::file::{NoPath, Tag};
use crate::read::vma::{self, VM_SHARED, VM_WRITE};

const FAULTS: [&str; 3] = ["as_fault", "prot_fault", "cow_fault"];
/// Each is a probe for an operation, one for its pages, and one each for the pages of files and
/// of swap.
const PAGE_INS: [&str; 4] = ["pgin", "pgpgin", "fspgin", "anonpgin"];
const PAGE_OUTS: [&str; 4] = ["pgout", "pgpgout", "fspgout", "anonpgout"];
const RECLAIM: [&str; 3] = ["scan", "dfree", "pgrrun"];

/// `PERF_TYPE_SOFTWARE` and `PERF_COUNT_SW_PAGE_FAULTS_MAJ`
const SOFTWARE: u32 = 1;
const MAJOR_FAULTS: u64 = 6;

#[derive(Default)]
pub struct Vminfo {}

impl Provider for Vminfo {
    fn probes(&self, _: &Kernel) -> Vec<Probe> {
        [&FAULTS[..], &["maj_fault"], &PAGE_INS, &PAGE_OUTS, &RECLAIM]
            .concat()
            .into_iter()
            .map(|name| Probe::new("vminfo", "vmlinux", "", name))
            .collect()
    }

    fn discover(&mut self, _: &mut Kernel, description: &ProbeName) -> Result<Vec<Probe>, String> {
        Err(match (&*description.provider, &*description.name) {
            ("vminfo", "zfod") => {
                "Linux does not report the zeroing of a page; `vminfo:::as_fault` with \
                 `args[2]->fi_pathname == \"<none>\"` is nearest"
            }
            ("sysinfo", "pswitch" | "inv_swtch") => {
                "`sched:::off-cpu` fires at each switch, and `sched:::preempt` at the forced ones"
            }
            ("vminfo", "swapin" | "pgswapin" | "swapout" | "pgswapout") => {
                "Linux swaps pages, never a whole process: see `anonpgin` and `anonpgout`"
            }
            _ => return Ok(Vec::new()),
        }
        .into())
    }

    fn arguments(&self, _: &Kernel, probe: &Probe) -> Vec<ArgumentType> {
        let mut arguments = vec![native(0, "uint64_t")];
        if probe.name.name.ends_with("_fault") {
            arguments.extend([
                native(1, "uintptr_t"),
                translated(2, "struct __file *", "fileinfo_t *"),
                native(3, "uintptr_t"),
            ]);
        }
        arguments
    }

    fn generate(&self, generator: &Generator, enabled: &Enabled) {
        let hooks = Hooks {
            b: generator.b,
            generator,
            enabled,
        };
        hooks.faults();
        hooks.major_faults();
        hooks.page_ins();
        hooks.reclaim();
    }
}

struct Hooks<'h> {
    b: &'h Builder<'h>,
    generator: &'h Generator<'h>,
    enabled: &'h Enabled<'h>,
}

impl Hooks<'_> {
    fn hook(&self, name: &str, probes: &[&str], body: impl FnOnce(Operand)) {
        if self.enabled.any(probes) {
            self.generator.hook(tracepoint(name), body);
        }
    }

    fn count(&self, name: &str, context: Operand, amount: Operand) {
        self.b.when(amount.nonzero(), || {
            let probe = self.enabled.named(name);
            (self.generator).fire_one(probe, context, &Arguments(&[amount]));
        });
    }

    fn faults(&self) {
        let b = self.b;
        if !self.enabled.any(&FAULTS) {
            return;
        }
        let Some(faults) = b.require(b.arch().page_faults, "trace page faults") else {
            return;
        };
        for source in [faults.in_user, faults.in_kernel] {
            self.hook(source, &FAULTS, |context| {
                let [address, code] = [0, 2].map(|index| b.tracepoint_argument(context, index));
                if source == faults.in_kernel {
                    // The kernel faults a process's pages in as it copies to and from them,
                    // except where it has turned that off, as a probe's `copyin` does.
                    b.return_if(address.less(0), 0);
                    b.return_if(b.field(b.current_task(), "pagefault_disabled").nonzero(), 0);
                }
                let fault = Fault { address };
                let fire =
                    |name| (self.generator).fire_one(self.enabled.named(name), context, &fault);
                fire("as_fault");
                b.return_if(b.and(code, faults.present).zero(), 0);
                fire("prot_fault");
                if self.enabled.any(&["cow_fault"]) {
                    b.return_if(b.and(code, faults.writing).zero(), 0);
                    let flags = b.field(fault.mapping(b), "vm_flags");
                    b.return_if(b.and(flags, VM_WRITE | VM_SHARED).differs(VM_WRITE), 0);
                    fire("cow_fault");
                }
            });
        }
    }

    /// No tracepoint tells how a fault came out, but a perf event does.
    fn major_faults(&self) {
        let (b, probe @ Some(_)) = (self.b, self.enabled.named("maj_fault")) else {
            return;
        };
        let each = Counter {
            event: "major-faults".into(),
            kind: SOFTWARE,
            config: MAJOR_FAULTS,
            period: 1,
            user: true,
            kernel: true,
        };
        self.generator.hook(Trigger::Counter(each), |context| {
            let offset = b.offset_of("bpf_perf_event_data", "addr");
            let address = b.load_stable(context, offset, Width::W64);
            self.generator.fire_one(probe, context, &Fault { address });
        });
    }

    fn paging(&self, names: [&str; 4], context: Operand, pages: Operand, swap: Operand) {
        let (b, [operation, all, of_files, of_swap]) = (self.b, names);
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
            b.return_if(
                io::operation(b, bio).differs(b.enumerator("REQ_OP_READ")),
                0,
            );
            // A stacked device passes a clone of the same read down.
            let cloned = b.flag_bit("BIO_CLONED");
            b.return_if(b.and(b.field(bio, "bi_flags"), cloned).nonzero(), 0);
            let file = io::file_of(b, bio);
            b.when(file.differs(NoPath::Swap), || {
                b.return_if(b.has_no_path(file), 0);
                b.return_if(!b.has_tag(file, Tag::Inode), 0);
            });
            let bytes = b.add(
                b.field(bio, "bi_iter.bi_size"),
                b.kernel.machine.page_size - 1,
            );
            let swap = b.truth(file.is(NoPath::Swap));
            self.paging(PAGE_INS, context, b.lshr(bytes, b.page_shift()), swap);
        });
    }

    fn reclaim(&self) {
        let b = self.b;
        self.hook("mm_vmscan_write_folio", &PAGE_OUTS, |context| {
            let folio = b.pointer(b.tracepoint_argument(context, 0), "folio");
            let flags = b.field(folio, "flags");
            let has = |name| b.and(flags, b.flag_bit(name));
            let pages = b.choose(
                has("PG_head").nonzero(),
                || b.field(folio, "_nr_pages|_folio_nr_pages"),
                1,
            );
            self.paging(PAGE_OUTS, context, pages, has("PG_swapbacked"));
        });
        self.hook(
            "mm_vmscan_lru_shrink_inactive",
            &["scan", "dfree"],
            |context| {
                self.count("scan", context, b.tracepoint_argument(context, 1));
                self.count("dfree", context, b.tracepoint_argument(context, 2));
            },
        );
        self.hook("mm_vmscan_kswapd_wake", &["pgrrun"], |context| {
            self.count("pgrrun", context, 1.into());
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
                b.field(
                    b.typed_pointer(registers, "pt_regs"),
                    b.arch().program_counter,
                )
            }
            _ => 0.into(),
        }
    }

    fn fact(&self, b: &Builder, name: &str) -> Option<Operand> {
        (name == "file_offset").then(|| {
            let mapping = self.mapping(b);
            let start = b.shl(b.field(mapping, "vm_pgoff"), b.page_shift());
            b.add(start, b.sub(self.address, b.field(mapping, "vm_start")))
        })
    }
}
