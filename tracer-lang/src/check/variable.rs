//! Variables and assignment. A variable that is not declared takes its type from its first value.

use std::collections::HashMap;

use tracer_common::value::{IntType, Unit};

use super::names::{Entity, Space};
use super::operator::Operation;
use super::value::{Access, CommonUnit, Form, Value};
use super::{Checker, Frame, fold};
use crate::diagnostic::{Diagnostic, Result, bail, counted, error};
use crate::hir::{self, Place, Root, Scope, Span, Ty, VarId};
use crate::syntax::ast::{Argument, Arithmetic, Clause, Expr, ExprKind, Ident, Name, Stmt};
use crate::types::{Kind, TypeId, Types};

struct Variable {
    name: Name,
    scope: Scope,
    keys: Vec<TypeId>,
    ty: TypeId,
    declared: bool,
    unit: CommonUnit,
    /// Given on first use, so that unused declarations cost nothing.
    id: Option<VarId>,
}

/// Where a variable that is read too early can learn its type.
#[derive(Clone, Copy)]
struct Assignment<'a> {
    clause: usize,
    /// Absent for `++` and `+=`, and while this value is itself being checked.
    value: Option<&'a Expr>,
}

#[derive(Default)]
pub struct Variables<'a> {
    all: Vec<Variable>,
    /// Indices into `all`, by [`VarId`].
    used: Vec<usize>,
    assignments: HashMap<(Scope, Name), Assignment<'a>>,
    inferring: bool,
}

pub fn spell(scope: Scope, name: &str) -> String {
    match scope {
        Scope::Global => name.into(),
        Scope::Thread => format!("self->{name}"),
        Scope::Clause => format!("this->{name}"),
    }
}

fn is_zero(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Name(Scope::Global, name) => &**name == "NULL",
        kind => matches!(kind, ExprKind::Int(0, _)),
    }
}

impl<'a> Variables<'a> {
    pub fn note_assignments(&mut self, number: usize, clause: &'a Clause) {
        self.note_block(number, &clause.body);
        clause
            .predicate
            .iter()
            .for_each(|predicate| self.note(number, predicate));
    }

    fn note_block(&mut self, clause: usize, block: &'a [Stmt]) {
        for statement in block {
            match statement {
                Stmt::Expr(expr) => self.note(clause, expr),
                Stmt::If {
                    condition,
                    then,
                    otherwise,
                } => {
                    self.note(clause, condition);
                    self.note_block(clause, then);
                    self.note_block(clause, otherwise);
                }
            }
        }
    }

    fn note(&mut self, clause: usize, expr: &'a Expr) {
        expr.kind
            .for_each_child(&mut |child| self.note(clause, child));
        let (target, value) = match &expr.kind {
            ExprKind::Assign(None, target, value) => (target, Some(&**value)),
            ExprKind::Assign(_, target, _) | ExprKind::Step { target, .. } => (target, None),
            _ => return,
        };
        if let ExprKind::Name(scope, name) = &target.subscripted().0.kind {
            let first = self
                .assignments
                .entry((*scope, name.clone()))
                .or_insert(Assignment { clause, value });
            // Storing 0 only frees a variable, so any other value says more about its type.
            if first.value.is_some_and(is_zero)
                && !value.is_some_and(is_zero)
                && *scope != Scope::Global
            {
                *first = Assignment { clause, value };
            }
        }
    }

    pub fn is_assigned(&self, global: &Name) -> bool {
        self.assignments
            .contains_key(&(Scope::Global, global.clone()))
    }

    pub fn assigned(&self, scope: Scope) -> impl Iterator<Item = &str> {
        self.assignments
            .keys()
            .filter(move |key| key.0 == scope)
            .map(|key| &*key.1)
    }

    fn add(
        &mut self,
        scope: Scope,
        name: &Name,
        keys: Vec<TypeId>,
        ty: TypeId,
        declared: bool,
    ) -> usize {
        let unit = CommonUnit::default();
        self.all.push(Variable {
            name: name.clone(),
            scope,
            keys,
            ty,
            declared,
            unit,
            id: None,
        });
        self.all.len() - 1
    }

    pub fn finish(&self, types: &Types) -> Vec<hir::Variable> {
        let describe = |variable: &Variable| hir::Variable {
            name: variable.name.to_string(),
            scope: variable.scope,
            keys: variable.keys.iter().map(|&key| types.repr(key)).collect(),
            ty: types.repr(variable.ty),
        };
        self.used
            .iter()
            .map(|&index| describe(&self.all[index]))
            .collect()
    }
}

