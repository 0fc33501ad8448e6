//! Inlines and translators, whose bodies are checked anew wherever they are used.

use std::collections::HashMap;

use super::names::{Entity, GLOBAL};
use super::value::{Form, Value};
use super::{Checker, Frame, fold};
use crate::diagnostic::{Diagnostic, Result, bail, counted, error};
use crate::hir::{Expr, ExprKind, Root, Span, TempId, Ty};
use crate::limits;
use crate::syntax::ast::{self, Argument, Ident, Name};
use crate::types::TypeId;

struct Inline<'a> {
    definition: &'a ast::Inline,
    in_library: bool,
    /// Its value, once that is known to be an integer constant.
    constant: Option<Value>,
    expanding: bool,
}

struct Translator<'a> {
    definition: &'a ast::Translator,
    in_library: bool,
    output: TypeId,
    /// A library's is resolved only when its output is asked for.
    input: Option<TypeId>,
    members: HashMap<Name, &'a ast::Expr>,
}

/// Values to compute once, in this order, for the `Temp`s that stand for them.
type Bindings = Vec<(TempId, Expr)>;

/// A translator, applied to an input.
#[derive(Clone, Debug)]
pub struct Translation {
    translator: usize,
    /// Cheap to repeat.
    input: Value,
    bindings: Bindings,
}

impl Translation {
    /// Evaluates only the input.
    pub fn effect(self, span: Span) -> Expr {
        let nothing = fold::constant(0, fold::BOOL, span);
        self.bindings.into_iter().rfold(nothing, bind)
    }
}

fn bind(body: Expr, (temp, value): (TempId, Expr)) -> Expr {
    Expr {
        ty: body.ty,
        span: body.span,
        kind: ExprKind::Let {
            temp,
            value: value.into(),
            body: body.into(),
        },
    }
}

#[derive(Default)]
pub struct Expansions<'a> {
    inlines: Vec<Inline<'a>>,
    translators: Vec<Translator<'a>>,
    /// Indices into `translators`, by the struct that they make.
    by_output: HashMap<TypeId, Vec<usize>>,
    unresolved: Vec<&'a ast::Translator>,
    /// By [`TempId`]. What no member needs is never computed.
    temp_is_used: Vec<bool>,
}

impl<'a> Expansions<'a> {
    pub fn add_inline(&mut self, definition: &'a ast::Inline, in_library: bool) -> Entity {
        self.inlines.push(Inline {
            definition,
            in_library,
            constant: None,
            expanding: false,
        });
        Entity::Inline(self.inlines.len() - 1)
    }

    pub fn add_library_translator(&mut self, definition: &'a ast::Translator) {
        self.unresolved.push(definition);
    }
}

impl<'a> Checker<'a> {
    pub(super) fn declare_inline(&mut self, inline: &'a ast::Inline) -> Result<()> {
        if self.env.builtin(&inline.name.name).is_some() {
            return Err(Self::redefined_builtin(&inline.name));
        }
        let entity = self.expansions.add_inline(inline, false);
        self.define(GLOBAL, &inline.name, entity)
    }

    pub(super) fn declare_translator(&mut self, definition: &'a ast::Translator) -> Result<()> {
        let span = definition.output.span();
        let (output, input) = (
            self.type_name(&definition.output)?,
            self.type_name(&definition.input)?,
        );
        if self.types.record(output).is_none() {
            bail!(
                D_XLATE_SOU,
                span,
                "a translator makes a defined struct or union, not `{}`",
                self.types.name(output)
            );
        }
        let rivals = self
            .expansions
            .by_output
            .get(&self.types.base(output))
            .cloned()
            .unwrap_or_default();
        self.spend(rivals.len(), span)?;
        let mut rivals = rivals
            .iter()
            .map(|&rival| &self.expansions.translators[rival]);
        if rivals.any(|rival| {
            !rival.in_library
                && rival
                    .input
                    .is_some_and(|other| self.types.same(other, input))
        }) {
            let (from, to) = (self.types.name(input), self.types.name(output));
            bail!(
                D_XLATE_REDECL,
                span,
                "there is already a translator from `{from}` to `{to}`"
            );
        }
        self.add_translator(definition, output, Some(input));
        Ok(())
    }

