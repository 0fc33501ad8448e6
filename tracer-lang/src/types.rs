//! The table of C types: predefined, declared in D, or imported from the kernel as they are needed.

use std::collections::HashMap;
use std::rc::Rc;

use tracer_common::value::{Handle, IntType, Unit};

use crate::env::{Environment, KernelType, KernelTypeId, Namespace};
use crate::hir::Ty;
use crate::syntax::ast::Name;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(u32);

/// What a type is, once typedefs are seen through.
#[derive(Clone, Debug)]
pub enum Kind {
    Void,
    Int(IntType),
    Enum(IntType, Rc<[(Name, i64)]>),
    Float,
    Pointer(TypeId),
    Array(TypeId, u32),
    Record(Rc<Record>),
    /// A struct or union whose members are not known.
    Incomplete,
    Function,
    String,
    Handle(Handle),
    /// The type of `@a`, which is not a value.
    Aggregation,
}

#[derive(Debug)]
pub struct Record {
    pub members: Vec<Member>,
    /// Indices into `members`.
    by_name: HashMap<Name, usize>,
    anonymous: Vec<usize>,
    pub kernel: Option<KernelTypeId>,
}

impl Record {
    pub fn new(members: Vec<Member>, kernel: Option<KernelTypeId>) -> Self {
        let (anonymous, named): (Vec<_>, Vec<_>) =
            (0..members.len()).partition(|&at| members[at].name.is_empty());
        let by_name = named
            .into_iter()
            .map(|at| (members[at].name.clone(), at))
            .collect();
        Self {
            members,
            by_name,
            anonymous,
            kernel,
        }
    }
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

struct Entry {
    /// Empty for pointers and arrays, whose names are derived.
    name: Name,
    /// The entry that holds the kind and size: this one, unless it is a typedef.
    base: TypeId,
    kind: Kind,
    size: u32,
    /// 0 where it is yet to be worked out.
    align: u32,
    unit: Option<Unit>,
}

const fn int(bytes: u8, signed: bool) -> Kind {
    Kind::Int(IntType { bytes, signed })
}

/// The first entries of the table, in the order of [`TypeId`]'s constants.
#[rustfmt::skip]
const BASIC: [(&str, Kind, u32); 25] = [
    ("void", Kind::Void, 0), ("string", Kind::String, 0), ("aggregation", Kind::Aggregation, 0),
    ("char", int(1, true), 1), ("unsigned char", int(1, false), 1),
    ("short", int(2, true), 2), ("unsigned short", int(2, false), 2),
    ("int", int(4, true), 4), ("unsigned int", int(4, false), 4),
    ("long", int(8, true), 8), ("unsigned long", int(8, false), 8),
    ("long long", int(8, true), 8), ("unsigned long long", int(8, false), 8),
    ("signed char", int(1, true), 1), ("_Bool", int(1, false), 1),
    ("float", Kind::Float, 4), ("double", Kind::Float, 8), ("long double", Kind::Float, 16),
    ("stack_t", Kind::Handle(Handle::KernelStack), 8),
    ("ustack_t", Kind::Handle(Handle::UserStack), 8),
    ("_symaddr", Kind::Handle(Handle::KernelFunction), 8),
    ("_modaddr", Kind::Handle(Handle::KernelModule), 8),
    ("_usymaddr", Kind::Handle(Handle::UserFunction), 8),
    ("_umodaddr", Kind::Handle(Handle::UserModule), 8),
    ("_uaddr", Kind::Handle(Handle::UserAddress), 8),
];

/// A type, and the typedefs for it.
#[rustfmt::skip]
const TYPEDEFS: [(&str, &[&str]); 12] = [
    ("signed char", &["int8_t"]),
    ("unsigned char", &["uint8_t", "uchar_t", "u_char"]),
    ("_Bool", &["bool"]),
    ("short", &["int16_t", "pri_t"]),
    ("unsigned short", &["uint16_t", "ushort_t", "ushort", "u_short", "in_port_t"]),
    ("int", &["int32_t", "pid_t", "id_t", "processorid_t", "psetid_t", "chipid_t", "lgrp_id_t",
        "zoneid_t", "projid_t", "taskid_t", "poolid_t", "boolean_t"]),
    ("unsigned int", &["uint32_t", "uint_t", "uint", "u_int", "uid_t", "gid_t", "dev_t", "mode_t",
        "major_t", "minor_t", "in_addr_t", "ipaddr_t"]),
    ("long", &["int64_t", "intptr_t", "intmax_t", "ssize_t", "ptrdiff_t", "off_t", "off64_t",
        "offset_t", "time_t", "clock_t", "daddr_t", "hrtime_t"]),
    ("unsigned long", &["uint64_t", "uintptr_t", "uintmax_t", "size_t", "ulong_t", "ulong",
        "u_long", "ino_t", "nsec_t", "bytes_t"]),
    ("long long", &["longlong_t", "loff_t"]),
    ("unsigned long long", &["u_longlong_t", "u_offset_t"]),
    ("stack_t", &["dt_stack_t"]),
];

impl TypeId {
    pub const VOID: Self = Self(0);
    pub const STRING: Self = Self(1);
    pub const AGGREGATION: Self = Self(2);
    pub const CHAR: Self = Self(3);
    pub const INT: Self = Self(7);
    pub const LONG: Self = Self(9);
    pub const ULONG: Self = Self(10);

