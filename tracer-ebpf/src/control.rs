//! The programs that start and stop tracing.

use tracer_common::manifest::Trigger;
use tracer_common::state::{self, Command, Phase};

use crate::ir::{AtomicOp, Operand, Width};
use crate::lower::Generator;
use crate::lower::tracepoint;

pub fn generate(generator: &Generator) {
    let (b, launched) = (generator.b, generator.settings.launched);
    let phase = |phase: Phase| Operand::Imm(phase as i64);
    let advance = |from, to| {
        _ = b.atomic(
            AtomicOp::CompareExchange(phase(from)),
            b.state(0),
            state::PHASE,
            Width::W64,
            phase(to),
        )
    };

    generator.ungated_hook(Trigger::Control, |context| {
        let given = b.tracepoint_argument(context, 0);
        let on = |command: Command, action: &dyn Fn()| b.when(given.is(command as i64), action);
        on(Command::Prepare, &|| b.note_own_process());
        on(Command::Start, &|| {
            advance(
                Phase::Loaded,
                if launched.is_some() {
                    Phase::AwaitingExec
                } else {
                    Phase::Running
                },
            )
        });
        on(Command::Stop, &|| {
            b.store_word(b.state(0), state::PHASE, phase(Phase::Stopped))
        });
        on(Command::Flip, &|| {
            let half = b.load_word(b.state(0), state::HALF);
            b.store_word(b.state(0), state::HALF, b.xor(half, 1));
        });
    });

    // Starting at the command's `exec` hides our launcher without a test in every probe.
    if let Some(pid) = launched {
        generator.ungated_hook(tracepoint("sched_process_exec"), |_| {
            b.when(b.process_id(b.current_task()).is(pid.0), || {
                advance(Phase::AwaitingExec, Phase::Running)
            });
        });
    }
}