impl Checker<'_> {
    pub(super) fn declare_variable(
        &mut self,
        scope: Scope,
        name: &Ident,
        keys: Vec<TypeId>,
        ty: TypeId,
    ) -> Result<()> {
        self.require_complete(ty, name.span)?;
        if let Some(Entity::Variable(earlier)) = self.lookup_here(Space::Value(scope), &name.name) {
            let earlier = &self.variables.all[earlier];
            let same_keys = earlier.keys.len() == keys.len()
                && earlier
                    .keys
                    .iter()
                    .zip(&keys)
                    .all(|(&a, &b)| self.types.same(a, b));
            if same_keys && self.types.same(earlier.ty, ty) {
                return Ok(());
            }
        }
        let variable = self.variables.add(scope, &name.name, keys, ty, true);
        self.define(Space::Value(scope), name, Entity::Variable(variable))
    }

    /// A `this->` variable that no program can name.
    pub(super) fn hidden_variable(&mut self, name: &str, ty: TypeId, span: Span) -> Place {
        let variable = self
            .variables
            .add(Scope::Clause, &name.into(), Vec::new(), ty, true);
        self.variable_place(variable, Vec::new(), span)
    }

    /// Makes a variable that was not declared, unless checking its keys or value has made it.
    fn create(
        &mut self,
        scope: Scope,
        name: &Name,
        keys: &[Value],
        ty: TypeId,
        span: Span,
    ) -> Result<usize> {
        if let Some(Entity::Variable(made)) = self.lookup_here(Space::Value(scope), name) {
            return Ok(made);
        }
        if scope == Scope::Clause && !keys.is_empty() {
            return Err(error!(
                D_ARR_LOCAL,
                span, "a `this->` variable cannot be an associative array"
            )
            .with_hint("use `self->`"));
        }
        let mut key_types = Vec::new();
        for key in keys {
            let ty = self.implied_type(key);
            self.require_key(key)?;
            // Integers of every width share an array, so that no key is ever cut short.
            key_types.push(if self.types.is_int(ty) {
                TypeId::LONG
            } else {
                ty
            });
        }
        let variable = self.variables.add(scope, name, key_types, ty, false);
        self.insert(Space::Value(scope), name, Entity::Variable(variable));
        Ok(variable)
    }

    pub(super) fn require_key(&self, key: &Value) -> Result<()> {
        if matches!(self.types.repr(key.ty), Ty::Void | Ty::Float { .. }) {
            bail!(
                D_KEY_TYPE,
                key.span,
                "a key cannot be {}",
                self.describe(key)
            );
        }
        Ok(())
    }

    /// Reads a variable ahead of its first assignment, by looking at that assignment.
    pub(super) fn infer_variable(
        &mut self,
        scope: Scope,
        name: &Name,
        keys: &[Argument],
        span: Span,
    ) -> Result<Option<Value>> {
        let key = (scope, name.clone());
        let assignment = self
            .variables
            .assignments
            .get(&key)
            .copied()
            .filter(|_| !self.in_library());
        let may_be_early = |assignment: Assignment| {
            scope != Scope::Global
                || self.variables.inferring
                || self.clause.in_predicate && assignment.clause == self.clause.number
        };
        if keys.is_empty() && !assignment.is_some_and(may_be_early) {
            return Ok(None);
        }
        let keys = self.keys(keys)?;
        let mut first = None;
        if let Some(Assignment {
            clause,
            value: Some(value),
        }) = assignment
            && !self.probes.of(clause).is_empty()
        {
            self.variables.assignments.insert(
                key,
                Assignment {
                    clause,
                    value: None,
                },
            );
            let outer =
                std::mem::replace(&mut self.clause, super::clause::ClauseState::new(clause));
            let inferring = std::mem::replace(&mut self.variables.inferring, true);
            let value = self.within(Frame::default(), |checker| checker.expr(value));
            (self.clause, self.variables.inferring) = (outer, inferring);
            first = Some(value?);
        }
        let ty = first
            .as_ref()
            .map_or(Ok(TypeId::LONG), |value| self.type_to_hold(value))?;
        let variable = self.create(scope, name, &keys, ty, span)?;
        first
            .iter()
            .for_each(|value| self.note_unit(variable, value));
        self.element_of(variable, keys, span).map(Some)
    }

    fn type_to_hold(&mut self, value: &Value) -> Result<TypeId> {
        if self.types.repr(value.ty) == Ty::Void {
            let error = error!(
                D_OP_INCOMPAT,
                value.span,
                "a variable cannot hold {}",
                self.describe(value)
            );
            let hint = self.read(value.clone()).err().and_then(|cause| cause.hint);
            return Err(Diagnostic { hint, ..error });
        }
        Ok(self.implied_type(value))
    }

    fn note_unit(&mut self, variable: usize, value: &Value) {
        if value.constant().is_none() || value.unit.is_some() {
            self.variables.all[variable].unit.add(value.unit);
        }
    }

    fn keys(&mut self, keys: &[Argument]) -> Result<Vec<Value>> {
        keys.iter().map(|key| self.unlabelled(key)).collect()
    }

    /// `variable`, or `variable[keys]`.
    pub(super) fn variable(
        &mut self,
        variable: usize,
        keys: &[Argument],
        span: Span,
    ) -> Result<Value> {
        if self.variables.all[variable].keys.is_empty() {
            let whole = self.element_of(variable, Vec::new(), span)?;
            return self.subscript(whole, keys, span);
        }
        let keys = self.keys(keys)?;
        self.element_of(variable, keys, span)
    }

    fn element_of(&mut self, variable: usize, keys: Vec<Value>, span: Span) -> Result<Value> {
        let Variable {
            scope,
            ref name,
            keys: ref types,
            ty,
            declared,
            unit,
            ..
        } = self.variables.all[variable];
        let name = spell(scope, name);
        if keys.is_empty() && !types.is_empty() {
            bail!(
                D_IDENT_BADREF,
                span,
                "`{name}` is an associative array, and needs {}",
                counted(types.len(), "key")
            );
        }
        if keys.len() != types.len() {
            bail!(
                D_PROTO_LEN,
                span,
                "`{name}` has {}, not {}",
                counted(types.len(), "key"),
                keys.len()
            );
        }
        let mut converted = Vec::new();
        for (key, to) in keys.into_iter().zip(types.clone()) {
            if !self.fits(&key, to) {
                return Err(self.misfit(&format!("this key of `{name}`"), to, &key, "D_PROTO_ARG"));
            }
            converted.push(self.convert_to_store(key, to)?);
        }
        let place = self.variable_place(variable, converted, span);
        let value = self.stored(place, Access::Variable(variable), ty, span);
        let unit = value.unit.filter(|_| declared).or(unit.unit);
        Ok(value.with_unit(unit))
    }

    fn variable_place(&mut self, index: usize, keys: Vec<hir::Expr>, span: Span) -> Place {
        let Variables { all, used, .. } = &mut self.variables;
        let id = *all[index].id.get_or_insert_with(|| {
            used.push(index);
            VarId(used.len() as u32 - 1)
        });
        fold::place(
            Root::Variable { id, keys },
            self.types.repr(all[index].ty),
            span,
        )
    }

    /// What is assigned to. A new variable is made to hold `value`, or else a 64-bit integer.
    fn target(&mut self, target: &Expr, value: Option<&Value>) -> Result<Value> {
        let (span, (base, keys)) = (self.at(target.span), target.subscripted());
        let ExprKind::Name(scope, name) = &base.kind else {
            return self.expr(target);
        };
        if !self.is_known(*scope, name, span)? {
            let keys = self.keys(keys)?;
            let ty = value.map_or(Ok(TypeId::LONG), |value| self.type_to_hold(value))?;
            let variable = self.create(*scope, name, &keys, ty, span)?;
            return self.element_of(variable, keys, span);
        }
        // A string's address would not outlive the firing, so such a `char *` keeps the text.
        if let Some(Entity::Variable(variable)) = self.lookup_here(Space::Value(*scope), name)
            && let variable = &mut self.variables.all[variable]
            && variable.id.is_none()
            && variable.scope != Scope::Clause
            && self.types.is_pointer(variable.ty)
            && self.types.is_chars(variable.ty)
            && value
                .is_some_and(|value| value.is_string_address() || self.types.is_string(value.ty))
        {
            variable.ty = TypeId::STRING;
        }
        self.expr(target)
    }

    fn writable(&self, target: Value) -> Result<(Box<Place>, Access)> {
        let span = target.span;
        match target.form {
            Form::Stored(_, Access::ReadOnly) | Form::Translated(_) => {
                bail!(D_OP_WRITE, span, "this can only be read")
            }
            Form::Stored(place, access) => Ok((place, access)),
            Form::Computed(hir::Expr {
                kind: hir::ExprKind::Builtin { name, arguments },
                ..
            }) if arguments.is_empty() => Err(error!(
                D_OP_WRITE,
                span, "`{name}` is built in, and can only be read"
            )
            .with_hint(format!("use another name, or `this->{name}`"))),
            Form::Aggregation => Err(error!(
                D_OP_DYN,
                span, "an aggregation is updated only by a statement of its own"
            )
            .with_hint("write `@name = count();` or `@name = sum(value);`")),
            _ => bail!(
                D_OP_LVAL,
                span,
                "this is not a variable, and cannot be assigned to"
            ),
        }
    }

    pub(super) fn assign(&mut self, target: &Expr, value: &Expr, span: Span) -> Result<Value> {
        let value = self.expr(value)?;
        let target = self.target(target, Some(&value))?;
        let (ty, unit) = (target.ty, value.unit);
        let (place, access) = self.writable(target)?;
        let variable = if let Access::Variable(variable) = access {
            Some(variable)
        } else {
            None
        };
        if !self.fits(&value, ty) {
            return Err(self.misassigned(variable, ty, &value));
        }
        if let Some(variable) = variable {
            self.warn_of_truncation(variable, &value);
            self.note_unit(variable, &value);
        }
        let value = self.convert_to_store(value, ty)?.into();
        Ok(self
            .typed(hir::ExprKind::Assign { place, value }, ty, span)
            .with_unit(unit))
    }

    fn misassigned(&self, variable: Option<usize>, ty: TypeId, value: &Value) -> Diagnostic {
        let Some(variable) = variable.map(|variable| &self.variables.all[variable]) else {
            return self.misfit("this assignment", ty, value, "D_OP_INCOMPAT");
        };
        let error = self.misfit(
            &format!("`{}`", spell(variable.scope, &variable.name)),
            ty,
            value,
            "D_OP_INCOMPAT",
        );
        if variable.declared {
            error
        } else {
            error.with_hint("a variable keeps the type of its first value, unless it is declared")
        }
    }

    /// After `t = 0`, `t = timestamp` loses the top half without a word from DTrace.
    fn warn_of_truncation(&mut self, variable: usize, value: &Value) {
        let Variable {
            scope,
            ref name,
            ty,
            declared,
            ..
        } = self.variables.all[variable];
        let is_cut = self.types.int(ty) == Some(IntType::I32) && self.types.size(value.ty) == 8;
        if is_cut && !declared && value.unit == Some(Unit::Nanoseconds) && !self.variables.inferring
        {
            let message = format!(
                "`{}` is an `int`, which holds only two seconds of nanoseconds",
                spell(scope, name)
            );
            self.warn(
                Diagnostic::warning(message, value.span)
                    .with_hint("its first value made it so; declare it as `uint64_t`"),
            );
        }
    }

    /// `target op= operand`; or, with no operand, `++` or `--`.
    pub(super) fn update(
        &mut self,
        op: Arithmetic,
        target: &Expr,
        operand: Option<&Expr>,
        postfix: bool,
        span: Span,
    ) -> Result<Value> {
        let target = self.target(target, None)?;
        let is_number = matches!(
            self.types.kind(target.ty),
            Kind::Int(_) | Kind::Enum(..) | Kind::Pointer(_)
        );
        if !is_number && !matches!(target.form, Form::Aggregation) {
            let message = format!(
                "expected a number or a pointer, not {}",
                self.describe(&target)
            );
            return Err(
                Diagnostic::error(message, target.span).with_tag(if operand.is_some() {
                    "D_OP_INCOMPAT"
                } else {
                    "D_OP_SCALAR"
                }),
            );
        }
        let left = Value {
            unit: target.unit,
            ..self.integer(0, target.ty, target.span)
        };
        let (place, access) = self.writable(target)?;
        let operand = match operand {
            Some(operand) => self.expr(operand)?,
            None => self.integer(1, TypeId::INT, span),
        };
        let only_counts =
            matches!(op, Arithmetic::Add | Arithmetic::Sub) && operand.constant().is_some();
        let Operation {
            op, right, unit, ..
        } = self.operation(op, &left, operand, span)?;
        if let Access::Variable(variable) = access
            && !only_counts
        {
            self.variables.all[variable].unit.add(unit);
        }
        let kind = hir::ExprKind::Update {
            place,
            op,
            operand: right.into(),
            postfix,
        };
        Ok(self.typed(kind, left.ty, span).with_unit(unit))
    }
}
