//! A type, described for `print()`.

use tracer_common::action::{Shape, ShapeKind, ShapeMember};

use super::Checker;
use crate::diagnostic::Result;
use crate::hir::Span;
use crate::types::{Kind, TypeId};

impl Checker<'_> {
    pub(super) fn shape(&mut self, ty: TypeId, span: Span) -> Result<Shape> {
        let name = self.types.name(ty);
        self.spend(1 + name.len() / 64, span)?;
        let kind = self.deeper(span, |checker| checker.shape_kind(ty, span))?;
        Ok(Shape {
            name,
            size: self.types.size(ty),
            kind,
        })
    }

    fn shape_kind(&mut self, ty: TypeId, span: Span) -> Result<ShapeKind> {
        Ok(match self.types.kind(ty).clone() {
            Kind::Int(_) if self.types.is_char(ty) => ShapeKind::Char,
            Kind::Int(int) => ShapeKind::Int(int),
            Kind::Enum(_, values) => {
                self.spend(
                    values.iter().map(|(name, _)| 1 + name.len() / 64).sum(),
                    span,
                )?;
                ShapeKind::Enum(
                    values
                        .iter()
                        .map(|(name, value)| (name.to_string(), *value))
                        .collect(),
                )
            }
            Kind::Float => ShapeKind::Float,
            Kind::String => ShapeKind::String,
            Kind::Array(element, length) => ShapeKind::Array {
                element: self.shape(element, span)?.into(),
                length,
            },
            Kind::Record(record) => {
                let mut members = Vec::new();
                let shown = 8 * u64::from(self.options.printsize);
                for member in record
                    .members
                    .iter()
                    .filter(|member| member.bit_offset < shown)
                {
                    self.spend(member.name.len() / 64, span)?;
                    let ty = self.types.member_type(self.env, member);
                    members.push(ShapeMember {
                        name: member.name.to_string(),
                        bit_offset: member.bit_offset as u32,
                        bits: member.bits,
                        shape: self.shape(ty, span)?,
                    });
                }
                ShapeKind::Members(members)
            }
            _ => ShapeKind::Pointer,
        })
    }
}
