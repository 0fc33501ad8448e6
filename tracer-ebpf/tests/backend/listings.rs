//! The code for a few small shapes that every probe has.

use expect_test::{Expect, expect};
use tracer_ebpf::backend::assemble;
use tracer_ebpf::ir::Operand::Imm;
use tracer_ebpf::ir::{BinaryOp, Condition, Module, Operand, UnaryOp, Width};

use crate::sketch::{MEMORY, Sketch, helper, module, word};

fn check(main: Sketch, expected: Expect) {
    let module = Module {
        late: vec![8],
        ..module(vec![main.finish(Imm(0))])
    };
    let mut listing = String::new();
    assemble(module, Some(&mut listing)).unwrap();
    expected.assert_eq(&listing[listing.find("entry").unwrap()..]);
}

#[test]
fn an_event_that_the_predicate_rejects_pays_for_nothing_else() {
    let mut main = Sketch::entry();
    let cpu = main.call(helper(8, "get_smp_processor_id"), &[], true);
    let cpu = main.binary(BinaryOp::And, cpu, Imm(3));
    let offset = main.binary(BinaryOp::Mul, cpu, Operand::Late(0));
    let scratch = main.binary(BinaryOp::Add, Operand::Data(MEMORY, 0), offset);
    let scratch = main.binary(BinaryOp::Add, scratch, Imm(64));
    main.call(helper(35, "get_current_task"), &[], true);
    let (first, second) = (main.argument(0), main.argument(1));
    main.branch(Condition::Eq, Imm(1), second);
    main.store(word(scratch, 8), first);
    check(
        main,
        expect![[r#"
            entry main(v0), frame 0
              b0:
                v1 = stable u64[v0+8]
                if v1 == 1 goto b1 else b2
              b1:
                v2 = stable get_smp_processor_id()
                v3 = v2 & 3
                v4 = v3 << 3
                v5 = &.bss.memory[0] + v4
                v6 = stable u64[v0]
                u64[v5+72] = v6
                return 0
              b2:
                return 0

            main: 15 instructions, 0 bytes of stack
                 0: r6 = r1
                 1: r0 = *(u64 *)(r6 +8)
                 2: if r0 != 1 goto 13
                 3: call get_smp_processor_id
                 4: r0 &= 3
                 5: r0 <<= 3
                 6: r3 = &.bss.memory
                 8: r3 += r0
                 9: r0 = *(u64 *)(r6 +0)
                10: *(u64 *)(r3 +72) = r0
                11: r0 = 0
                12: exit
                13: r0 = 0
                14: exit
        "#]],
    );
}

#[test]
fn a_truth_value_that_is_only_tested_is_never_made() {
    let mut main = Sketch::entry();
    let (truth, first) = (main.register(), main.argument(0));
    main.assign(truth, Imm(0));
    let join = main.branch(Condition::SGt, first, Imm(0));
    let second = main.argument(1);
    let failed = main.branch(Condition::Ne, second, Imm(0));
    main.assign(truth, Imm(1));
    main.proceed(failed);
    main.proceed(join);
    let truth = main.unary(UnaryOp::SignExtend(Width::W32), Operand::Reg(truth));
    main.branch(Condition::Ne, truth, Imm(0));
    let again = main.argument(1);
    main.branch(Condition::Ne, again, Imm(0));
    main.output(0, again);
    check(
        main,
        expect![[r#"
        entry main(v0), frame 0
          b0:
            v1 = stable u64[v0]
            if v1 s> 0 goto b1 else b3
          b1:
            v2 = stable u64[v0+8]
            if v2 != 0 goto b2 else b3
          b2:
            u64[&.bss.memory[0]] = v2
            return 0
          b3:
            return 0

        main: 11 instructions, 0 bytes of stack
             0: r0 = *(u64 *)(r1 +0)
             1: if r0 s<= 0 goto 9
             2: r0 = *(u64 *)(r1 +8)
             3: if r0 == 0 goto 9
             4: r5 = &.bss.memory
             6: *(u64 *)(r5 +0) = r0
             7: r0 = 0
             8: exit
             9: r0 = 0
            10: exit
    "#]],
    );
}

#[test]
fn a_cold_call_is_laid_out_last() {
    let mut main = Sketch::entry();
    let value = main.load(word(Operand::Data(MEMORY, 8), 0), false);
    let after = main.branch(Condition::Eq, value, Imm(0));
    main.cool();
    let now = main.call(helper(5, "ktime_get_ns"), &[], false);
    main.output(1, now);
    main.proceed(after);
    let value = main.binary(BinaryOp::UDiv, value, Imm(1024));
    main.output(2, value);
    check(
        main,
        expect![[r#"
        entry main(v0), frame 0
          b0:
            v1 = u64[&.bss.memory[8]]
            if v1 == 0 goto b1 else b2
          b1: cold
            v2 = ktime_get_ns()
            u64[&.bss.memory[8]] = v2
            goto b2
          b2:
            v3 = v1 >> 10
            u64[&.bss.memory[16]] = v3
            return 0

        main: 15 instructions, 0 bytes of stack
             0: r5 = &.bss.memory
             2: r6 = *(u64 *)(r5 +8)
             3: if r6 == 0 goto 10
             4: r6 >>= 10
             5: r5 = &.bss.memory
             7: *(u64 *)(r5 +16) = r6
             8: r0 = 0
             9: exit
            10: call ktime_get_ns
            11: r5 = &.bss.memory
            13: *(u64 *)(r5 +8) = r0
            14: goto 4
    "#]],
    );
}

#[test]
fn each_of_two_clauses_fetches_what_they_share_only_if_it_runs() {
    let mut main = Sketch::entry();
    let task = main.call(helper(35, "get_current_task"), &[], true);
    for clause in 0..2 {
        let argument = main.argument(clause);
        let next = main.branch(Condition::Eq, argument, Imm(1));
        main.output(clause as u32, task);
        main.proceed(next);
    }
    check(
        main,
        expect![[r#"
        entry main(v0), frame 0
          b0:
            v1 = stable u64[v0]
            if v1 == 1 goto b1 else b2
          b1:
            v2 = stable get_current_task()
            u64[&.bss.memory[0]] = v2
            goto b2
          b2:
            v3 = stable u64[v0+8]
            if v3 == 1 goto b3 else b4
          b3:
            v4 = stable get_current_task()
            u64[&.bss.memory[8]] = v4
            return 0
          b4:
            return 0

        main: 17 instructions, 0 bytes of stack
             0: r6 = r1
             1: r0 = *(u64 *)(r6 +0)
             2: if r0 != 1 goto 7
             3: call get_current_task
             4: r5 = &.bss.memory
             6: *(u64 *)(r5 +0) = r0
             7: r0 = *(u64 *)(r6 +8)
             8: if r0 != 1 goto 15
             9: call get_current_task
            10: r5 = &.bss.memory
            12: *(u64 *)(r5 +8) = r0
            13: r0 = 0
            14: exit
            15: r0 = 0
            16: exit
    "#]],
    );
}
