//! Reads rows by their labels. A label that a row lacks reads as 0, or as empty.

use std::sync::Arc;

use tracer_common::frame::Frame;
use tracer_common::value::{Handle, IntType, Repr};

use super::Names;
use crate::model::causes::{Name, Stack};
use crate::model::{Column, Outline, Value};

macro_rules! labels {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        pub enum Label { $($variant),* }

        const LABELS: &[&str] = &[$($name),*];
    };
}

labels! {
    Tid "tid" Pid "pid" Comm "comm" Arguments "arguments" Selected "selected" System "system"
    Start "start_ns" Time "time_ns" Length "duration_ns" Partial "partial" Switches "switches"
    Kernel "kernel" User "user"
    Cause "cause" Direct "direct" Detail "detail" File "file" Device "device"
    Address "address" Space "space" Variable "variable" Owner "owner"
    EndedBy "ended_by" Waker "waker" WakerSwitches "waker_switches" WakerExiting "waker_exiting"
    Woken "woken" Cpu "cpu" Previous "previous" Throttled "throttled_ns"
    EndsProcess "ends_process"
    Path "path" FileSystem "fs" Opened "opened" Size "size"
}

/// The bits of [`Label::Partial`]: `SPELL_EARLIER` and `SPELL_UNFINISHED`.
pub const EARLIER: u64 = 1;
pub const UNFINISHED: u64 = 2;

/// The values of [`Label::Space`]: `LOCK_PROCESS` and so on.
pub mod space {
    pub const PROCESS: u64 = 1;
    pub const FILE: u64 = 3;
    pub const KERNEL: u64 = 4;
}

type Places = [usize; LABELS.len()];

/// For each of a script's layouts, which kind of row it is and where its labels are.
pub struct Shapes<Kind>(Vec<Option<(Kind, Places)>>);

impl<Kind: Copy> Shapes<Kind> {
    pub fn new(outline: &Outline, kinds: &[(&str, Kind)]) -> Self {
        let shape = |columns: &[Column]| {
            let first = &columns.first()?.label;
            let &(_, kind) = kinds.iter().find(|(label, _)| label == first)?;
            let place = |at: usize| columns.iter().position(|it| it.label == LABELS[at]);
            Some((
                kind,
                std::array::from_fn(|at| place(at).unwrap_or(usize::MAX)),
            ))
        };
        Self(
            outline
                .layouts
                .iter()
                .map(|it| shape(&it.columns))
                .collect(),
        )
    }

    pub fn has(&self, layout: usize) -> bool {
        self.0[layout].is_some()
    }

    pub fn read<'r>(&'r self, layout: usize, values: &'r [Value<'r>]) -> Option<(Kind, Row<'r>)> {
        let (kind, places) = self.0[layout].as_ref()?;
        Some((*kind, Row { places, values }))
    }
}

#[derive(Clone, Copy)]
pub struct Row<'r> {
    places: &'r Places,
    values: &'r [Value<'r>],
}

/// The handles of a kernel stack and a user stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Handles {
    pub kernel: u64,
    pub user: u64,
}

impl<'r> Row<'r> {
    /// The first value, which in most rows is the thread that the row is about.
    pub fn subject(self) -> u64 {
        self.values[0].bits().map_or(0, |(bits, _)| bits as u64)
    }

    pub fn title(self) -> &'r [u8] {
        self.values[0].text().unwrap_or_default()
    }

    pub fn number(self, label: Label) -> u64 {
        let value = self.values.get(self.places[label as usize]);
        value
            .and_then(Value::bits)
            .map_or(0, |(bits, _)| bits as u64)
    }

    pub fn is(self, label: Label) -> bool {
        self.number(label) != 0
    }

    pub fn text(self, label: Label) -> &'r [u8] {
        let value = self.values.get(self.places[label as usize]);
        value.and_then(Value::text).unwrap_or_default()
    }

    pub fn stacks(self) -> Handles {
        Handles {
            kernel: self.number(Label::Kernel),
            user: self.number(Label::User),
        }
    }
}

impl Handles {
    pub fn named(self, names: Names) -> Stack {
        let mut frames = |handle, bits| match names(handle, bits) {
            Value::Stack(frames) => frames,
            _ => Arc::default(),
        };
        Stack {
            kernel: frames(Handle::KernelStack, self.kernel),
            user: frames(Handle::UserStack, self.user),
        }
    }
}

/// The variable that a lock is in, or else its address.
pub fn lock_name(space: u64, address: u64, variable: u64, names: Names) -> String {
    let symbol = match space {
        space::KERNEL => names(Handle::KernelFunction, address),
        _ if variable != 0 => names(Handle::UserAddress, variable),
        _ => Value::Pointer(address),
    };
    match symbol {
        Value::Symbol(frame) if frame.function.is_some() => Frame {
            module: None,
            ..Frame::clone(&frame)
        }
        .to_string(),
        _ => format!("{address:#x}"),
    }
}

pub fn text_column(label: &str) -> Column {
    Column::new(label, None, Repr::TailString)
}

pub fn number_column(label: &str) -> Column {
    Column::new(label, None, Repr::Int(IntType::U64))
}

/// The columns of [`stack_values`].
pub fn stack_columns() -> [Column; 2] {
    [("user", Handle::UserStack), ("kernel", Handle::KernelStack)]
        .map(|(label, handle)| Column::new(label, None, Repr::Handle(handle)))
}

pub fn stack_values(stack: &Stack) -> [Value<'static>; 2] {
    [&stack.user, &stack.kernel].map(|frames| Value::Stack(frames.clone()))
}

pub fn text_value(text: impl AsRef<[u8]>) -> Value<'static> {
    Value::Text(text.as_ref().to_vec().into())
}

pub fn name(text: impl AsRef<[u8]>) -> Name {
    match text.as_ref() {
        [] => Name::default(),
        text => text.into(),
    }
}
