//! Random well-typed expressions.

use std::rc::Rc;

use super::generate::Generator;
use super::subroutines::{self, Parameter};
use super::tree::{ARITHMETIC, COMPARISONS, Expr, Place, Probe, Type, Variable, signed};

const PIECES: [&str; 12] = [
    "/",
    "/",
    ".",
    "..",
    "a",
    "ab",
    "B",
    " ",
    "usr",
    "Zz@[`{",
    "0123456",
    "/a long/name.txt",
];

fn binary(op: &'static str, left: Expr, right: Expr) -> Expr {
    Expr::Binary(op, [left, right].into())
}

fn int(value: i64) -> Expr {
    Expr::Number(value, signed(32))
}

impl Generator {
    pub fn constant(&mut self, ty: Type) -> Expr {
        if ty != Type::Text {
            return Expr::Number(ty.wrap(self.value()), ty);
        }
        let pieces = self.pick(&[0, 1, 1, 2, 3, 5, 8, 20]);
        Expr::Text((0..pieces).map(|_| self.pick(&PIECES)).collect())
    }

    pub fn with_constant(&mut self, op: &'static str, constant: i64, depth: u32) -> Expr {
        binary(op, self.number(depth), int(constant))
    }

    /// One of few values, so that keys recur.
    pub fn key(&mut self, ty: Type, depth: u32) -> Expr {
        match ty {
            Type::Text if self.chance(60) => Expr::Text(self.pick(&["", "ab"]).into()),
            Type::Text if depth == 0 => self.constant(ty),
            Type::Text => self.text(depth - 1, false),
            _ if depth == 0 => Expr::Number(ty.wrap(self.pick(&[-1, 0, 1])), ty),
            _ => Expr::Cast(ty, self.with_constant("%", 2, depth - 1).into()),
        }
    }

    pub fn element(&mut self, variable: &Rc<Variable>, depth: u32) -> Place {
        let keys = match variable.kind {
            "array" if depth == 0 => vec![int(self.below(4) as i64)],
            "array" => {
                let mask = if self.chance(25) { 7 } else { 3 };
                let index = binary("&", self.opaque(depth - 1), int(mask));
                vec![Expr::Cast(signed(64), index.into())]
            }
            _ => (variable.keys.iter().map(|&ty| self.key(ty, depth))).collect(),
        };
        Place(variable.clone(), keys)
    }

    fn place(&mut self, wanted: impl Fn(&Variable) -> bool, depth: u32) -> Place {
        let mut suitable = self.variables.clone();
        suitable.retain(|variable| wanted(variable));
        let variable = self.pick(&suitable);
        self.element(&variable, depth)
    }

    fn variable(&mut self, depth: u32) -> Expr {
        match self.probe == Probe::Entry && self.chance(40) {
            true => Expr::Argument(self.below(5) as usize),
            false => Expr::Load(self.place(|variable| variable.ty != Type::Text, depth)),
        }
    }

    /// A number that the compiler cannot know.
    fn opaque(&mut self, depth: u32) -> Expr {
        match depth {
            0 => self.variable(0),
            _ => binary("+", self.variable(0), self.number(depth - 1)),
        }
    }

    /// Never constant, since `?:` with a constant condition has the type of one arm.
    pub fn condition(&mut self, depth: u32) -> Expr {
        match self.below(6) {
            0 => self.opaque(depth),
            1 | 2 if depth > 0 => {
                let op = self.pick(&["&&", "||"]);
                binary(op, self.condition(depth - 1), self.condition(depth - 1))
            }
            _ => binary(
                self.pick(&COMPARISONS),
                self.variable(0),
                self.number(depth),
            ),
        }
    }

    fn right_operand(&mut self, op: &str, depth: u32) -> Expr {
        match op {
            "/" | "%" if self.chance(20) => self.opaque(depth),
            "/" | "%" => self.with_constant("|", 1, depth),
            _ => self.number(depth),
        }
    }

    pub fn assignment(&mut self, is_text: bool, depth: u32) -> Expr {
        let place = self.place(|variable| (variable.ty == Type::Text) == is_text, depth);
        if is_text {
            let nullable = place.0.starts_null();
            return Expr::Assign(place, "", self.text(depth, nullable).into());
        }
        match self.below(10) {
            0..3 => Expr::Assign(place, "", self.number(depth).into()),
            3..5 => Expr::Step(place, self.pick(&["++x", "--x", "x++", "x--"])),
            _ => {
                let op = self.pick(&ARITHMETIC);
                Expr::Assign(place, op, self.right_operand(op, depth).into())
            }
        }
    }

