//! One program for the entries of many functions, and one for their returns.

use std::collections::HashMap;

use tracer_common::manifest::{KernelFunction, Kprobes, Trigger};

use super::{Programs, Wanted};
use crate::build::Builder;
use crate::ir::{Operand, Width};
use crate::lower::Event;
use crate::read::calls::Sites;

pub fn generate(programs: &Programs, wanted: &[Wanted]) {
    let (generator, b) = (programs.generator, programs.generator.b);
    let has_multi = b.kernel.structure("bpf_kprobe_multi_link").is_some();
    let returns = if has_multi && wanted.iter().any(|probe| probe.returning) {
        Returns::choose(programs)
    } else {
        Returns::Multi
    };
    let multi = has_multi && returns != Returns::Single;
    // A multi link looks names up far faster than we can read the list of symbols.
    let by_name = multi && wanted.iter().all(|probe| probe.function.unique);
    let addresses = if by_name {
        HashMap::new()
    } else {
        addresses(b, wanted)
    };
    for returning in [false, true] {
        let (mut sites, mut functions) = (Vec::new(), Vec::new());
        for probe in wanted.iter().filter(|probe| probe.returning == returning) {
            let known = addresses.get(&key(probe)).filter(|all| !all.is_empty());
            for &address in known.map_or(&[0][..], Vec::as_slice) {
                let name = probe.function.name.clone();
                functions.push(KernelFunction { name, address });
                sites.push(probe);
            }
        }
        if sites.is_empty() {
            continue;
        }
        let trigger = Trigger::Kprobes(Kprobes {
            functions,
            returning,
            multi,
        });
        programs.add(trigger, &sites, |context, sites| Call {
            sites,
            context,
            returning,
            returns,
        });
    }
    if !multi {
        generator.ungated_hook(Trigger::KprobeMisses, |context| {
            b.ret(misses(b, b.tracepoint_argument(context, 0)));
        });
    }
}

/// How to probe returns on a kernel that has multi links. Some give those a wrong stack pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Returns {
    Multi,
    /// With a multi link, where a call's frame is this far above the program's context.
    FrameAboveContext(u32),
    /// With a link for each function, which is slow to attach.
    Single,
}

impl Returns {
    fn choose(programs: &Programs) -> Self {
        let (generator, b) = (programs.generator, programs.generator.b);
        let unwinds = ["stack", "stackdepth", "caller"].map(|it| generator.uses(it));
        let unwinds = unwinds.contains(&true);
        let pairs = generator.uses("__call_frame") || programs.calls.is_some();
        if !unwinds && !pairs {
            return Self::Multi;
        }
        let offset = b.offset_of("pt_regs", b.arch().stack_pointer) as u16;
        match b.kernel.machine.system.try_kprobe_return(offset) {
            Some(trial) if trial.popped == b.arch().calls.pushed.into() => Self::Multi,
            // The kernel's unwinder would start from the wrong pointer.
            Some(trial) if !unwinds => Self::FrameAboveContext(trial.frame_above_context),
            _ => Self::Single,
        }
    }
}

fn key<'f>(probe: &Wanted<'f>) -> (&'f str, &'f str) {
    (&probe.function.module, &probe.function.name)
}

/// Static functions can share a name, so one probe can have several.
fn addresses<'k>(b: &Builder<'k>, wanted: &[Wanted<'k>]) -> HashMap<(&'k str, &'k str), Vec<u64>> {
    let mut all: HashMap<_, _> = wanted.iter().map(|it| (key(it), Vec::new())).collect();
    for symbol in b.kernel.symbols().filter(|symbol| symbol.is_code) {
        if let Some(addresses) = all.get_mut(&(symbol.module, symbol.name)) {
            addresses.push(symbol.address);
        }
    }
    all.values_mut().for_each(Vec::dedup);
    all
}

/// What the kprobe behind one of our links has missed. Before Linux 6.7 no system call tells.
fn misses(b: &Builder, descriptor: Operand) -> Operand {
    let table = b.follow(b.current_task(), "files->fdt");
    let file = b.pointer(b.file_in_table(table, descriptor), "file");
    let link = b.container(b.field(file, "private_data"), "bpf_perf_link", "link");
    let event = b.field(link, "perf_file->private_data");
    let call = b.field(b.pointer(event, "perf_event"), "tp_event");
    let probe_event = b.container(call, "trace_probe_event", "call");
    let first = b.field(probe_event, "probes.next");
    let kprobe = b.container(first, "trace_kprobe", "tp.list");
    let [returns, entries] = ["rp.nmissed", "rp.kp.nmissed"].map(|it| b.field(kprobe, it));
    b.add(returns, entries)
}

struct Call<'c> {
    sites: Sites<'c, &'c Wanted<'c>>,
    context: Operand,
    returning: bool,
    returns: Returns,
}

impl Event for Call<'_> {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        let register = |name| b.saved_register(self.context, name);
        let calls = b.arch().calls;
        let word = match (self.returning, calls.arguments.get(index as usize)) {
            (true, _) if index == 0 => return (-1).into(),
            (true, _) if index == 1 => {
                let void = self
                    .sites
                    .property(b, |site| site.signature.returns_nothing.into());
                b.and(register(calls.result), b.sub(void, 1))
            }
            (true, _) => return 0.into(),
            (false, Some(name)) => register(name),
            (false, None) => {
                let offset = calls.pushed + 8 * (index - calls.arguments.len() as u32);
                b.peek(register(b.arch().stack_pointer), offset, Width::W64)
            }
        };
        self.sites.narrow(b, word, |site| {
            site.signature.int_type(self.returning, index)
        })
    }

    /// Where the return address is, or was.
    fn call_frame(&self, b: &Builder) -> Option<Operand> {
        let stack_pointer = || b.saved_register(self.context, b.arch().stack_pointer);
        Some(match (self.returning, self.returns) {
            (false, _) => stack_pointer(),
            (true, Returns::FrameAboveContext(distance)) => b.add(b.scalar(self.context), distance),
            (true, _) => b.sub(stack_pointer(), b.arch().calls.pushed),
        })
    }
}
