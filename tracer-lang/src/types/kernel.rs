//! The kernel's types, imported one at a time.

use tracer_common::value::IntType;

use super::{Kind, Member, MemberType, Record, TypeId, Types, int, tagged_name};
use crate::env::{Environment, KernelType, KernelTypeId, Namespace};

impl Types {
    pub fn import(&mut self, env: &dyn Environment, kernel: KernelTypeId) -> TypeId {
        if let Some(&known) = self.imported.get(&kernel) {
            return known;
        }
        let record_name = |union, name: &str| {
            tagged_name(
                if union {
                    Namespace::Union
                } else {
                    Namespace::Struct
                },
                name,
            )
        };
        let id = match env.kernel_type(kernel) {
            KernelType::Void => TypeId::VOID,
            KernelType::Int {
                name,
                bytes: bytes @ (1 | 2 | 4 | 8),
                signed,
            } => self.add(name.into(), int(bytes, signed), bytes.into(), bytes.into()),
            KernelType::Int { bytes, .. } => self.array(TypeId::ULONG, u32::from(bytes) / 8),
            KernelType::Float { name, bytes } => {
                self.add(name.into(), Kind::Float, bytes.into(), bytes.into())
            }
            KernelType::Pointer(target) => {
                let target = self.import(env, target);
                self.pointer(target)
            }
            KernelType::Array { element, length } => {
                let element = self.import(env, element);
                self.array(element, length)
            }
            KernelType::Record {
                name,
                union,
                size,
                members,
            } => {
                let members = members.into_iter().map(|member| Member {
                    name: member.name.into(),
                    ty: MemberType::Kernel(member.ty),
                    bit_offset: member.bit_offset.into(),
                    bits: member.bits,
                });
                let record = Record {
                    members: members.collect(),
                    kernel: Some(kernel),
                };
                self.add(
                    record_name(union, &name),
                    Kind::Record(record.into()),
                    size,
                    0,
                )
            }
            KernelType::Forward { name, union } => {
                let namespace = if union {
                    Namespace::Union
                } else {
                    Namespace::Struct
                };
                match env.find_kernel_type(namespace, &name) {
                    Some(defined)
                        if matches!(env.kernel_type(defined), KernelType::Record { .. }) =>
                    {
                        self.import(env, defined)
                    }
                    _ => self.add(record_name(union, &name), Kind::Incomplete, 0, 1),
                }
            }
            KernelType::Enum {
                name,
                bytes,
                values,
            } => {
                let bytes = if matches!(bytes, 1 | 2 | 8) { bytes } else { 4 };
                let signed = IntType {
                    bytes,
                    signed: true,
                };
                let int = IntType {
                    bytes,
                    signed: values
                        .iter()
                        .all(|&(_, value)| signed.narrow(value) == value),
                };
                let values = values
                    .into_iter()
                    .map(|(name, value)| (name.into(), value))
                    .collect();
                self.add(
                    tagged_name(Namespace::Enum, &name),
                    Kind::Enum(int, values),
                    bytes.into(),
                    bytes.into(),
                )
            }
            KernelType::Typedef { name, target } => {
                let target = self.import(env, target);
                self.typedef(name.into(), target)
            }
            KernelType::Function => self.function(),
        };
        self.imported.insert(kernel, id);
        id
    }
}
