//! Variables. One that is not declared takes its type from its first value.

use std::collections::HashMap;

use super::names::{Entity, Space};
use super::value::{Access, CommonUnit, Value};
use super::{Checker, Frame, fold};
use crate::diagnostic::{Diagnostic, Result, bail, counted, error};
use crate::hir::{self, Place, Root, Scope, Span, Ty, VarId};
use crate::syntax::ast::{Argument, Clause, Expr, ExprKind, Ident, Name, Stmt};
use crate::types::{TypeId, Types};

pub struct Variable {
    pub name: Name,
    pub scope: Scope,
    pub keys: Vec<TypeId>,
    pub ty: TypeId,
    pub declared: bool,
    pub unit: CommonUnit,
    /// Given on first use, so that unused declarations cost nothing.
    pub id: Option<VarId>,
    /// From `#pragma D keys`, or 0.
    room: u32,
}

/// Where a variable that is read too early can learn its type.
#[derive(Clone, Copy)]
struct Assignment<'a> {
    clause: usize,
    /// Absent for `++` and `+=`, and while this value is itself being checked.
    value: Option<&'a Expr>,
}

/// A value, after its clause and whether it is the operand of `+=` or the like.
type Given<'a> = (usize, bool, &'a Expr);

#[derive(Default)]
pub struct Variables<'a> {
    pub all: Vec<Variable>,
    /// Indices into `all`, by [`VarId`].
    used: Vec<usize>,
    assignments: HashMap<(Scope, Name), Assignment<'a>>,
    /// Each value but a literal 0.
    nonzero: HashMap<(Scope, Name), Vec<Given<'a>>>,
    pub inferring: bool,
}

pub fn spell(scope: Scope, name: &str) -> String {
    match scope {
        Scope::Global => name.into(),
        Scope::Thread => format!("self->{name}"),
        Scope::Clause => format!("this->{name}"),
    }
}

pub fn is_zero(expr: &Expr) -> bool {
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
                Stmt::Loop(whole) => {
                    let before = whole.start.iter().chain(&whole.condition);
                    before.for_each(|expr| self.note(clause, expr));
                    self.note_block(clause, &whole.body);
                    whole.step.iter().for_each(|expr| self.note(clause, expr));
                }
                Stmt::Each { body, .. } => self.note_block(clause, body),
                Stmt::Break | Stmt::Continue => {}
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
            if let ExprKind::Assign(op, _, value) = &expr.kind
                && !is_zero(value)
            {
                let all = self.nonzero.entry((*scope, name.clone())).or_default();
                all.push((clause, op.is_some(), value));
            }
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

    /// It counts as used from now on.
    pub fn id(&mut self, index: usize) -> VarId {
        *self.all[index].id.get_or_insert_with(|| {
            self.used.push(index);
            VarId(self.used.len() as u32 - 1)
        })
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
            room: 0,
        });
        self.all.len() - 1
    }

    /// `name` is as the script spells it.
    pub fn make_room(&mut self, name: &str, keys: u32, span: Span) -> Result<()> {
        let is_it = |it: &&mut Variable| !it.keys.is_empty() && spell(it.scope, &it.name) == name;
        let Some(array) = self.all.iter_mut().find(is_it) else {
            bail!(
                D_PRAGMA_UNUSED,
                span,
                "the program has no associative array `{name}`"
            );
        };
        array.room = keys;
        Ok(())
    }

    pub fn finish(&self, types: &Types) -> Vec<hir::Variable> {
        let describe = |variable: &Variable| hir::Variable {
            name: variable.name.to_string(),
            scope: variable.scope,
            keys: variable.keys.iter().map(|&key| types.repr(key)).collect(),
            ty: types.repr(variable.ty),
            room: variable.room,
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
    pub(super) fn create(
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
        if self.is_translated_pointer(key) {
            return Err(self.no_address(key).with_tag("D_KEY_TYPE"));
        }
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
        if assignment.is_none() && self.has_room_to_warn() {
            let message = format!(
                "`{}` is never assigned, so it is always 0",
                spell(scope, name)
            );
            let names = self
                .variables
                .assigned(scope)
                .chain(self.names_in(Space::Value(scope)));
            self.warn(Diagnostic::warning(message, span).suggesting(name, names));
        }
        let mut first = None;
        if let Some(Assignment {
            clause,
            value: Some(value),
        }) = assignment
            && self.probes.has_any(clause)
        {
            self.variables.assignments.insert(
                key,
                Assignment {
                    clause,
                    value: None,
                },
            );
            first = Some(self.ahead(clause, value)?);
        }
        let ty = first
            .as_ref()
            .map_or(Ok(TypeId::LONG), |value| self.type_to_hold(value))?;
        let variable = self.create(scope, name, &keys, ty, span)?;
        if assignment.and_then(|it| it.value).is_some_and(is_zero) {
            self.look_past_zero(variable);
        }
        first
            .iter()
            .for_each(|value| self.note_unit(variable, value));
        self.element_of(variable, keys, span).map(Some)
    }

    /// Checks a value of another clause, for its type alone.
    fn ahead(&mut self, clause: usize, value: &Expr) -> Result<Value> {
        let outer = std::mem::replace(&mut self.clause, super::clause::ClauseState::new(clause));
        let inferring = std::mem::replace(&mut self.variables.inferring, true);
        let value = self.within(Frame::default(), |checker| checker.expr(value));
        (self.clause, self.variables.inferring) = (outer, inferring);
        value
    }

    /// A literal 0 has just made this variable an `int`. It takes the type of its first other
    /// value, unless an `int` holds that too.
    pub(super) fn look_past_zero(&mut self, variable: usize) {
        let Variable { scope, name, .. } = &self.variables.all[variable];
        let values = self.variables.nonzero.remove(&(*scope, name.clone()));
        for (clause, is_operand, value) in values.into_iter().flatten() {
            // An error is reported when its own clause is checked.
            let Ok(value) = self.ahead(clause, value) else {
                continue;
            };
            let ty = match (self.types.int(value.ty), is_operand) {
                (Some(int), true) if int.bytes == 8 => TypeId::LONG,
                (_, true) => continue,
                (Some(int), false) if int.bytes < 8 => return,
                _ => self.type_to_hold(&value).unwrap_or(TypeId::INT),
            };
            self.variables.all[variable].ty = ty;
            return;
        }
    }

    pub(super) fn type_to_hold(&mut self, value: &Value) -> Result<TypeId> {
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

    pub(super) fn note_unit(&mut self, variable: usize, value: &Value) {
        if value.constant().is_none() || value.unit.is_some() {
            self.variables.all[variable].unit.add(value.unit);
        }
    }

    pub(super) fn keys(&mut self, keys: &[Argument]) -> Result<Vec<Value>> {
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

    pub(super) fn element_of(
        &mut self,
        variable: usize,
        keys: Vec<Value>,
        span: Span,
    ) -> Result<Value> {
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
        let id = self.variables.id(index);
        fold::place(
            Root::Variable { id, keys },
            self.types.repr(self.variables.all[index].ty),
            span,
        )
    }
}
