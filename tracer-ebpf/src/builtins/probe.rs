//! The probe that fired: its name, its arguments, and when and where.

use tracer_common::follow::NAME_PARTS;
use tracer_common::probe::Part;
use tracer_common::state::Fault;

use super::Builtin;
use crate::build::Text;
use crate::ir::{Operand, helpers};
use crate::lower::{Lowerer, Value};

pub const ALL: &[Builtin] = &[
    Builtin::new("int64_t arg0", argument::<0>),
    Builtin::new("int64_t arg1", argument::<1>),
    Builtin::new("int64_t arg2", argument::<2>),
    Builtin::new("int64_t arg3", argument::<3>),
    Builtin::new("int64_t arg4", argument::<4>),
    Builtin::new("int64_t arg5", argument::<5>),
    Builtin::new("int64_t arg6", argument::<6>),
    Builtin::new("int64_t arg7", argument::<7>),
    Builtin::new("int64_t arg8", argument::<8>),
    Builtin::new("int64_t arg9", argument::<9>),
    Builtin::new("int64_t __call_frame", |l, _| {
        or_zero(l.firing.event.call_frame(l.b))
    }),
    Builtin::new("int64_t __fact(string)", fact),
    Builtin::new("uint_t id", |l, _| l.firing.id.into()),
    Builtin::new("uint_t epid", |l, _| l.firing.id.into()),
    Builtin::new("string probeprov", |l, _| name(l, Part::Provider)).of_probe(Part::Provider),
    Builtin::new("string probemod", |l, _| name(l, Part::Module)).of_probe(Part::Module),
    Builtin::new("string probefunc", |l, _| name(l, Part::Function)).of_probe(Part::Function),
    Builtin::new("string probename", |l, _| name(l, Part::Name)).of_probe(Part::Name),
    Builtin::new("processorid_t cpu", |l, _| l.b.cpu().into()),
    Builtin::new("nsec_t timestamp", |l, _| l.now().into()),
    Builtin::new("int64_t walltimestamp", |l, _| {
        l.b.add(l.now(), l.b.kernel.machine.wall_clock_offset_ns)
            .into()
    }),
    Builtin::new("int speculation()", |l, _| l.begin_speculation().into()),
    Builtin::new("int rand()", |l, _| {
        l.b.and(l.b.call(helpers::GET_PRANDOM_U32, &[]), i32::MAX)
            .into()
    }),
];

fn argument<const INDEX: u32>(l: &mut Lowerer, _: &[Value]) -> Value {
    if let Some(is_lacking) = l.firing.event.lacks_argument(l.b, INDEX) {
        l.fault_if(is_lacking.nonzero(), Fault::NoResult, 0);
    }
    l.firing.event.argument(l.b, INDEX).into()
}

fn or_zero(value: Option<Operand>) -> Value {
    value.map_or(Value::VOID, Value::from)
}

/// A fact that some provider declares. It is 0 at the probes of any other.
fn fact(l: &mut Lowerer, name: &[Value]) -> Value {
    let Text::Literal(name) = name[0].string().text else {
        return l.refuse("`__fact()` takes a string literal");
    };
    let name = String::from_utf8_lossy(&name);
    if !l.generator.definitions.has_fact(&name) {
        return l.refuse(format!("no provider has a fact named `{name}`"));
    }
    or_zero(l.firing.event.fact(l.b, &name))
}

fn name(l: &mut Lowerer, part: Part) -> Value {
    let b = l.b;
    if let Some((late, position)) = l
        .firing
        .event
        .late()
        .zip(NAME_PARTS.iter().position(|&it| it == part))
    {
        let at = b.add(late.names, position as u32 * late.name_size);
        return Text::Memory {
            at,
            size: l.string_size(),
        }
        .into();
    }
    let text = |probe| l.generator.probe_name(probe).part(part).as_bytes();
    let (first, last) = (l.probes[0], l.probes[l.probes.len() - 1]);
    if l.probes.iter().all(|&probe| text(probe) == text(first)) {
        return Text::literal(text(first)).into();
    }
    let (mut names, mut offsets) = (Vec::new(), vec![0; (last.0 - first.0) as usize + 1]);
    for &probe in &l.probes {
        offsets[(probe.0 - first.0) as usize] = names.len() as u32;
        names.extend(text(probe).iter().chain(&[0]));
    }
    let sizes = l.probes.iter().map(|&probe| text(probe).len() + 1);
    let size = sizes.max().unwrap_or(1);
    let offset = b.table_entry(&offsets, b.sub(l.firing.id, first.0));
    let offset = b.bound(offset, names.len());
    names.resize(names.len() + size.next_multiple_of(8), 0);
    Text::Memory {
        at: b.add(b.constant(&names), offset),
        size: size as u32,
    }
    .into()
}
