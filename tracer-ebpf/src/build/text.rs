//! Strings at probe time: where one is, and how to copy and compare it.

use std::rc::Rc;

use super::{Builder, Label};
use crate::ir::{Operand, Width};

/// Literals up to this long are compared without a call.
const INLINE_COMPARE: usize = 64;

#[derive(Clone, Debug)]
pub enum Text {
    /// Without its terminator.
    Literal(Rc<[u8]>),
    /// Sixteen bytes in registers, padded with zeros: a task's name.
    Words([Operand; 2]),
    /// Terminated within `size` bytes, which can be read up to the next multiple of eight.
    Memory { at: Operand, size: u32 },
    /// As `Memory`, in scratch memory, where routines can reach it.
    Scratch { at: Operand, size: u32 },
}

/// A D string.
#[derive(Clone, Debug)]
pub struct Str {
    /// Empty if it is NULL.
    pub text: Text,
    /// 0 if it is NULL, else 1.
    pub present: Operand,
}

impl From<Text> for Str {
    fn from(text: Text) -> Self {
        Self {
            text,
            present: Operand::Imm(1),
        }
    }
}

impl Text {
    pub fn literal(bytes: impl AsRef<[u8]>) -> Self {
        Self::Literal(bytes.as_ref().into())
    }

    /// The most bytes that it can take, with its terminator.
    pub fn size(&self) -> u32 {
        match self {
            Self::Literal(bytes) => bytes.len() as u32 + 1,
            Self::Words(_) => 16,
            Self::Memory { size, .. } | Self::Scratch { size, .. } => *size,
        }
    }
}

impl Builder<'_> {
    /// Copies as much as fits in `size` bytes with a terminator.
    pub fn copy_text(&self, to: Operand, size: u32, text: &Text) {
        match text {
            Text::Literal(bytes) => {
                let length = bytes.len().min(size as usize - 1);
                self.store_bytes(to, &[&bytes[..length], &[0]].concat());
            }
            Text::Words(words) if size >= 16 => {
                words
                    .iter()
                    .zip([0, 8])
                    .for_each(|(&word, offset)| self.store(to, offset, Width::W64, word));
            }
            Text::Memory { at, size: 16 } | Text::Scratch { at, size: 16 } if size >= 16 => {
                self.copy(to, *at, 16)
            }
            _ => _ = self.read_kernel_string(to, size, self.text_pointer(text)),
        }
    }

    /// As [`Self::copy_text`], with zeros up to a multiple of eight, so that equal strings give
    /// equal bytes.
    pub fn copy_text_padded(&self, to: Operand, size: u32, text: &Text) {
        let padded = size.next_multiple_of(8);
        if !matches!(text, Text::Words(_)) || size != 16 {
            self.zero(to, padded);
        }
        match text {
            Text::Literal(_) | Text::Words(_) => self.copy_text(to, size, text),
            Text::Memory { at, .. } | Text::Scratch { at, .. } => {
                _ = self.read_kernel_string(to, size, *at)
            }
        }
    }

    /// A pointer to the first character.
    pub fn text_pointer(&self, text: &Text) -> Operand {
        match text {
            Text::Literal(bytes) => self.constant(bytes),
            Text::Memory { at, .. } => *at,
            Text::Words(_) | Text::Scratch { .. } => self.text_in_scratch(text),
        }
    }

    /// A pointer to the string in scratch memory, to pass to a routine. Do not write through it.
    pub fn text_in_scratch(&self, text: &Text) -> Operand {
        if let Text::Scratch { at, .. } = text {
            return *at;
        }
        let copy = self.scratch(text.size());
        self.copy_text(copy, text.size(), text);
        copy
    }

    /// Goes to `different` unless the two are equal.
    pub fn unless_text_equal(&self, left: &Text, right: &Text, different: Label) {
        match (left, right) {
            (Text::Literal(left), Text::Literal(right)) if left == right => {}
            (Text::Literal(_), Text::Literal(_)) => self.goto(different),
            (Text::Literal(literal), other) | (other, Text::Literal(literal))
                if literal.len() < INLINE_COMPARE =>
            {
                self.unless_literal(other, literal, different);
            }
            (Text::Words(left), Text::Words(right)) => {
                left.iter()
                    .zip(right)
                    .for_each(|(left, &right)| self.goto_if(left.differs(right), different));
            }
            _ => self.goto_if(self.compare_text(left, right).nonzero(), different),
        }
    }

    fn unless_literal(&self, text: &Text, literal: &[u8], different: Label) {
        let end = literal
            .iter()
            .position(|&byte| byte == 0)
            .unwrap_or(literal.len());
        let terminated = [&literal[..end], &[0]].concat();
        if terminated.len() > text.size() as usize {
            return self.goto(different);
        }
        for (n, chunk) in terminated.chunks(8).enumerate() {
            let mut expected = [0; 8];
            expected[..chunk.len()].copy_from_slice(chunk);
            let word = match text {
                Text::Words(words) => words[n],
                _ => {
                    let word = self.load(self.text_pointer(text), 8 * n as u32, Width::W64);
                    self.bits(word, 0, 8 * chunk.len() as u8, false)
                }
            };
            self.goto_if(word.differs(i64::from_le_bytes(expected)), different);
        }
    }

    /// -1, 0 or 1, comparing unsigned bytes.
    pub fn compare_text(&self, left: &Text, right: &Text) -> Operand {
        let words = left.size().min(right.size()).div_ceil(8);
        let arguments = [
            self.text_in_scratch(left),
            self.text_in_scratch(right),
            words.into(),
        ];
        self.routine("strcmp", arguments, |[left, right, words]| {
            let order = self.cell(0);
            self.repeat(words, |turn| {
                let offset = self.shl(turn.index, 3);
                let [left, right] = [left, right].map(|text| {
                    self.load(self.scratch_at(self.add(text, offset), 8), 0, Width::W64)
                });
                // The lowest bit of `ends` is the top bit of the first zero byte, if there is one.
                let borrowed =
                    self.and(self.sub(left, 0x0101_0101_0101_0101u64), self.xor(left, -1));
                let ends = self.and(borrowed, 0x8080_8080_8080_8080u64);
                let used = self.xor(self.sub(ends, 1), ends);
                let [left, right] =
                    [left, right].map(|word| self.byte_swap(self.and(word, used), Width::W64));
                self.when(left.differs(right), || {
                    self.set(order, self.select(left.below(right), -1, 1));
                    self.goto(turn.stop);
                });
                self.goto_if(ends.nonzero(), turn.stop);
            });
            self.get(order)
        })
    }
}
