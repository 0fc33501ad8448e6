//! A kernel function's parameters and result, and the words that they are passed in.

use tracer_common::value::IntType;
use tracer_lang::env::{ArgumentType, TypeRef};

use crate::kernel::Kernel;
use crate::kernel::btf::{BtfKind, Type, TypeId};
use crate::providers::native;

const WORD: IntType = IntType {
    bytes: 8,
    signed: true,
};

#[derive(Default)]
pub struct Signature {
    /// As many as have a known place.
    parameters: Vec<Slot>,
    result: Option<Slot>,
    /// Whether every parameter, and the result if any, is a number or a pointer in a register.
    pub plain: bool,
    pub returns_nothing: bool,
}

struct Slot {
    /// Which of `arg0`, `arg1` and so on it starts in.
    word: u32,
    ty: TypeId,
    int: IntType,
}

impl Slot {
    fn new(word: u32, ty: Type) -> Self {
        Self {
            word,
            ty: ty.unqualified().id,
            int: if is_scalar(ty) { ty.int_type() } else { WORD },
        }
    }

    fn argument(&self) -> ArgumentType {
        ArgumentType {
            index: self.word,
            native: TypeRef::Kernel(self.ty),
            translated: None,
        }
    }
}

fn is_scalar(ty: Type) -> bool {
    let kind = ty.resolved().kind;
    matches!(
        kind,
        BtfKind::Int | BtfKind::Enum | BtfKind::Enum64 | BtfKind::Pointer
    ) && ty.size() <= 8
}

impl Signature {
    pub fn of(kernel: &Kernel, function: Option<TypeId>) -> Self {
        let Some(prototype) = function.map(|id| kernel.btf.get(id).target()) else {
            return Self::default();
        };
        let calls = kernel.machine.architecture.calls;
        let (result, registers) = (prototype.target(), calls.arguments.len() as u32);
        let returns_nothing = result.resolved().kind == BtfKind::Void;
        // A large result is written through a hidden first argument.
        let mut word = u32::from(result.size() > 16 && calls.result_address_is_argument);
        let mut parameters = Vec::new();
        for ty in prototype.members().map(|parameter| parameter.ty) {
            let words = ty.size().div_ceil(8);
            // `...` has no size. A struct that does not fit goes on the stack, out of turn.
            if words == 0 || words > 2 || (word < registers && word + words > registers) {
                break;
            }
            parameters.push(Slot::new(word, ty));
            word += words;
        }
        Self {
            parameters,
            result: (!returns_nothing).then(|| Slot::new(1, result)),
            plain: word <= registers
                && prototype.members().all(|parameter| is_scalar(parameter.ty))
                && (returns_nothing || is_scalar(result)),
            returns_nothing,
        }
    }

    pub fn arguments(&self, returning: bool) -> Vec<ArgumentType> {
        if returning {
            let result = self.result.iter().map(Slot::argument);
            [native(0, "int")].into_iter().chain(result).collect()
        } else {
            self.parameters.iter().map(Slot::argument).collect()
        }
    }

    /// How much of a word is the argument. The rest can hold anything.
    pub fn int_type(&self, returning: bool, word: u32) -> IntType {
        let slots = if returning {
            self.result.as_slice()
        } else {
            &self.parameters
        };
        let slot = slots.iter().find(|slot| slot.word == word);
        slot.map_or(WORD, |slot| slot.int)
    }
}
