//! The programs that start and stop tracing.

use tracer_common::manifest::Trigger;
use tracer_common::state::{self, Command, Phase};

use crate::ir::Operand;
use crate::lower::Generator;
use crate::lower::tracepoint;

pub fn generate(generator: &Generator) {
    let (b, launched) = (generator.b, generator.settings.launched);
    let phase = |phase: Phase| Operand::Imm(phase as i64);
    let advance = |from, to| {
        b.compare_exchange(b.state(0), state::PHASE, phase(from), phase(to));
    };

    generator.ungated_hook(Trigger::Control, |context| {
        let given = b.tracepoint_argument(context, 0);
        let on = |command: Command, action: &dyn Fn()| b.when(given.is(command as i64), action);
        on(Command::Prepare, &|| b.note_own_process());
        on(Command::Start, &|| {
            let next = launched.map_or(Phase::Running, |_| Phase::AwaitingExec);
            advance(Phase::Loaded, next)
        });
        on(Command::Stop, &|| {
            b.store_word(b.state(0), state::PHASE, phase(Phase::Stopped))
        });
        // Swaps the buffers of the aggregations, so that the consumer can read the filled ones.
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
