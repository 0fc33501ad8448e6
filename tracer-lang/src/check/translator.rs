//! Translators: structs whose members are expressions over an input.

use std::collections::HashMap;

use super::expand::{Bindings, apart_from_probes, bind};
use super::value::{Form, Value};
use super::{Checker, Frame, fold};
use crate::diagnostic::{Diagnostic, Result, bail, error};
use crate::hir::{Expr, ExprKind, Span, Ty};
use crate::syntax::ast::{self, Ident, Name};
use crate::types::TypeId;

struct Translator<'a> {
    definition: &'a ast::Translator,
    in_library: bool,
    output: TypeId,
    /// A library's is resolved only when its output is asked for.
    input: Option<Result<TypeId>>,
    members: HashMap<Name, &'a ast::Expr>,
}

/// A translator, applied to an input.
#[derive(Clone, Debug)]
pub struct Translation {
    translator: usize,
    /// Cheap to repeat.
    input: Value,
    pub bindings: Bindings,
}

impl Translation {
    /// Evaluates only the input.
    pub fn effect(self, span: Span) -> Expr {
        let nothing = fold::constant(0, fold::BOOL, span);
        self.bindings.into_iter().rfold(nothing, bind)
    }
}

#[derive(Default)]
pub struct Translators<'a> {
    all: Vec<Translator<'a>>,
    /// Indices into `all`, by the struct that they make.
    by_output: HashMap<TypeId, Vec<usize>>,
    /// The libraries' translators, until one is first needed.
    pub unresolved: Vec<&'a ast::Translator>,
}

impl<'a> Checker<'a> {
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
            .translators
            .by_output
            .get(&self.types.base(output))
            .cloned()
            .unwrap_or_default();
        self.spend(rivals.len(), span)?;
        let mut rivals = rivals.iter().map(|&rival| &self.translators.all[rival]);
        if rivals.any(|rival| {
            !rival.in_library
                && matches!(rival.input, Some(Ok(other)) if self.types.same(other, input))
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
        let Translators { all, by_output, .. } = &mut self.translators;
        by_output
            .entry(self.types.base(output))
            .or_default()
            .push(all.len());
        all.push(Translator {
            definition,
            in_library: input.is_none(),
            output,
            input: input.map(Ok),
            members,
        });
    }

    /// `xlate<to>(input)`
    pub(super) fn translate(&mut self, input: Value, to: TypeId, span: Span) -> Result<Value> {
        let output = self
            .types
            .element(to)
            .filter(|_| self.types.is_pointer(to))
            .unwrap_or(to);
        for definition in std::mem::take(&mut self.translators.unresolved) {
            // If this kernel lacks a type, only the translators that need it are lost.
            if let Ok(output) = self.within_library("", span, Frame::default(), |checker| {
                checker.type_name(&definition.output)
            }) {
                self.add_translator(definition, output, None);
            }
        }
        let (mut best, mut failure) = (None, None);
        let candidates = self
            .translators
            .by_output
            .get(&self.types.base(output))
            .cloned()
            .unwrap_or_default();
        self.spend(candidates.len(), span)?;
        for index in candidates {
            let in_library = self.translators.all[index].in_library;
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
            ref input,
            output,
            ..
        } = self.translators.all[index];
        if let Some(known) = input {
            return known.clone().map_err(|error| Diagnostic { span, ..error });
        }
        let name = self.types.name(output);
        let input = self.within_library(&name, span, Frame::default(), |checker| {
            checker.type_name(&definition.input)
        });
        self.translators.all[index].input = Some(input.clone());
        input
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
        } = self.translators.all[index];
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
        for (name, _) in &self.translators.all[translation.translator]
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

    /// Checks the user's translators, used or not.
    pub(super) fn check_translators(&mut self) -> Result<()> {
        for index in 0..self.translators.all.len() {
            let Translator {
                definition,
                in_library: false,
                input: Some(Ok(input)),
                ..
            } = self.translators.all[index]
            else {
                continue;
            };
            let input = self.new_temp(input, definition.input.span()).1;
            for (name, _) in &definition.members {
                apart_from_probes(self.expand_member(index, &input, name, name.span))?;
            }
        }
        Ok(())
    }
}