    fn add_translator(
        &mut self,
        definition: &'a ast::Translator,
        output: TypeId,
        input: Option<TypeId>,
    ) {
        let members = definition
            .members
            .iter()
            .map(|(name, value)| (name.name.clone(), value))
            .collect();
        let Expansions {
            translators,
            by_output,
            ..
        } = &mut self.expansions;
        by_output
            .entry(self.types.base(output))
            .or_default()
            .push(translators.len());
        translators.push(Translator {
            definition,
            in_library: input.is_none(),
            output,
            input,
            members,
        });
    }

    /// Checks the user's inlines and translators, used or not.
    pub(super) fn check_definitions(&mut self) -> Result<()> {
        self.clause = super::clause::ClauseState::new(usize::MAX);
        let unless_probe_needed = |checked: Result<Value>| match checked {
            Err(error) if error.tag != Some("D_ARGS_NONE") => Err(error),
            _ => Ok(()),
        };
        for index in 0..self.expansions.inlines.len() {
            let Inline {
                definition,
                in_library: false,
                ..
            } = self.expansions.inlines[index]
            else {
                continue;
            };
            let span = definition.name.span;
            let mut arguments = Vec::new();
            for parameter in &definition.parameters {
                let ty = self.key_type(parameter)?;
                arguments.push(self.new_temp(ty, span).1);
            }
            unless_probe_needed(self.expand_inline(index, arguments, span))?;
        }
        for index in 0..self.expansions.translators.len() {
            let Translator {
                definition,
                in_library: false,
                input: Some(input),
                ..
            } = self.expansions.translators[index]
            else {
                continue;
            };
            let input = self.new_temp(input, definition.input.span()).1;
            for (name, _) in &definition.members {
                unless_probe_needed(self.expand_member(index, &input, name, name.span))?;
            }
        }
        Ok(())
    }

    fn new_temp(&mut self, ty: TypeId, span: Span) -> (TempId, Value) {
        let temp = TempId(self.expansions.temp_is_used.len() as u32);
        self.expansions.temp_is_used.push(false);
        (temp, self.typed(ExprKind::Temp(temp), ty, span))
    }

    /// Converts a value for a parameter, and makes it cheap to repeat.
    fn share(&mut self, value: Value, ty: TypeId, bindings: &mut Bindings) -> Result<Value> {
        let mut value = self.retype(value, ty)?;
        match &mut value.form {
            Form::Translated(translation) => bindings.append(&mut translation.bindings),
            Form::Text(_)
            | Form::Computed(Expr {
                kind: ExprKind::Const(_) | ExprKind::Temp(_) | ExprKind::ProbeArgument(_),
                ..
            }) => {}
            _ => {
                let (temp, shared) = self.new_temp(ty, value.span);
                let unit = value.unit;
                bindings.push((temp, self.read(value)?));
                return Ok(shared.with_unit(unit));
            }
        }
        Ok(value)
    }

    pub(super) fn parameter(&mut self, name: &Name) -> Option<Value> {
        let (_, value) = self
            .frame
            .parameters
            .iter()
            .find(|parameter| parameter.0 == *name)?;
        if let Form::Computed(Expr {
            kind: ExprKind::Temp(temp),
            ..
        }) = value.form
        {
            self.expansions.temp_is_used[temp.0 as usize] = true;
        }
        Some(value.clone())
    }

    /// Puts a value under the bindings that it uses.
    fn bound(&mut self, mut bindings: Bindings, mut value: Value) -> Result<Value> {
        if let Form::Translated(translation) = &mut value.form {
            translation.bindings.splice(0..0, bindings);
            return Ok(value);
        }
        bindings.retain(|(temp, _)| self.expansions.temp_is_used[temp.0 as usize]);
        if bindings.is_empty() {
            return Ok(value);
        }
        if let Form::Stored(place, _) = &mut value.form
            && let Root::Memory { pointer, .. } = &mut place.root
            && place.indices.is_empty()
        {
            let unbound = std::mem::replace(pointer, fold::constant(0, Ty::Pointer, value.span));
            *pointer = bindings.into_iter().rfold(unbound, bind);
            return Ok(value);
        }
        let (ty, unit) = (value.ty, value.unit);
        Ok(
            Value::computed(bindings.into_iter().rfold(self.read(value)?, bind), ty)
                .with_unit(unit),
        )
    }

    /// Checks the text of a definition where it is used.
    fn expanding<T>(
        &mut self,
        (name, in_library): (&str, bool),
        parameters: Vec<(Name, Value)>,
        span: Span,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let frame = Frame {
            site: None,
            expanding: true,
            parameters,
        };
        if in_library {
            self.within_library(name, span, frame, check)
        } else {
            self.within(frame, check)
        }
    }

