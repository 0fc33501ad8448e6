//! The table of C types: predefined, declared in D, or imported from the kernel as they are needed.

mod kernel;
mod predefined;
mod record;

use std::collections::HashMap;
use std::rc::Rc;

use tracer_common::value::{Handle, IntType, Unit};

use crate::env::{KernelTypeId, Namespace};
use crate::hir::Ty;
use crate::syntax::ast::Name;

pub use predefined::predefined_names;
pub use record::{Member, MemberType, Record};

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
    /// The members of each struct or union that has been looked into.
    indexes: HashMap<TypeId, HashMap<Name, Member>>,
}

impl Types {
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

    /// How many pointers and arrays lie between a type and what it is made of.
    pub fn depth(&self, id: TypeId) -> usize {
        std::iter::successors(self.element(id), |&inner| self.element(inner)).count()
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
