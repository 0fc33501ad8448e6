//! Writes the type information that describes maps to the loader and functions to the verifier.

use std::collections::HashMap;

use crate::ir::{Linkage, Map, MapKind};

const MAGIC_AND_VERSION: u32 = 0x0001_eb9f;
const NO_PREALLOC: u32 = 1;
const POINTER_BYTES: u32 = 8;
const SIGNED: u32 = 1 << 24;

#[derive(Clone, Copy)]
enum BtfKind {
    Int = 1,
    Pointer = 2,
    Array = 3,
    Struct = 4,
    Function = 12,
    Prototype = 13,
    Variable = 14,
    Section = 15,
}

#[derive(Clone, Copy)]
pub(super) struct TypeId(u32);

/// The functions of one section: the byte offset and the type of each.
pub(super) type FunctionInfo = Vec<(u32, TypeId)>;

pub(super) struct Btf {
    words: Vec<u32>,
    /// Each distinct type is written once.
    types: HashMap<Vec<u32>, TypeId>,
    strings: Vec<u8>,
    string_offsets: HashMap<String, u32>,
}

fn bytes(words: &[u32]) -> impl Iterator<Item = u8> {
    words.iter().flat_map(|word| word.to_le_bytes())
}

impl Btf {
    pub fn new() -> Self {
        let mut btf = Self {
            words: Vec::new(),
            types: HashMap::new(),
            strings: Vec::new(),
            string_offsets: HashMap::new(),
        };
        btf.string("");
        btf
    }

    fn string(&mut self, text: &str) -> u32 {
        *self.string_offsets.entry(text.into()).or_insert_with(|| {
            let offset = self.strings.len() as u32;
            self.strings.extend(text.bytes().chain([0]));
            offset
        })
    }

    fn add(&mut self, kind: BtfKind, name: &str, count: usize, body: &[u32]) -> TypeId {
        let header = [self.string(name), (kind as u32) << 24 | count as u32];
        let next = TypeId(self.types.len() as u32 + 1);
        let entry = self.types.entry([&header, body].concat());
        *entry.or_insert_with_key(|words| {
            self.words.extend(words);
            next
        })
    }

    fn integer(&mut self, name: &str, size: u32) -> TypeId {
        self.add(BtfKind::Int, name, 0, &[size, SIGNED | (size * 8)])
    }

    fn pointer(&mut self, to: TypeId) -> TypeId {
        self.add(BtfKind::Pointer, "", 0, &[to.0])
    }

    fn array(&mut self, length: u32) -> TypeId {
        let (element, index) = (self.integer("char", 1), self.integer("int", 4));
        self.add(BtfKind::Array, "", 0, &[0, element.0, index.0, length])
    }

    /// A structure whose members are all of one size.
    fn structure(&mut self, members: &[(&str, TypeId)], member_size: u32) -> TypeId {
        let mut body = vec![members.len() as u32 * member_size];
        for (index, &(name, id)) in (0..).zip(members) {
            body.extend([self.string(name), id.0, index * member_size * 8]);
        }
        self.add(BtfKind::Struct, "", members.len(), &body)
    }

    /// In a map's definition, BTF encodes a number as a pointer to an array of that length.
    fn number(&mut self, value: u32) -> TypeId {
        let array = self.array(value);
        self.pointer(array)
    }

    fn map(&mut self, map: &Map) -> TypeId {
        let (kind, flags) = match map.kind {
            MapKind::Hash => (1, NO_PREALLOC),
            MapKind::PreallocatedHash => (1, 0),
            MapKind::LruHash => (9, 0),
            MapKind::Array => (2, 0),
            MapKind::PerCpuHash => (5, NO_PREALLOC),
            MapKind::PerCpuArray => (6, 0),
            MapKind::RingBuffer => (27, 0),
            MapKind::TaskStorage => (29, NO_PREALLOC),
        };
        let shape = if map.kind == MapKind::TaskStorage {
            // The kernel wants types for this kind, a descriptor for a key, and no capacity.
            let key = self.integer("int", 4);
            let contents = self.array(map.value_size);
            let value = self.structure(&[("bytes", contents)], map.value_size);
            [
                ("key", self.pointer(key)),
                ("value", self.pointer(value)),
                ("max_entries", self.number(0)),
            ]
        } else {
            [
                ("key_size", self.number(map.key_size)),
                ("value_size", self.number(map.value_size)),
                ("max_entries", self.number(map.max_entries)),
            ]
        };
        let mut members = vec![
            ("type", self.number(kind)),
            ("map_flags", self.number(flags)),
        ];
        members.extend(shape);
        self.structure(&members, POINTER_BYTES)
    }

    /// The size of each map's definition in its section.
    pub const MAP_BYTES: u32 = 5 * POINTER_BYTES;

    pub fn maps(&mut self, section: &str, maps: &[Map]) {
        const GLOBAL: u32 = 1;
        let mut body = vec![maps.len() as u32 * Self::MAP_BYTES];
        for (index, map) in (0..).zip(maps) {
            let definition = self.map(map);
            let variable = self.add(BtfKind::Variable, &map.name, 0, &[definition.0, GLOBAL]);
            body.extend([variable.0, index * Self::MAP_BYTES, Self::MAP_BYTES]);
        }
        self.add(BtfKind::Section, section, maps.len(), &body);
    }

    /// Every parameter is declared a number. The verifier relies on that for global functions only.
    pub fn function(&mut self, name: &str, linkage: Linkage, parameters: u32) -> TypeId {
        let long = self.integer("long", 8);
        let mut body = vec![long.0];
        for index in 0..parameters {
            body.extend([self.string(&format!("v{index}")), long.0]);
        }
        let prototype = self.add(BtfKind::Prototype, "", parameters as usize, &body);
        let global = usize::from(linkage != Linkage::Static);
        self.add(BtfKind::Function, name, global, &[prototype.0])
    }

    /// The contents of `.BTF` and of `.BTF.ext`.
    pub fn finish<'a>(
        mut self,
        sections: impl Iterator<Item = (&'a str, &'a FunctionInfo)>,
    ) -> (Vec<u8>, Vec<u8>) {
        const RECORD_BYTES: u32 = 8;
        let mut info = vec![RECORD_BYTES];
        for (name, functions) in sections {
            info.extend([self.string(name), functions.len() as u32]);
            info.extend(functions.iter().flat_map(|&(offset, id)| [offset, id.0]));
        }
        let length = info.len() as u32 * 4;
        let header = [MAGIC_AND_VERSION, 32, 0, length, length, 0, length, 0];
        let extension = bytes(&header).chain(bytes(&info)).collect();

        let (types, strings) = (self.words.len() as u32 * 4, self.strings.len() as u32);
        let header = [MAGIC_AND_VERSION, 24, 0, types, types, strings];
        let main = bytes(&header).chain(bytes(&self.words)).chain(self.strings);
        (main.collect(), extension)
    }
}
