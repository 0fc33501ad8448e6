//! Converts the kernel's BTF types to the type checker's form, and formats their names as C does.

use tracer_lang::env::{KernelMember, KernelType, KernelTypeId, Namespace};

use super::btf::{Btf, BtfKind, Type};

pub fn find(btf: &Btf, namespace: Namespace, name: &str) -> Option<KernelTypeId> {
    let kinds: &[BtfKind] = match namespace {
        Namespace::Struct => &[BtfKind::Struct],
        Namespace::Union => &[BtfKind::Union],
        Namespace::Enum => &[BtfKind::Enum, BtfKind::Enum64],
        Namespace::Typedef => &[BtfKind::Typedef],
    };
    Some(kinds.iter().find_map(|&kind| btf.find(kind, name))?.id)
}

pub fn describe(ty: Type) -> KernelType {
    let ty = ty.unqualified();
    let (name, target) = (ty.name().to_owned(), || ty.target().unqualified().id);
    match ty.kind {
        BtfKind::Int if ty.size() > 8 => KernelType::Record {
            name,
            union: false,
            size: ty.size(),
            members: Vec::new(),
        },
        // The kernel is built with unsigned chars, and D's strings are made of signed ones.
        BtfKind::Int => KernelType::Int {
            bytes: ty.size() as u8,
            signed: ty.is_signed() || name == "char",
            name,
        },
        BtfKind::Float => KernelType::Float {
            name,
            bytes: ty.size() as u8,
        },
        BtfKind::Pointer => KernelType::Pointer(target()),
        BtfKind::Array => KernelType::Array {
            element: target(),
            length: ty.length(),
        },
        BtfKind::Struct | BtfKind::Union => {
            let members = ty.members().map(|member| KernelMember {
                name: member.name.into(),
                ty: member.ty.unqualified().id,
                bit_offset: member.bit_offset,
                bits: member.bits,
            });
            KernelType::Record {
                name,
                union: ty.kind == BtfKind::Union,
                size: ty.size(),
                members: members.collect(),
            }
        }
        BtfKind::Forward => KernelType::Forward {
            name,
            union: ty.flag(),
        },
        BtfKind::Enum | BtfKind::Enum64 => KernelType::Enum {
            name,
            bytes: ty.size() as u8,
            values: ty
                .enumerators()
                .map(|(name, value)| (name.into(), value))
                .collect(),
        },
        BtfKind::Typedef => KernelType::Typedef {
            name,
            target: target(),
        },
        BtfKind::Function | BtfKind::Prototype => KernelType::Function,
        _ => KernelType::Void,
    }
}

pub fn c_name(ty: Type) -> String {
    let ty = ty.unqualified();
    match ty.kind {
        BtfKind::Void => "void".into(),
        BtfKind::Pointer => match c_name(ty.target()) {
            pointer if pointer.ends_with('*') => pointer + "*",
            other => other + " *",
        },
        BtfKind::Array => format!("{} [{}]", c_name(ty.target()), ty.length()),
        BtfKind::Union => format!("union {}", ty.name()),
        BtfKind::Forward if ty.flag() => format!("union {}", ty.name()),
        BtfKind::Struct | BtfKind::Forward => format!("struct {}", ty.name()),
        BtfKind::Enum | BtfKind::Enum64 => format!("enum {}", ty.name()),
        BtfKind::Prototype => format!("{} ()", c_name(ty.target())),
        _ => ty.name().into(),
    }
}