    pub fn of(int: IntType) -> Self {
        Self(Self::CHAR.0 + 2 * int.bytes.ilog2() + u32::from(!int.signed))
    }
}

pub fn predefined_names() -> impl Iterator<Item = &'static str> {
    let basic = BASIC
        .into_iter()
        .map(|entry| entry.0)
        .filter(|&name| name != "aggregation");
    basic
        .chain(TYPEDEFS.iter().flat_map(|entry| entry.1.iter().copied()))
        .chain(["caddr_t"])
}

pub fn tagged_name(namespace: Namespace, tag: &str) -> Name {
    let keyword = match namespace {
        Namespace::Struct => "struct",
        Namespace::Union => "union",
        Namespace::Enum => "enum",
        Namespace::Typedef => "",
    };
    format!("{keyword} {tag}").trim().into()
}

#[derive(Default)]
pub struct Types {
    entries: Vec<Entry>,
    predefined: HashMap<&'static str, TypeId>,
    pointers: HashMap<TypeId, TypeId>,
    imported: HashMap<KernelTypeId, TypeId>,
}

impl Types {
    pub fn new(strsize: u32) -> Self {
        let mut types = Self::default();
        for (name, kind, size) in BASIC {
            let id = types.add(name.into(), kind, size, size.max(1));
            types.predefined.insert(name, id);
        }
        types.predefined.remove("aggregation");
        types.entries[TypeId::STRING.0 as usize].size = strsize + 1;
        for (target, names) in TYPEDEFS {
            for &name in names {
                let id = types.typedef(name.into(), types.predefined[target]);
                types.entries[id.0 as usize].unit = match name {
                    "nsec_t" | "hrtime_t" => Some(Unit::Nanoseconds),
                    "bytes_t" => Some(Unit::Bytes),
                    _ => None,
                };
                types.predefined.insert(name, id);
            }
        }
        let chars = types.pointer(TypeId::CHAR);
        let caddr = types.typedef("caddr_t".into(), chars);
        types.predefined.insert("caddr_t", caddr);
        types
    }

    pub fn predefined(&self, name: &str) -> Option<TypeId> {
        self.predefined.get(name).copied()
    }

    pub fn add(&mut self, name: Name, kind: Kind, size: u32, align: u32) -> TypeId {
        let base = TypeId(self.entries.len() as u32);
        self.entries.push(Entry {
            name,
            base,
            kind,
            size,
            align,
            unit: None,
        });
        base
    }

    pub fn typedef(&mut self, name: Name, target: TypeId) -> TypeId {
        let id = self.add(name, Kind::Void, 0, 0);
        let (base, unit) = (self.base(target), self.unit(target));
        let entry = &mut self.entries[id.0 as usize];
        (entry.base, entry.unit) = (base, unit);
        id
    }

    pub fn pointer(&mut self, target: TypeId) -> TypeId {
        if let Some(&known) = self.pointers.get(&target) {
            return known;
        }
        let id = self.add("".into(), Kind::Pointer(target), 8, 8);
        self.pointers.insert(target, id);
        id
    }

    pub fn array(&mut self, element: TypeId, length: u32) -> TypeId {
        let size = self.size(element).saturating_mul(length);
        self.add(
            "".into(),
            Kind::Array(element, length),
            size,
            self.entry(element).align,
        )
    }

    /// Gives an incomplete type its definition.
    pub fn complete(&mut self, id: TypeId, kind: Kind, size: u32, align: u32) {
        let entry = &mut self.entries[id.0 as usize];
        (entry.kind, entry.size, entry.align) = (kind, size, align);
    }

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
                let record = Record::new(members.collect(), Some(kernel));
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

    pub fn function(&mut self) -> TypeId {
        self.add("function".into(), Kind::Function, 0, 1)
    }

    pub fn base(&self, id: TypeId) -> TypeId {
        self.entries[id.0 as usize].base
    }

    fn entry(&self, id: TypeId) -> &Entry {
        &self.entries[self.base(id).0 as usize]
    }

    pub fn kind(&self, id: TypeId) -> &Kind {
        &self.entry(id).kind
    }

    pub fn size(&self, id: TypeId) -> u32 {
        self.entry(id).size
    }

    pub fn unit(&self, id: TypeId) -> Option<Unit> {
        self.entries[id.0 as usize].unit
    }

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

    /// A member of a struct or union, or of an anonymous one within it.
    pub fn member(
        &mut self,
        env: &dyn Environment,
        id: TypeId,
        name: &str,
    ) -> Option<(Member, TypeId)> {
        let record = self.record(id)?.clone();
        if let Some(&at) = record.by_name.get(name) {
            let member = &record.members[at];
            return Some((member.clone(), self.member_type(env, member)));
        }
        record.anonymous.iter().find_map(|&at| {
            let outer = &record.members[at];
            let ty = self.member_type(env, outer);
            let (member, ty) = self.member(env, ty, name)?;
            Some((
                Member {
                    bit_offset: outer.bit_offset + member.bit_offset,
                    ..member
                },
                ty,
            ))
        })
    }