    /// `inline`, or `inline[keys]`.
    pub(super) fn inline(&mut self, index: usize, keys: &[Argument], span: Span) -> Result<Value> {
        let ast::Inline {
            name, parameters, ..
        } = self.expansions.inlines[index].definition;
        if parameters.is_empty() {
            let value = self.expand_inline(index, Vec::new(), span)?;
            return self.subscript(Value { span, ..value }, keys, span);
        }
        if keys.len() != parameters.len() {
            let message = format!(
                "`{}` has {}, not {}",
                name.name,
                counted(parameters.len(), "key"),
                keys.len()
            );
            return Err(
                Diagnostic::error(message, span).with_tag(if keys.is_empty() {
                    "D_IDENT_BADREF"
                } else {
                    "D_PROTO_LEN"
                }),
            );
        }
        let arguments = keys
            .iter()
            .map(|key| self.unlabelled(key))
            .collect::<Result<_>>()?;
        self.expand_inline(index, arguments, span)
    }

    fn expand_inline(&mut self, index: usize, arguments: Vec<Value>, span: Span) -> Result<Value> {
        let Inline {
            definition,
            in_library,
            ref constant,
            expanding,
        } = self.expansions.inlines[index];
        let name = &*definition.name.name;
        if let Some(constant) = constant {
            return Ok(self
                .integer(constant.constant().unwrap_or(0), constant.ty, span)
                .with_unit(constant.unit));
        }
        if expanding {
            bail!(
                D_IDENT_UNDEF,
                span,
                "`{name}` is defined in terms of itself"
            );
        }
        if arguments.len() > limits::PARAMETERS {
            return Err(Diagnostic::error(
                format!("`{name}` is past the limit of {} keys", limits::PARAMETERS),
                span,
            ));
        }
        let (mut bindings, mut parameters) = (Vec::new(), Vec::new());
        for (argument, parameter) in arguments.into_iter().zip(&definition.parameters) {
            let ty = self.expanding((name, in_library), Vec::new(), span, |checker| {
                checker.key_type(parameter)
            })?;
            if !self.fits(&argument, ty) {
                return Err(self.misfit(
                    &format!("this key of `{name}`"),
                    ty,
                    &argument,
                    "D_PROTO_ARG",
                ));
            }
            let shared = self.share(argument, ty, &mut bindings)?;
            parameters.extend(
                parameter
                    .declarator
                    .name
                    .as_ref()
                    .map(|name| (name.name.clone(), shared)),
            );
        }
        self.expansions.inlines[index].expanding = true;
        let value = self.expanding((name, in_library), parameters, span, |checker| {
            let ty = checker.type_name(&definition.ty)?;
            checker.body_as(&definition.value, ty, name, "D_OP_INCOMPAT")
        });
        self.expansions.inlines[index].expanding = false;
        let value = value?;
        if definition.parameters.is_empty() && value.constant().is_some() {
            self.expansions.inlines[index].constant = Some(value.clone());
        }
        self.bound(bindings, value)
    }

    /// The value of an inline or of a translator's member, in its declared type.
    fn body_as(
        &mut self,
        body: &ast::Expr,
        ty: TypeId,
        name: &str,
        tag: &'static str,
    ) -> Result<Value> {
        let value = self.expr(body)?;
        if !self.fits(&value, ty) {
            return Err(self.misfit(&format!("`{name}`"), ty, &value, tag));
        }
        let is_stored = matches!(value.form, Form::Stored(..)) && self.types.same(value.ty, ty);
        if is_stored {
            return Ok(Value {
                ty,
                unit: self.types.unit(ty).or(value.unit),
                ..value
            });
        }
        // A string given to an array of characters stays one, until a struct must hold it.
        let is_text = self.types.is_array(ty) && self.types.is_string(value.ty);
        if is_text {
            Ok(value)
        } else {
            self.retype(value, ty)
        }
    }

