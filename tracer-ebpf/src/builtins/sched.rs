//! Time spent on a CPU.

use super::Builtin;
use crate::providers::sched::clock;

pub const ALL: &[Builtin] = &[Builtin::new("nsec_t vtimestamp", |l, _| {
    let now = l.now();
    clock::cpu_time(l.b, l.task(), now).into()
})];
