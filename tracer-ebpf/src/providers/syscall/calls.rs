//! From a call's number to its probe, and what that probe's arguments are.

use tracer_common::probe::ProbeId;

use super::{Point, Probe, UNKNOWN};
use crate::build::{Builder, Label};
use crate::builtins::errno;
use crate::ir::Operand;
use crate::kernel::arch::SYSCALL_LIMIT;
use crate::lower::{Event, Firing, Generator};
use crate::providers::Hooks;
use crate::read::access::Pointer;

/// With up to this many numbers enabled, others are turned away by comparisons alone.
const COMPARED_NUMBERS: usize = 6;

/// The calls whose probes are enabled at one point.
pub struct Calls<'c> {
    pub generator: &'c Generator<'c>,
    point: Point,
    enabled: Vec<(ProbeId, &'static str)>,
    pub ids: Vec<ProbeId>,
}

impl<'c> Calls<'c> {
    pub(super) fn new(hooks: &Hooks<'c, Probe>, point: Point) -> Self {
        let own = hooks.enabled.iter().filter(|(_, it)| it.point == point);
        let enabled: Vec<_> = own.map(|(id, probe)| (*id, probe.call)).collect();
        Self {
            generator: hooks.generator,
            point,
            ids: enabled.iter().map(|(id, _)| *id).collect(),
            enabled,
        }
    }

    pub fn any(&self) -> bool {
        !self.ids.is_empty()
    }

    /// Fires as `task`, or else as the current thread.
    pub fn fire_with_arguments(
        &self,
        context: Operand,
        task: Option<Pointer>,
        registers: Pointer,
        number: Operand,
    ) {
        if !self.any() {
            return;
        }
        self.generator.b.block(|other| {
            let (id, compat) = self.identify(task, number, other);
            self.fire(
                id,
                context,
                &Entry {
                    task,
                    registers,
                    compat,
                },
            );
        });
    }

    pub fn fire_with_result(&self, context: Operand, registers: Pointer) {
        let b = self.generator.b;
        if !self.any() {
            return;
        }
        b.block(|other| {
            let (id, _) = self.identify(None, b.syscall_number(registers), other);
            self.fire(id, context, &Return(b.tracepoint_argument(context, 1)));
        });
    }

    fn fire(&self, id: Operand, context: Operand, event: &dyn Event) {
        self.generator.fire(&Firing {
            probes: &self.ids,
            id,
            event,
            context: Some(context),
        });
    }

    /// The probe for a call and whether the call is a 32-bit one. Goes to `other` if it has no
    /// enabled probe.
    fn identify(&self, task: Option<Pointer>, number: Operand, other: Label) -> (Operand, Operand) {
        let (b, calls) = (self.generator.b, self.enabled.as_slice());
        let known = b.arch().syscalls.numbers();
        let id_of = |name: &str| {
            let found = calls.iter().find(|(_, call)| *call == name);
            found.map_or(0, |(id, _)| id.0)
        };
        // For each ABI: an entry for -1, one for each number, and one for all that are higher.
        let row = SYSCALL_LIMIT as usize + 2;
        let mut table = vec![id_of(UNKNOWN); 2 * row];
        for (name, numbers) in &known {
            for (abi, number) in numbers.iter().enumerate() {
                if let Some(number) = number {
                    table[abi * row + 1 + *number as usize] = id_of(name);
                }
            }
        }
        if self.point == Point::Return {
            // Returning from a signal handler wipes out the call's number.
            let id = id_of("rt_sigreturn");
            (table[0], table[row]) = (id, id);
        }

        let position = b.add(number, 1);
        let wanted: Vec<_> = (0..row)
            .filter(|&at| table[at] != 0 || table[row + at] != 0)
            .collect();
        if wanted.len() <= COMPARED_NUMBERS {
            b.block(|possible| {
                wanted
                    .iter()
                    .for_each(|&at| b.goto_if(position.is(at), possible));
                b.goto(other);
            });
        }
        let compat = b.is_in_compat_syscall(task.unwrap_or_else(|| b.current_task()));
        let index = b.add(b.bound(position, row - 1), b.mul(compat, row));
        let id = b.table_entry(&table, index);
        if table.contains(&0) {
            b.goto_if(id.zero(), other);
        }
        match calls {
            [(only, _)] => (only.0.into(), compat),
            _ => (id, compat),
        }
    }
}

struct Entry {
    task: Option<Pointer>,
    registers: Pointer,
    compat: Operand,
}

impl Event for Entry {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        b.syscall_argument(self.registers, self.compat, index)
    }

    fn thread(&self) -> Option<Pointer> {
        self.task
    }
}

/// The kernel's result: a value, or minus an error number.
struct Return(Operand);

impl Event for Return {
    fn argument(&self, b: &Builder, index: u32) -> Operand {
        match index {
            0 | 1 => b.or(errno::failure_mask(b, self.0), self.0),
            _ => 0.into(),
        }
    }

    fn errno(&self, b: &Builder) -> Option<Operand> {
        Some(errno::of_result(b, self.0))
    }
}
