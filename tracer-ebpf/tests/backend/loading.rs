//! What the loader and the verifier need from an object file.

use tracer_ebpf::ir::Operand::{Data as At, Imm, Stack};
use tracer_ebpf::ir::{
    Access, AtomicOp, BinaryOp, Callee, Condition, Contents, Data, DataId, FuncId, Inst, Linkage,
    Map, MapId, MapKind, Operand, Reg, UnaryOp, Width,
};

use crate::kernel::{self, Kernel};
use crate::sketch::{MEMORY, Sketch, helper, module, program, word};

fn parameter(index: u32) -> Operand {
    Operand::Reg(Reg(index))
}

#[test]
fn every_kind_of_map_is_created_and_task_storage_keeps_its_value() {
    if !kernel::available() {
        return;
    }
    let mut main = Sketch::entry();
    let task = main.call(helper(158, "get_current_task_btf"), &[], true);
    let arguments = [Operand::Map(MapId(0)), task, Imm(0), Imm(1)];
    let storage = main.call(helper(156, "task_storage_get"), &arguments, false);
    main.branch(Condition::Ne, storage, Imm(0));
    let before = main.define(|dst| Inst::Atomic {
        dst: Some(dst),
        op: AtomicOp::Add,
        at: word(storage, 16),
        src: Imm(5),
    });
    let mut module = module(vec![main.finish(before)]);
    let kinds = [
        (MapKind::TaskStorage, 4, 24, 0),
        (MapKind::Hash, 16, 8, 10),
        (MapKind::PreallocatedHash, 16, 8, 10),
        (MapKind::PerCpuHash, 16, 8, 10),
        (MapKind::Array, 4, 8, 10),
        (MapKind::PerCpuArray, 4, 8, 10),
        (MapKind::RingBuffer, 0, 0, 4096),
    ];
    for (kind, key_size, value_size, max_entries) in kinds {
        module.maps.push(Map {
            name: format!("{kind:?}"),
            kind,
            key_size,
            value_size,
            max_entries,
        });
    }
    for (name, contents) in [
        (".bss.empty", Contents::Zeroed { size: 0 }),
        (".rodata.empty", Contents::ReadOnly(Vec::new())),
    ] {
        let name = name.into();
        module.data.push(Data { name, contents });
    }
    let loaded = Kernel::new().load(module);
    assert_eq!(loaded.ebpf.maps().count(), kinds.len() + 3);
    assert_eq!([0; 3].map(|_| loaded.run("test", [0; 12])), [0, 5, 10]);
}

#[test]
fn programs_in_one_section_share_a_global_function_with_a_loop() {
    if !kernel::available() {
        return;
    }
    let mut body = Sketch::new("body", Linkage::Static, 2);
    let index = body.binary(BinaryOp::And, parameter(0), Imm(3));
    let base = body.binary(BinaryOp::Add, At(DataId(1), 1), index);
    let digit = Access {
        width: Width::W8,
        ..word(base, 0)
    };
    let digit = body.load(digit, true);
    let sum = body.load(word(parameter(1), 0), false);
    let sum = body.binary(BinaryOp::Add, sum, digit);
    body.store(word(parameter(1), 0), sum);
    let body = body.finish(Imm(0));

    let mut total = Sketch::new("total", Linkage::Global, 1);
    total.function.frame_size = 8;
    total.store(word(Stack(0), 0), Imm(0));
    let arguments = [parameter(0), Operand::Function(FuncId(2)), Stack(0), Imm(0)];
    total.call(helper(181, "loop"), &arguments, false);
    let sum = total.load(word(Stack(0), 0), false);
    let total = total.finish(sum);

    let mut module = module(Vec::new());
    module.data.push(Data {
        name: ".rodata.digits".into(),
        contents: Contents::ReadOnly(vec![0, 1, 2, 4, 8]),
    });
    let programs = [("three", 3), ("nine", 9)].map(|(name, count)| {
        let mut main = Sketch::entry();
        let sum = main.call(Callee::Function(FuncId(1)), &[Imm(count)], false);
        program(name, vec![main.finish(sum), total.clone(), body.clone()])
    });
    module.programs = programs.into();
    let loaded = Kernel::new().load(module);
    assert_eq!(loaded.run("three", [0; 12]), 7);
    assert_eq!(loaded.run("nine", [0; 12]), 31);
}

#[test]
fn a_pointer_made_scalar_can_be_multiplied_and_passed_to_a_global_function() {
    if !kernel::available() {
        return;
    }
    let mut triple = Sketch::new("triple", Linkage::Global, 1);
    let product = triple.binary(BinaryOp::Mul, parameter(0), Imm(3));

    let mut main = Sketch::entry();
    main.function.frame_size = 8;
    let task = main.call(helper(158, "get_current_task_btf"), &[], true);
    for (index, pointer) in (1..).zip([task, parameter(0), Stack(0), At(MEMORY, 0)]) {
        let number = main.unary(UnaryOp::Scalar, pointer);
        let product = main.call(Callee::Function(FuncId(1)), &[number], false);
        main.output(index, product);
    }
    let address = main.call(helper(35, "get_current_task"), &[], true);
    main.output(0, address);
    let loaded = Kernel::new().load(module(vec![main.finish(Imm(0)), triple.finish(product)]));
    loaded.run("test", [0; 12]);
    assert_ne!(loaded.output(0), 0);
    assert_eq!(loaded.output(1), loaded.output(0).wrapping_mul(3));
}

#[test]
fn a_bound_survives_a_spill() {
    if !kernel::available() {
        return;
    }
    let mut main = Sketch::entry();
    let mut indexes = Vec::new();
    for argument in 0..7 {
        let (src, max) = (main.argument(argument), Imm(100));
        indexes.push(main.define(|dst| Inst::Bound { dst, src, max }));
        main.output(1000, indexes[argument as usize]);
    }
    main.call(helper(5, "ktime_get_ns"), &[], false);
    for index in indexes {
        let offset = main.binary(BinaryOp::Shl, index, Imm(3));
        let base = main.binary(BinaryOp::Add, At(MEMORY, 0), offset);
        main.store(word(base, 0), index);
    }
    let loaded = Kernel::new().load(module(vec![main.finish(Imm(0))]));
    assert!(loaded.listing.contains("(r10 -24)"), "{}", loaded.listing);
    loaded.run("test", [1, 2, 3, 4, 5, 6, u64::MAX, 0, 0, 0, 0, 0]);
    let stored = [1, 2, 3, 4, 5, 6, 100];
    assert_eq!(stored.map(|index| loaded.output(index as usize)), stored);
}