    pub fn member_names(&mut self, env: &dyn Environment, id: TypeId) -> Vec<Name> {
        let Some(record) = self.record(id).cloned() else {
            return Vec::new();
        };
        let mut names: Vec<_> = record.by_name.keys().cloned().collect();
        for &at in &record.anonymous {
            let ty = self.member_type(env, &record.members[at]);
            names.extend(self.member_names(env, ty));
        }
        names
    }

    pub fn name(&self, id: TypeId) -> String {
        let entry = &self.entries[id.0 as usize];
        match entry.kind {
            Kind::Pointer(target) => {
                let target = self.name(target);
                format!("{target}{}*", if target.ends_with('*') { "" } else { " " })
            }
            Kind::Array(element, length) => {
                let element = self.name(element);
                match element.split_once(" [") {
                    Some((base, inner)) => format!("{base} [{length}][{inner}"),
                    None => format!("{element} [{length}]"),
                }
            }
            _ => entry.name.to_string(),
        }
    }

    pub fn repr(&self, id: TypeId) -> Ty {
        match *self.kind(id) {
            Kind::Void | Kind::Function | Kind::Incomplete | Kind::Aggregation => Ty::Void,
            Kind::Int(int) | Kind::Enum(int, _) => Ty::Int(int),
            Kind::Float => Ty::Float {
                bytes: self.size(id) as u8,
            },
            Kind::Pointer(_) => Ty::Pointer,
            Kind::Array(..) | Kind::Record(_) => Ty::Bytes {
                size: self.size(id),
            },
            Kind::String => Ty::String,
            Kind::Handle(handle) => Ty::Handle(handle),
        }
    }

    pub fn int(&self, id: TypeId) -> Option<IntType> {
        match *self.kind(id) {
            Kind::Int(int) | Kind::Enum(int, _) => Some(int),
            _ => None,
        }
    }

    pub fn record(&self, id: TypeId) -> Option<&Rc<Record>> {
        match self.kind(id) {
            Kind::Record(record) => Some(record),
            _ => None,
        }
    }

    /// What a pointer points to, or an array holds.
    pub fn element(&self, id: TypeId) -> Option<TypeId> {
        match *self.kind(id) {
            Kind::Pointer(element) | Kind::Array(element, _) => Some(element),
            _ => None,
        }
    }

    pub fn is_int(&self, id: TypeId) -> bool {
        self.int(id).is_some()
    }

    pub fn is_pointer(&self, id: TypeId) -> bool {
        matches!(self.kind(id), Kind::Pointer(_))
    }

    pub fn is_array(&self, id: TypeId) -> bool {
        matches!(self.kind(id), Kind::Array(..))
    }

    pub fn is_string(&self, id: TypeId) -> bool {
        self.base(id) == TypeId::STRING
    }

    pub fn is_void(&self, id: TypeId) -> bool {
        self.base(id) == TypeId::VOID
    }

    /// Plain `char`, which holds text, unlike `uint8_t`.
    pub fn is_char(&self, id: TypeId) -> bool {
        &*self.entry(id).name == "char"
    }

    /// A pointer to plain `char`, or an array of it.
    pub fn is_chars(&self, id: TypeId) -> bool {
        self.element(id)
            .is_some_and(|element| self.is_char(element))
    }

    /// A string, or a pointer to or array of any kind of byte.
    pub fn is_text(&self, id: TypeId) -> bool {
        let is_byte = |element| self.int(element).is_some_and(|int| int.bytes == 1);
        self.is_string(id) || self.element(id).is_some_and(is_byte)
    }

    /// Whether two types are one, but for their names.
    pub fn same(&self, mut a: TypeId, mut b: TypeId) -> bool {
        loop {
            (a, b) = match (self.kind(a), self.kind(b)) {
                _ if self.base(a) == self.base(b) => return true,
                (Kind::Pointer(a), Kind::Pointer(b)) => (*a, *b),
                (Kind::Array(a, m), Kind::Array(b, n)) if m == n => (*a, *b),
                (Kind::Int(x), Kind::Int(y)) => {
                    return x == y || self.is_char(a) && self.is_char(b);
                }
                (Kind::Float, Kind::Float) => return self.size(a) == self.size(b),
                (Kind::Function, Kind::Function) => return true,
                (Kind::Incomplete, Kind::Incomplete | Kind::Record(_))
                | (Kind::Record(_), Kind::Incomplete) => {
                    return self.entry(a).name == self.entry(b).name;
                }
                _ => return false,
            };
        }
    }

    /// Whether two pointers or arrays can be mixed without a cast.
    pub fn pointers_agree(&self, a: TypeId, b: TypeId) -> bool {
        let (Some(a), Some(b)) = (self.element(a), self.element(b)) else {
            return false;
        };
        self.is_void(a)
            || self.is_void(b)
            || self.same(a, b)
            || self.is_int(a) && self.is_int(b) && self.size(a) == self.size(b)
    }
}
