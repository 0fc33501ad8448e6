//! What is refused, and in which words.

use expect_test::expect;
use tracer_ebpf::backend::assemble;
use tracer_ebpf::ir::Operand::{Imm, Stack};
use tracer_ebpf::ir::{
    BinaryOp, Callee, Condition, FuncId, Function, Linkage, Operand, Terminator,
};

use crate::sketch::{Sketch, helper, module, word};

fn outcome(functions: Vec<Function>) -> String {
    let result = assemble(module(functions), Some(&mut String::new()));
    result.map_or_else(|error| error.to_string(), |_| "accepted".into())
}

/// Functions that each call the next.
fn chain(length: u32, frame_size: u32) -> Vec<Function> {
    let link = |index| {
        let mut sketch = match index {
            0 => Sketch::entry(),
            _ => Sketch::new("link", Linkage::Static, 0),
        };
        sketch.function.frame_size = frame_size;
        sketch.store(word(Stack(0), 0), Imm(1));
        if index + 1 < length {
            sketch.call(Callee::Function(FuncId(index + 1)), &[], false);
        }
        sketch.finish(Imm(0))
    };
    (0..length).map(link).collect()
}

#[test]
fn frames_are_rounded_and_summed() {
    assert_eq!(outcome(chain(4, 128)), "accepted");
    expect!["the clauses of `test` need more than the 512 bytes of stack that the kernel allows; split long expressions into several statements"].assert_eq(&outcome(chain(3, 168)));
}

#[test]
fn calls_nest_eight_deep() {
    assert_eq!(outcome(chain(8, 8)), "accepted");
    expect!["the clauses of `test` nest loops and calls more than 8 deep, which is all that the kernel allows; nest them less deeply"].assert_eq(&outcome(chain(9, 8)));
}

#[test]
fn a_program_has_256_functions() {
    let fan = |count| {
        let mut main = Sketch::entry();
        for index in 1..count {
            main.call(Callee::Function(FuncId(index)), &[], false);
        }
        let leaf = Sketch::new("leaf", Linkage::Global, 0).finish(Imm(0));
        let mut functions = vec![main.finish(Imm(0))];
        functions.resize(count as usize, leaf);
        outcome(functions)
    };
    assert_eq!(fan(256), "accepted");
    expect!["the clauses of `test` need 257 functions, and the kernel allows 256; use fewer clauses on this probe"].assert_eq(&fan(257));
}

/// 7,000 blocks and 35,000 instructions.
fn long_function(shared_exit: bool) -> Function {
    let mut main = Sketch::entry();
    let (exit, total) = (main.block(), main.register());
    let first = main.argument(0);
    main.assign(total, first);
    for index in 0..3500 {
        let now = main.call(helper(5, "ktime_get_ns"), &[], false);
        let skip = main.branch(Condition::Ne, now, first);
        let mut value = Operand::Reg(total);
        for op in [BinaryOp::Add, BinaryOp::Xor, BinaryOp::Mul, BinaryOp::Sub] {
            value = main.binary(op, value, now);
            main.output(index % 100, value);
        }
        main.assign(total, value);
        main.proceed(skip);
        if shared_exit {
            let leave = main.branch(Condition::Ne, Operand::Reg(total), Imm(7));
            main.function.blocks[leave.0 as usize].end = Terminator::Jump(exit);
        }
    }
    main.finish(Operand::Reg(total))
}

#[test]
fn a_long_function_is_accepted_unless_a_jump_spans_it() {
    assert_eq!(outcome(vec![long_function(false)]), "accepted");
    expect!["the clauses of `test` are too long: the kernel cannot jump over more than 32767 instructions; use fewer or shorter clauses on this probe"].assert_eq(&outcome(vec![long_function(true)]));
}

#[test]
fn a_register_that_one_path_leaves_unassigned_is_a_bug() {
    let mut main = Sketch::entry();
    let (result, argument) = (main.register(), main.argument(0));
    let after = main.branch(Condition::Eq, argument, Imm(0));
    main.assign(result, Imm(1));
    main.proceed(after);
    expect![[r#"
        internal compiler error: `main` of `test`, as built: v1 may be read before it is assigned
        entry main(v0), frame 0
          b0:
            v2 = stable u64[v0]
            if v2 == 0 goto b1 else b2
          b1:
            v1 = 1
            goto b2
          b2:
            return v1
    "#]]
    .assert_eq(&outcome(vec![main.finish(Operand::Reg(result))]));
}
