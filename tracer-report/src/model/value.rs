//! Traced values, once decoded.

use std::borrow::Cow;
use std::sync::Arc;

use tracer_common::frame::{Frame, Frames};
use tracer_common::value::IntType;

use crate::page::put;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value<'a> {
    /// Extended to 64 bits as its type demands.
    Int(i64, IntType),
    Pointer(u64),
    /// The bits of an `f64`.
    Float(u64),
    /// Any bytes but NUL.
    Text(Cow<'a, [u8]>),
    Bytes(Cow<'a, [u8]>),
    Stack(Frames),
    Symbol(Arc<Frame>),
}

impl Value<'_> {
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Int(number, ty) => Value::Int(number, ty),
            Self::Pointer(address) => Value::Pointer(address),
            Self::Float(bits) => Value::Float(bits),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::Stack(frames) => Value::Stack(frames),
            Self::Symbol(frame) => Value::Symbol(frame),
        }
    }

    /// The bits and type of an integer or a pointer.
    pub fn bits(&self) -> Option<(i64, IntType)> {
        match *self {
            Self::Int(number, ty) => Some((number, ty)),
            Self::Pointer(address) => Some((address as i64, IntType::U64)),
            _ => None,
        }
    }

    /// What an integer or a pointer is worth.
    pub fn number(&self) -> Option<i128> {
        self.bits().map(|(bits, ty)| {
            if ty.signed {
                bits.into()
            } else {
                (bits as u64).into()
            }
        })
    }

    /// A string, or a character array up to its terminator.
    pub fn text(&self) -> Option<&[u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Bytes(bytes) => bytes.split(|&byte| byte == 0).next(),
            _ => None,
        }
    }

    /// Appends bytes that sort as DTrace sorts keys, in which integers are unsigned.
    pub fn sort_key(&self, out: &mut Vec<u8>) {
        match self {
            Self::Int(number, _) => out.extend_from_slice(&number.to_be_bytes()),
            Self::Pointer(bits) | Self::Float(bits) => out.extend_from_slice(&bits.to_be_bytes()),
            Self::Text(bytes) | Self::Bytes(bytes) => out.extend_from_slice(bytes),
            Self::Stack(frames) => frames.iter().for_each(|frame| put!(out, "{frame}\n")),
            Self::Symbol(frame) => put!(out, "{frame}"),
        }
        out.push(0);
    }
}
