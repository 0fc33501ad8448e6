//! The members of structs and unions.

use std::collections::HashMap;

use super::{Kind, TypeId, Types};
use crate::env::{Environment, KernelTypeId};
use crate::syntax::ast::Name;

#[derive(Debug)]
pub struct Record {
    pub members: Vec<Member>,

    pub kernel: Option<KernelTypeId>,
}

#[derive(Clone, Debug)]
pub struct Member {
    /// Empty for an anonymous struct or union.
    pub name: Name,
    pub ty: MemberType,
    pub bit_offset: u64,
    pub bits: Option<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum MemberType {
    Known(TypeId),
    /// Not imported until it is used: a few members lead to most of the kernel.
    Kernel(KernelTypeId),
}

impl Types {
    pub fn align(&mut self, env: &dyn Environment, id: TypeId) -> u32 {
        let known = self.entry(id).align;
        if known != 0 {
            return known;
        }
        let mut align = 1;
        match self.kind(id).clone() {
            Kind::Array(element, _) => align = self.align(env, element),
            Kind::Record(record) => {
                for member in &record.members {
                    let ty = self.member_type(env, member);
                    align = align.max(self.align(env, ty));
                }
            }
            _ => {}
        }
        // A size that is no multiple of the members' alignment shows that the struct is packed.
        let align = if self.size(id).is_multiple_of(align) {
            align
        } else {
            1
        };
        let base = self.base(id);
        self.entries[base.0 as usize].align = align;
        align
    }

    pub fn member_type(&mut self, env: &dyn Environment, member: &Member) -> TypeId {
        match member.ty {
            MemberType::Known(ty) => ty,
            MemberType::Kernel(kernel) => self.import(env, kernel),
        }
    }

    /// The members of a struct or union by name, with those of the anonymous ones within it.
    pub fn members(&mut self, env: &dyn Environment, id: TypeId) -> &HashMap<Name, Member> {
        let id = self.base(id);
        if !self.indexes.contains_key(&id) {
            let mut index = HashMap::new();
            self.flatten(env, id, 0, &mut index);
            self.indexes.insert(id, index);
        }
        &self.indexes[&id]
    }

    fn flatten(
        &mut self,
        env: &dyn Environment,
        id: TypeId,
        start: u64,
        index: &mut HashMap<Name, Member>,
    ) {
        let Some(record) = self.record(id).cloned() else {
            return;
        };
        for member in &record.members {
            let bit_offset = start + member.bit_offset;
            if member.name.is_empty() {
                let ty = self.member_type(env, member);
                self.flatten(env, ty, bit_offset, index);
            } else {
                index.insert(
                    member.name.clone(),
                    Member {
                        bit_offset,
                        ..member.clone()
                    },
                );
            }
        }
    }
}