    /// `xlate<to>(input)`
    pub(super) fn translate(&mut self, input: Value, to: TypeId, span: Span) -> Result<Value> {
        let output = self
            .types
            .element(to)
            .filter(|_| self.types.is_pointer(to))
            .unwrap_or(to);
        for definition in std::mem::take(&mut self.expansions.unresolved) {
            // If this kernel lacks a type, only the translators that need it are lost.
            if let Ok(output) = self.within_library("", span, Frame::default(), |checker| {
                checker.type_name(&definition.output)
            }) {
                self.add_translator(definition, output, None);
            }
        }
        let (mut best, mut failure) = (None, None);
        let candidates = self
            .expansions
            .by_output
            .get(&self.types.base(output))
            .cloned()
            .unwrap_or_default();
        self.spend(candidates.len(), span)?;
        for index in candidates {
            let in_library = self.expansions.translators[index].in_library;
            match self.translator_input(index, span) {
                Ok(ty) if self.fits(&input, ty) && (in_library || !self.in_library()) => {
                    let rank = (
                        self.types.same(ty, input.ty),
                        !in_library,
                        self.types.name(ty) == self.types.name(input.ty),
                    );
                    best = best
                        .into_iter()
                        .chain([(rank, index, ty)])
                        .max_by_key(|candidate| candidate.0);
                }
                Ok(_) => {}
                Err(error) => failure = Some(error),
            }
        }
        let Some((_, translator, ty)) = best else {
            let (from, to) = (self.describe(&input), self.types.name(to));
            return Err(failure.unwrap_or_else(|| {
                error!(
                    D_XLATE_NONE,
                    span, "there is no translator from {from} to `{to}`"
                )
            }));
        };
        let mut bindings = Vec::new();
        let input = self.share(input, ty, &mut bindings)?;
        Ok(Value::new(
            Form::Translated(
                Translation {
                    translator,
                    input,
                    bindings,
                }
                .into(),
            ),
            to,
            span,
        ))
    }

    fn translator_input(&mut self, index: usize, span: Span) -> Result<TypeId> {
        let Translator {
            definition,
            input,
            output,
            ..
        } = self.expansions.translators[index];
        if let Some(input) = input {
            return Ok(input);
        }
        let name = self.types.name(output);
        let input = self.within_library(&name, span, Frame::default(), |checker| {
            checker.type_name(&definition.input)
        })?;
        self.expansions.translators[index].input = Some(input);
        Ok(input)
    }

    fn expand_member(
        &mut self,
        index: usize,
        input: &Value,
        name: &Ident,
        span: Span,
    ) -> Result<Value> {
        let Translator {
            definition,
            in_library,
            output,
            ref members,
            ..
        } = self.expansions.translators[index];
        let Some(&body) = members.get(&name.name) else {
            let (from, to) = (self.types.name(input.ty), self.types.name(output));
            bail!(
                D_XLATE_NOCONV,
                span,
                "the translator from `{from}` to `{to}` does not fill in `{}`",
                name.name
            );
        };
        let parameters = definition
            .input
            .declarator
            .name
            .iter()
            .map(|name| (name.name.clone(), input.clone()))
            .collect();
        self.expanding((&name.name, in_library), parameters, span, |checker| {
            let (_, ty) = checker.find_member(output, name, "D_XLATE_MEMB")?;
            checker.body_as(body, ty, &name.name, "D_XLATE_INCOMPAT")
        })
    }

    pub(super) fn translated_member(
        &mut self,
        translation: Translation,
        name: &Ident,
        span: Span,
    ) -> Result<Value> {
        let mut value =
            self.expand_member(translation.translator, &translation.input, name, span)?;
        if let Form::Stored(_, access) = &mut value.form {
            *access = super::value::Access::ReadOnly;
        }
        self.bound(translation.bindings, value)
    }

    /// The whole struct that a translator makes.
    pub(super) fn compose(
        &mut self,
        translation: Translation,
        ty: TypeId,
        span: Span,
    ) -> Result<Expr> {
        let mut members = Vec::new();
        for (name, _) in &self.expansions.translators[translation.translator]
            .definition
            .members
        {
            let (member, member_ty) = self.find_member(ty, name, "D_XLATE_MEMB")?;
            if member.bits.is_some() {
                bail!(
                    D_OP_DYN,
                    span,
                    "`{}` cannot be translated whole, for its bit-field `{}`",
                    self.types.name(ty),
                    name.name
                );
            }
            let converted = self.deeper(span, |checker| {
                let value = checker.expand_member(
                    translation.translator,
                    &translation.input,
                    name,
                    span,
                )?;
                match value.form {
                    Form::Translated(_) if checker.types.is_pointer(member_ty) => {
                        Ok(fold::constant(0, Ty::Pointer, span))
                    }
                    _ => checker.convert(value, member_ty),
                }
            })?;
            members.push(((member.bit_offset / 8) as u32, converted));
        }
        let whole = self.typed(ExprKind::Compose(members), ty, span);
        let whole = self.bound(translation.bindings, whole)?;
        self.read(whole)
    }
}
