//! `--debug`: counting how each predicate comes out, and logging some of it through aya-log.

use tracer_common::state::debug;
use tracer_common::value::IntType;
use tracer_lang::hir::{Expr, ExprKind, Program, Ty};

use super::Builtin;
use crate::build::Builder;
use crate::ir::{AtomicOp, MapKind, Operand, Width, helpers};
use crate::lower::{Lowerer, Value};

const RING_BYTES: u32 = 64 << 10;
/// The tags of aya-log's header fields, and of its arguments.
const TARGET: u8 = 0;
const LEVEL: u8 = 1;
const MODULE: u8 = 2;
const FILE: u8 = 3;
const LINE: u8 = 4;
const ARGUMENT_COUNT: u8 = 5;
const U64: u8 = 9;
const STR: u8 = 20;
const LEVEL_DEBUG: u8 = 4;

pub const ALL: &[Builtin] = &[Builtin::new("int __debug(int, int64_t)", outcome)];

/// The program with each predicate passed through `__debug`.
pub fn instrument(program: &Program) -> Program {
    let mut program = program.clone();
    for (clause, number) in program.clauses.iter_mut().zip(0..) {
        let expr = |kind| Expr {
            kind,
            ty: Ty::Int(IntType::I64),
            span: clause.span,
        };
        let predicate = clause
            .predicate
            .take()
            .unwrap_or_else(|| expr(ExprKind::Const(1)));
        clause.predicate = Some(match predicate.kind {
            ExprKind::Const(0) => predicate,
            _ => expr(ExprKind::Builtin {
                name: "__debug".into(),
                arguments: vec![expr(ExprKind::Const(number)), predicate],
            }),
        });
    }
    program
}

fn outcome(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, clause) = (l.b, arguments[0].number());
    let held = b.truth(arguments[1].number().nonzero());
    let counters = 2 * l.generator.program.clauses.len() as u32;
    b.routine(
        "debug",
        [clause, held, l.firing.id, b.process_id(l.task())],
        |[clause, held, probe, pid]| {
            let index = b.bound(b.add(b.shl(clause, 1), held), counters - 1);
            let all = b.section(debug::MAP.trim_start_matches(".bss."), 8 * counters);
            let counter = b.add(all, b.shl(index, 3));
            let count = b.add(b.atomic(AtomicOp::Add, counter, 0, Width::W64, 1), 1);
            b.return_if(count.above(debug::LOGGED), 0);
            log(b, clause, &[held, probe, pid]);
            0.into()
        },
    );
    held.into()
}

/// Logs numbers with spaces between them. The clause's number goes in aya-log's line field.
fn log(b: &Builder, clause: Operand, numbers: &[Operand]) {
    let mut bytes = vec![0; 2];
    let mut field = |tag: u8, value: &[u8]| {
        bytes.push(tag);
        bytes.extend((value.len() as u16).to_le_bytes());
        bytes.extend(value);
        (bytes.len() - value.len()) as u32
    };
    [TARGET, MODULE, FILE]
        .into_iter()
        .for_each(|tag| _ = field(tag, b""));
    field(LEVEL, &[LEVEL_DEBUG]);
    let mut blanks = vec![(field(LINE, &[0; 4]), Width::W32, clause)];
    field(ARGUMENT_COUNT, &(2 * numbers.len() as u32).to_le_bytes());
    for &number in numbers {
        blanks.push((field(U64, &[0; 8]), Width::W64, number));
        field(STR, b" ");
    }
    let size = bytes.len() as u32;
    bytes[..2].copy_from_slice(&(size as u16).to_le_bytes());

    let record = b.scratch(size);
    b.store_bytes(record, &bytes);
    blanks
        .into_iter()
        .for_each(|(offset, width, value)| b.store(record, offset, width, value));
    let ring = b.map(debug::LOG, MapKind::RingBuffer, 0, 0, RING_BYTES);
    let arguments = [ring, record, size.into(), 0.into()];
    b.call(helpers::RINGBUF_OUTPUT, &arguments);
}
