//! Conditions, lowered to branches without ever making a 0 or a 1.

use tracer_lang::hir::{CompareOp, Expr, ExprKind, Ty};

use super::Lowerer;
use crate::build::{Label, Str, Test, Text};
use crate::ir::{Condition, Operand};

impl Lowerer<'_> {
    /// Goes to `target` if the truth of `expr` is `sense`.
    pub(super) fn branch(&mut self, expr: &Expr, sense: bool, target: Label) {
        let b = self.b;
        match &expr.kind {
            ExprKind::And(left, right) | ExprKind::Or(left, right) => {
                let deciding = matches!(expr.kind, ExprKind::Or(..));
                b.block(|end| {
                    self.branch(left, deciding, if sense == deciding { target } else { end });
                    self.branch(right, sense, target);
                });
            }
            ExprKind::Compare {
                op: op @ (CompareOp::Eq | CompareOp::Ne),
                left,
                right,
                ..
            } if left.ty == Ty::String || matches!(right.kind, ExprKind::Const(0)) => {
                let if_equal = (*op == CompareOp::Eq) == sense;
                if left.ty != Ty::String {
                    return self.branch(left, !if_equal, target);
                }
                let longest = self.string_size() as usize - 1;
                self.may_cut = [(left, right), (right, left)].iter().any(|(one, other)| {
                    matches!(&one.kind, ExprKind::Text(text) if text.len() < longest)
                        && matches!(&other.kind, ExprKind::Builtin { name, .. } if name == "copyinstr")
                });
                let [left, right] = self.pair(left, right).map(|value| value.string());
                self.may_cut = false;
                let [left, right] = [left, right].map(|string| self.string_for_test(string));
                b.block(|end| {
                    let different = if if_equal { end } else { target };
                    b.goto_if(left.present.differs(right.present), different);
                    b.unless_text_equal(&left.text, &right.text, different);
                    if if_equal {
                        b.goto(target);
                    }
                });
            }
            _ => {
                let mut test = self.test(expr);
                [test.left, test.right] = [test.left, test.right].map(|side| self.for_test(side));
                b.goto_if(if sense { test } else { !test }, target);
            }
        }
    }

    fn string_for_test(&self, Str { text, present }: Str) -> Str {
        Str {
            text: match text {
                Text::Words(words) => Text::Words(words.map(|word| self.for_test(word))),
                text => text,
            },
            present: self.for_test(present),
        }
    }

    /// 1 if a comparison or a logical operator holds, else 0.
    pub(super) fn truth(&mut self, expr: &Expr) -> Operand {
        if matches!(&expr.kind, ExprKind::Compare { left, .. } if left.ty != Ty::String) {
            return self.b.truth(self.test(expr));
        }
        let result = self.merge(0);
        self.b.block(|end| {
            self.branch(expr, false, end);
            self.yield_to(result, 1);
        });
        self.merged(result)
    }

    fn test(&mut self, expr: &Expr) -> Test {
        let b = self.b;
        match &expr.kind {
            ExprKind::Compare {
                op, left, right, ..
            } if left.ty == Ty::String => {
                let [left, right] = self.pair(left, right).map(|value| value.string());
                // NULL comes before the empty string, and so before all others.
                let order = b.shl(b.compare_text(&left.text, &right.text), 1);
                b.add(order, b.sub(left.present, right.present))
                    .test(condition(*op, true), 0)
            }
            ExprKind::Compare {
                op,
                signed,
                left,
                right,
            } => {
                let [left, right] = self.pair(left, right).map(|value| value.number());
                left.test(condition(*op, *signed), right)
            }
            ExprKind::StringAddress(string) => self.eval(string).string().present.nonzero(),
            _ => self.number(expr).nonzero(),
        }
    }
}

fn condition(op: CompareOp, signed: bool) -> Condition {
    let (if_signed, if_unsigned) = match op {
        CompareOp::Eq => return Condition::Eq,
        CompareOp::Ne => return Condition::Ne,
        CompareOp::Lt => (Condition::SLt, Condition::ULt),
        CompareOp::Le => (Condition::SLe, Condition::ULe),
        CompareOp::Gt => (Condition::SGt, Condition::UGt),
        CompareOp::Ge => (Condition::SGe, Condition::UGe),
    };
    if signed { if_signed } else { if_unsigned }
}
