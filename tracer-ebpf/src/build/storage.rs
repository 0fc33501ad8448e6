//! What programs share: maps, data sections and constants.

use std::collections::HashMap;

use tracer_common::state;

use super::{Builder, Label, Test};
use crate::ir::{Contents, Data, DataId, Map, MapId, MapKind, Operand, Width, helpers};

/// `BPF_NOEXIST`
const ONLY_IF_NEW: i64 = 1;
/// `BPF_LOCAL_STORAGE_GET_F_CREATE`
const CREATE: i64 = 1;

/// A constant that code can use before its value is known. It is 0 until resolved.
#[derive(Clone, Copy, Debug)]
pub struct Late(u32);

impl From<Late> for Operand {
    fn from(late: Late) -> Self {
        Self::Late(late.0)
    }
}

#[derive(Default)]
pub(super) struct Storage {
    maps: HashMap<String, MapId>,
    sections: HashMap<String, DataId>,
    constants: HashMap<Vec<u8>, u32>,
}

impl Builder<'_> {
    pub fn late(&self) -> Late {
        let late = &mut self.state.borrow_mut().module.late;
        late.push(0);
        Late(late.len() as u32 - 1)
    }

    pub fn resolve(&self, late: Late, value: impl Into<i64>) {
        self.state.borrow_mut().module.late[late.0 as usize] = value.into();
    }

    /// The map of this name, made on first use. It is as large as any use asks.
    pub fn map(
        &self,
        name: &str,
        kind: MapKind,
        key_size: u32,
        value_size: u32,
        max_entries: u32,
    ) -> Operand {
        let state = &mut *self.state.borrow_mut();
        let maps = &mut state.module.maps;
        let id = *state.storage.maps.entry(name.into()).or_insert_with(|| {
            maps.push(Map {
                name: name.into(),
                kind,
                key_size,
                value_size,
                max_entries,
            });
            MapId(maps.len() as u32 - 1)
        });
        let map = &mut maps[id.0 as usize];
        map.value_size = map.value_size.max(value_size);
        map.max_entries = map.max_entries.max(max_entries);
        Operand::Map(id)
    }

    pub fn has_map(&self, name: &str) -> bool {
        self.state.borrow().storage.maps.contains_key(name)
    }

    pub fn has_section(&self, name: &str) -> bool {
        let sections = &self.state.borrow().storage.sections;
        sections.contains_key(&format!(".bss.{name}"))
    }

    fn data<T>(
        &self,
        name: &str,
        empty: Contents,
        grow: impl FnOnce(&mut Contents, &mut Storage) -> T,
    ) -> (DataId, T) {
        let state = &mut *self.state.borrow_mut();
        let data = &mut state.module.data;
        let id = *state
            .storage
            .sections
            .entry(name.into())
            .or_insert_with(|| {
                data.push(Data {
                    name: name.into(),
                    contents: empty,
                });
                DataId(data.len() as u32 - 1)
            });
        (
            id,
            grow(&mut data[id.0 as usize].contents, &mut state.storage),
        )
    }

    /// The start of the zeroed memory `.bss.NAME`, which is at least `size` bytes long.
    pub fn section(&self, name: &str, size: u32) -> Operand {
        let (id, ()) = self.data(
            &format!(".bss.{name}"),
            Contents::Zeroed { size: 8 },
            |contents, _| {
                if let Contents::Zeroed { size: old } = contents {
                    *old = size.next_multiple_of(8).max(*old);
                }
            },
        );
        Operand::Data(id, 0)
    }

    /// The words of [`tracer_common::state`], up to `size` bytes.
    pub fn state(&self, size: u32) -> Operand {
        self.section(
            state::MAP.trim_start_matches(".bss."),
            size.max(state::FAULTS),
        )
    }

    /// Memory that nothing writes to.
    pub fn zeros(&self, size: u32) -> Operand {
        self.section("zeros", size)
    }

    /// Read-only bytes, followed by zeros up to a multiple of eight.
    pub fn constant(&self, bytes: &[u8]) -> Operand {
        let (id, offset) = self.data(
            ".rodata.tables",
            Contents::ReadOnly(Vec::new()),
            |contents, storage| {
                let Contents::ReadOnly(all) = contents else {
                    return 0;
                };
                *storage.constants.entry(bytes.into()).or_insert_with(|| {
                    let offset = all.len();
                    all.extend(bytes);
                    all.resize((all.len() + 1).next_multiple_of(8), 0);
                    offset as u32
                })
            },
        );
        Operand::Data(id, offset)
    }

    /// `table[index]`, or the last entry if `index` is beyond it.
    pub fn table_entry(&self, table: &[u32], index: Operand) -> Operand {
        self.load_entry(table, self.bound(index, table.len() - 1))
    }

    /// `table[index]`, for an index that is known to be within it.
    ///
    /// With no branch here, the verifier has no path on which the index is a constant. Linux 6.1
    /// can take such a path for all the others, and then remove code that they need.
    pub fn entry_within(&self, table: &[u32], index: Operand) -> Operand {
        let mut padded = table.to_vec();
        padded.resize(table.len().next_power_of_two(), 0);
        self.load_entry(&padded, self.and(index, padded.len() - 1))
    }

    fn load_entry(&self, table: &[u32], index: Operand) -> Operand {
        let bytes: Vec<u8> = table.iter().flat_map(|entry| entry.to_le_bytes()).collect();
        self.load_stable(
            self.add(self.constant(&bytes), self.shl(index, 2)),
            0,
            Width::W32,
        )
    }

    /// A pointer to the value, or 0.
    pub fn lookup(&self, map: Operand, key: Operand) -> Operand {
        self.call(helpers::MAP_LOOKUP_ELEM, &[map, key])
    }

    /// Yields 0 or an error.
    pub fn update(&self, map: Operand, key: Operand, value: Operand) -> Operand {
        self.call(helpers::MAP_UPDATE_ELEM, &[map, key, value, 0.into()])
    }

    /// Adds a key that is not there yet. Yields 0 or an error.
    pub fn insert(&self, map: Operand, key: Operand, value: Operand) -> Operand {
        self.call(
            helpers::MAP_UPDATE_ELEM,
            &[map, key, value, ONLY_IF_NEW.into()],
        )
    }

    pub fn delete(&self, map: Operand, key: Operand) {
        self.call(helpers::MAP_DELETE_ELEM, &[map, key]);
    }

    /// A pointer to the value of `size` bytes, which is zeroed if new. If there is no room,
    /// `full` runs, and must jump away.
    pub fn lookup_or_insert(
        &self,
        map: Operand,
        key: Operand,
        size: u32,
        full: impl FnOnce(),
    ) -> Operand {
        let value = self.var(self.lookup(map, key));
        self.rarely(self.read(value).zero(), || {
            self.insert(map, key, self.zeros(size));
            self.assign(value, self.lookup(map, key));
            self.when(self.read(value).zero(), full);
        });
        self.read(value)
    }

    /// Whether an insertion failed because the hash has as many elements as it may.
    pub fn was_full(&self, error: Operand) -> Test {
        const E2BIG: i64 = 7;
        self.bits(error, 0, 32, true).is(-E2BIG)
    }

    /// A pointer to an element of an array, or goes to `none` if the index is beyond it.
    pub fn element(&self, map: Operand, index: Operand, none: Label) -> Operand {
        let element = self.stack_scope(|| {
            let key = self.stack(4);
            self.store(key, 0, Width::W32, index);
            self.lookup(map, key)
        });
        self.goto_if(element.zero(), none);
        element
    }

    /// Runs `body` with a pointer to a one-word key.
    pub fn with_key<T>(&self, word: impl Into<Operand>, body: impl FnOnce(Operand) -> T) -> T {
        self.stack_scope(|| {
            let key = self.stack(8);
            self.store_word(key, 0, word);
            body(key)
        })
    }

    /// A pointer to the task-local storage called `name`, of `size` bytes, or 0. The task must be
    /// the current one or a tracepoint's argument.
    pub fn task_storage(&self, name: &str, size: u32, task: Operand, create: bool) -> Operand {
        let map = self.map(name, MapKind::TaskStorage, 4, size, 0);
        self.call(
            helpers::TASK_STORAGE_GET,
            &[
                map,
                task,
                0.into(),
                Operand::Imm(if create { CREATE } else { 0 }),
            ],
        )
    }
}
