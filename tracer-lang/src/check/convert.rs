//! Conversions between types: those that happen by themselves, and casts.

use super::value::{Form, Value};
use super::{Checker, fold};
use crate::diagnostic::{Diagnostic, Result, bail, error};
use crate::hir::{Expr, ExprKind, Root, Span, Ty};
use crate::types::{Kind, TypeId};

impl Checker<'_> {
    /// Whether a value can be given to something of type `to` without a cast.
    pub(super) fn fits(&self, value: &Value, to: TypeId) -> bool {
        let (types, from) = (&self.types, value.ty);
        match *types.kind(to) {
            Kind::Int(_) | Kind::Enum(..) => types.is_int(from),
            Kind::Pointer(target) => {
                value.is_null()
                    || types.pointers_agree(to, from)
                    || types.is_string(from) && (types.is_text(to) || types.is_void(target))
            }
            Kind::String => value.is_null() || types.is_text(from),
            Kind::Array(..) => types.same(to, from) || types.is_text(to) && types.is_text(from),
            Kind::Record(_) | Kind::Handle(_) => value.is_null() || types.same(to, from),
            Kind::Float => types.same(to, from),
            Kind::Void | Kind::Function | Kind::Incomplete | Kind::Aggregation => false,
        }
    }

    /// The error for a value that does not fit. `subject` is what has type `to`.
    pub(super) fn misfit(
        &self,
        subject: &str,
        to: TypeId,
        value: &Value,
        tag: &'static str,
    ) -> Diagnostic {
        let name = self.types.name(to);
        let message = format!("{subject} needs `{name}`, not {}", self.describe(value));
        let error = Diagnostic::error(message, value.span).with_tag(tag);
        let is_number = |ty| self.types.is_int(ty) || self.types.is_pointer(ty);
        if self.types.is_string(to) && is_number(value.ty) && value.constant().is_none() {
            error.with_hint(
                "read a string with `copyinstr()` from a process, or `stringof()` from the kernel",
            )
        } else if is_number(to) && is_number(value.ty) {
            error.with_hint(format!("cast it with `({name})`"))
        } else {
            error
        }
    }

    /// Reads a value that fits, or that is being cast, as type `to`.
    pub(super) fn convert(&mut self, value: Value, to: TypeId) -> Result<Expr> {
        let span = value.span;
        match self.types.repr(to) {
            Ty::Int(int) => Ok(fold::narrow(self.scalar(value)?, int)),
            Ty::Pointer => Ok(fold::pointer(self.scalar(value)?)),
            Ty::String => self.string(value),
            ty if value.is_null() => Ok(fold::constant(0, ty, span)),
            ty @ Ty::Bytes { size } if !self.types.same(to, value.ty) => {
                let kept = Ty::Bytes {
                    size: size.min(self.options.strsize + 1),
                };
                let chars = fold::load(fold::place(Root::Value(self.string(value)?), kept, span));
                Ok(if kept == ty {
                    chars
                } else {
                    Expr {
                        kind: ExprKind::Compose(vec![(0, chars)]),
                        ty,
                        span,
                    }
                })
            }
            _ => self.read(value),
        }
    }

    /// As [`Self::convert`], where the value will be narrowed anyway as it is stored.
    pub(super) fn convert_to_store(&mut self, value: Value, to: TypeId) -> Result<Expr> {
        if self.types.is_int(to) && self.types.is_int(value.ty) && value.constant().is_none() {
            return self.read(value);
        }
        self.convert(value, to)
    }

    /// Gives a value the type `to`, without reading it where that changes nothing.
    pub(super) fn retype(&mut self, value: Value, to: TypeId) -> Result<Value> {
        let unit = self
            .types
            .unit(to)
            .or(value.unit.filter(|_| self.types.is_int(to)));
        let is_scalar = self.types.is_int(to) || self.types.is_pointer(to);
        if self.types.same(value.ty, to)
            && (!is_scalar || matches!(value.form, Form::Translated(_)))
        {
            return Ok(Value { ty: to, ..value });
        }
        let span = value.span;
        Ok(Value {
            form: Form::Computed(self.convert(value, to)?),
            ty: to,
            unit,
            span,
        })
    }

    pub(super) fn cast(&mut self, value: Value, to: TypeId, span: Span) -> Result<Value> {
        if self.types.is_void(to) {
            let (effect, nothing) = (self.effect(value)?, fold::constant(0, Ty::Void, span));
            return Ok(self.typed(ExprKind::Sequence(effect.into(), nothing.into()), to, span));
        }
        let is_translated = matches!(value.form, Form::Translated(_));
        let allowed = self.types.same(value.ty, to) && !matches!(value.form, Form::Aggregation)
            || self.has_scalar(value.ty)
                && self.has_scalar(to)
                && !self.types.is_array(to)
                && !is_translated;
        if !allowed {
            let error = error!(
                D_CAST_INVAL,
                span,
                "cannot cast {} to `{}`",
                self.describe(&value),
                self.types.name(to)
            );
            return Err(if is_translated {
                error.with_hint("what a translator gives has no address; use its members")
            } else {
                error
            });
        }
        self.retype(Value { span, ..value }, to)
    }

    pub(super) fn stringof(&mut self, value: Value, span: Span) -> Result<Value> {
        if !self.has_scalar(value.ty) {
            bail!(
                D_STRINGOF_TYPE,
                value.span,
                "`stringof` needs an address or an array, not {}",
                self.describe(&value)
            );
        }
        self.retype(Value { span, ..value }, TypeId::STRING)
    }

    /// An expression that is evaluated only for what it does.
    pub(super) fn effect(&mut self, value: Value) -> Result<Expr> {
        match value.form {
            Form::Translated(translation) => Ok(translation.effect(value.span)),
            _ => self.read(value),
        }
    }

    /// The type that a variable, or an array's key, takes from the first value given to it.
    pub(super) fn implied_type(&mut self, value: &Value) -> TypeId {
        let is_array = self.types.is_array(value.ty);
        match self.types.element(value.ty) {
            // The address of a string lasts only as long as the firing, so the text is kept.
            _ if self.types.is_chars(value.ty) && (is_array || value.is_string_address()) => {
                TypeId::STRING
            }
            Some(element) if is_array && self.types.size(value.ty) == 0 => {
                self.types.pointer(element)
            }
            _ => value.ty,
        }
    }
}