    /// Nested to the right, so that every left operand waits for all that follows it.
    pub fn chain(&mut self, length: u32) -> Expr {
        (0..length).fold(self.number(1), |rest, _| match self.below(6) {
            0 => Expr::Conditional([self.condition(0), self.number(0), rest].into()),
            _ => binary(self.pick(&["+", "-", "^"]), self.number(1), rest),
        })
    }

    pub fn number(&mut self, depth: u32) -> Expr {
        let Some(depth) = depth.checked_sub(1) else {
            let ty = self.int_type();
            return match self.chance(self.constants) {
                true => self.constant(ty),
                false => self.variable(0),
            };
        };
        match self.below(26) {
            0..8 => {
                let op = self.pick(&ARITHMETIC);
                binary(op, self.number(depth), self.right_operand(op, depth))
            }
            8..10 => binary(
                self.pick(&COMPARISONS),
                self.number(depth),
                self.number(depth),
            ),
            10 | 11 => {
                let op = self.pick(&["&&", "||", "^^", ","]);
                binary(op, self.number(depth), self.number(depth))
            }
            12 | 13 => {
                let (left, op) = (self.text(depth, true), self.pick(&COMPARISONS));
                match self.chance(15) {
                    true => binary(op, left, Expr::Null),
                    false => binary(op, left, self.text(depth, true)),
                }
            }
            14 | 15 => Expr::Unary(self.pick(&["+", "-", "~", "!"]), self.number(depth).into()),
            16 => Expr::Cast(self.int_type(), self.number(depth).into()),
            17 => {
                let parts = [
                    self.condition(depth),
                    self.number(depth),
                    self.number(depth),
                ];
                Expr::Conditional(parts.into())
            }
            18 | 19 => self.assignment(false, depth),
            20 if self.chance(30) => Expr::Sizeof(self.number(depth).into()),
            20 | 21 => self.variable(depth),
            _ => self.call(false, depth, false),
        }
    }

    /// Unless it is `nullable`, it is seldom NULL.
    pub fn text(&mut self, depth: u32, nullable: bool) -> Expr {
        let nullable = nullable || self.chance(5);
        let suits = |v: &Variable| v.ty == Type::Text && (nullable || !v.starts_null());
        let Some(depth) = depth.checked_sub(1) else {
            let probe = self.probe;
            return match probe {
                _ if self.chance(self.constants + 15) => self.constant(Type::Text),
                Probe::Entry | Probe::Return if self.chance(20) => {
                    let names = [("execname", "arguments"), ("probefunc", "getpgid")];
                    let (name, value) = self.pick(&names);
                    Expr::Builtin(name, value)
                }
                _ => Expr::Load(self.place(suits, 0)),
            };
        };
        match self.below(10) {
            0 => {
                let (condition, then) = (self.condition(depth), self.text(depth, nullable));
                let otherwise = match nullable && self.chance(30) {
                    true => Expr::Null,
                    false => self.text(depth, nullable),
                };
                Expr::Conditional([condition, then, otherwise].into())
            }
            1 => self.assignment(true, depth),
            2 => Expr::Load(self.place(suits, depth)),
            _ => self.call(true, depth, nullable),
        }
    }

    fn call(&mut self, is_text: bool, depth: u32, nullable: bool) -> Expr {
        let suitable: Vec<_> = (subroutines::ALL.iter())
            .filter(|each| (each.result == Type::Text) == is_text)
            .filter(|each| nullable || !each.can_be_null())
            .filter(|each| self.probe == Probe::Entry || !each.needs_the_workload())
            .collect();
        let subroutine = self.pick(&suitable);
        let argument = |parameter: &Parameter| match parameter {
            Parameter::Text => self.text(depth, false),
            Parameter::Number => self.number(depth),
            Parameter::Position if self.chance(10) => self.number(depth),
            Parameter::Position => self.with_constant("%", 13, depth),
            Parameter::Character => int(self.pick(b"/.a z").into()),
            Parameter::Base => int(self.pick(&[2, 8, 10, 16])),
        };
        let arguments = subroutine.parameters.iter().map(argument).collect();
        Expr::Call(subroutine, arguments)
    }
}
