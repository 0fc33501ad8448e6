//! Converts the kernel's BTF types to the type checker's form, and formats their names as C does.

use tracer_lang::env::{KernelMember, KernelType, KernelTypeId, Namespace};

use super::btf::{Btf, Kind, Type};

pub fn find(btf: &Btf, namespace: Namespace, name: &str) -> Option<KernelTypeId> {
    let kinds: &[Kind] = match namespace {
        Namespace::Struct => &[Kind::Struct],
        Namespace::Union => &[Kind::Union],
        Namespace::Enum => &[Kind::Enum, Kind::Enum64],
        Namespace::Typedef => &[Kind::Typedef],
    };
    kinds
        .iter()
        .find_map(|&kind| btf.find(kind, name))
        .map(|ty| ty.id)
}

pub fn describe(ty: Type) -> KernelType {
    let ty = ty.unqualified();
    let (name, target) = (ty.name().to_owned(), || ty.target().unqualified().id);
    match ty.kind {
        Kind::Int if ty.size() > 8 => KernelType::Record {
            name,
            union: false,
            size: ty.size(),
            members: Vec::new(),
        },
        // The kernel is built with unsigned chars, and D's strings are made of signed ones.
        Kind::Int => KernelType::Int {
            bytes: ty.size() as u8,
            signed: ty.is_signed() || name == "char",
            name,
        },
        Kind::Float => KernelType::Float {
            name,
            bytes: ty.size() as u8,
        },
        Kind::Pointer => KernelType::Pointer(target()),
        Kind::Array => KernelType::Array {
            element: target(),
            length: ty.length(),
        },
        Kind::Struct | Kind::Union => {
            let members = ty.members().map(|member| KernelMember {
                name: member.name.into(),
                ty: member.ty.unqualified().id,
                bit_offset: member.bit_offset,
                bits: member.bits,
            });
            KernelType::Record {
                name,
                union: ty.kind == Kind::Union,
                size: ty.size(),
                members: members.collect(),
            }
        }
        Kind::Forward => KernelType::Forward {
            name,
            union: ty.flag(),
        },
        Kind::Enum | Kind::Enum64 => KernelType::Enum {
            name,
            bytes: ty.size() as u8,
            values: ty
                .enumerators()
                .map(|(name, value)| (name.into(), value))
                .collect(),
        },
        Kind::Typedef => KernelType::Typedef {
            name,
            target: target(),
        },
        Kind::Function | Kind::Prototype => KernelType::Function,
        _ => KernelType::Void,
    }
}

pub fn spell(ty: Type) -> String {
    let ty = ty.unqualified();
    match ty.kind {
        Kind::Void => "void".into(),
        Kind::Pointer => match spell(ty.target()) {
            pointer if pointer.ends_with('*') => pointer + "*",
            other => other + " *",
        },
        Kind::Array => format!("{} [{}]", spell(ty.target()), ty.length()),
        Kind::Union => format!("union {}", ty.name()),
        Kind::Forward if ty.flag() => format!("union {}", ty.name()),
        Kind::Struct | Kind::Forward => format!("struct {}", ty.name()),
        Kind::Enum | Kind::Enum64 => format!("enum {}", ty.name()),
        Kind::Prototype => format!("{} ()", spell(ty.target())),
        _ => ty.name().into(),
    }
}
