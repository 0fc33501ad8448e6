//! Asynchronous operations between their submission and their end.

use tracer_common::manifest::{Trigger, Visit};

use super::facts::OpFact::{self, *};
use super::facts::{Operation, UNKNOWN};
use super::{Operations, Probe};
use crate::build::Builder;
use crate::ir::Operand;
use crate::providers::in_flight::InFlight;
use crate::read::file::{NoPath, Tag};

pub struct Pending<'p> {
    b: &'p Builder<'p>,
    pub table: InFlight<'p, OpFact>,
}

impl<'p> Pending<'p> {
    pub fn new(b: &'p Builder<'p>) -> Self {
        let table = InFlight::new(b, "file", "asynchronous operation[s] on files");
        // Together they are a `struct path`.
        table.reserve(&[Mount, Dentry]);
        Self { b, table }
    }

    pub fn finish(&self) {
        self.table.finish();
    }

    /// A fact as it was at the start. The program may have closed the file since.
    pub fn saved(&self, entry: Operand, fact: OpFact) -> Option<Operand> {
        let (b, load) = (self.b, |fact| self.table.load(entry, fact));
        match fact {
            File => {
                let inode = b.field(b.pointer(load(Dentry), "dentry"), "d_inode");
                let path = b.file_ref(b.scalar(self.table.place(entry, Mount)), Tag::Path);
                let path = b.select(inode.is(load(Inode)), path, NoPath::Unknown);
                Some(b.select(load(Dentry).zero(), load(File), path))
            }
            Error => Some(UNKNOWN),
            DiskTime | Missed => None,
            _ => Some(load(fact)),
        }
    }
}

impl Operations<'_> {
    pub fn begin(&self, handle: Operand, op: Operation) {
        let value = |fact| match fact {
            Start => self.b.now(),
            _ => self.fact(op, fact),
        };
        self.b
            .apart(|_| self.pending.table.add(handle, 0.into(), value));
    }

    /// Removes an operation's entry, if it has one.
    pub fn forget(&self, handle: Operand) {
        let (b, table) = (self.b, &self.pending.table);
        b.block(|none| {
            let entry = table.find(handle);
            b.goto_if(entry.zero(), none);
            table.end(handle, entry, none, || {});
        });
    }
}

pub fn generate_unfinished(ops: &Operations) {
    let (b, generator, table) = (ops.b, ops.generator, &ops.pending.table);
    if !ops.hooks.any(&[Probe::Unfinished]) {
        return;
    }
    generator.ungated_hook(Trigger::Unfinished(Visit::Once), |context| {
        table.each(|handle, entry, skip| {
            b.goto_if(table.load(entry, Counted).nonzero(), skip);
            let task = b.pointer(table.load(entry, Task), "task_struct");
            b.goto_if(
                b.field(task, "tgid").differs(table.load(entry, Process)),
                skip,
            );
            b.goto_if(b.field(task, "signal->live.counter").zero(), skip);
            let facts = |fact| ops.pending.saved(entry, fact);
            let names =
                |which, to, size| ops.saved_name(handle, which, (to, size), NoPath::None.into());
            let op = Operation {
                facts: &facts,
                names: Some(&names),
                task: Some(task),
            };
            ops.fire(&[Probe::Unfinished], context, op);
        });
    });
}
