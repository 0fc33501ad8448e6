//! Arithmetic over named values: the formulas of group files and of the collector's `calc`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};

const DEEPEST: usize = 256;

#[derive(Clone, Copy, Debug)]
enum Step {
    Number(f64),
    Variable(usize),
    Unary(fn(f64) -> f64),
    Binary(fn(f64, f64) -> f64),
}

/// In postfix order, so that a long formula needs no deep recursion.
#[derive(Clone, Debug)]
pub struct Formula {
    steps: Vec<Step>,
    /// Each name once, in the order of first use.
    pub variables: Vec<String>,
}

impl Formula {
    pub fn parse(text: &str) -> Result<Self> {
        let mut parser = Parser {
            rest: text,
            formula: Self {
                steps: Vec::new(),
                variables: Vec::new(),
            },
            indices: HashMap::new(),
            depth: 0,
        };
        parser.sum()?;
        ensure!(!parser.eat(")"), "a `)` has no `(`");
        ensure!(
            parser.rest.is_empty(),
            "expected an operator {}",
            parser.here()
        );
        Ok(parser.formula)
    }

    /// `values` has one for each of [`Self::variables`].
    pub fn evaluate(&self, values: &[f64]) -> f64 {
        let mut stack = Vec::new();
        for step in &self.steps {
            let mut pop = || stack.pop().unwrap_or(f64::NAN);
            let value = match *step {
                Step::Number(number) => number,
                Step::Variable(index) => values[index],
                Step::Unary(function) => function(pop()),
                Step::Binary(function) => match (pop(), pop()) {
                    (right, left) if left.is_nan() || right.is_nan() => f64::NAN,
                    (right, left) => function(left, right),
                },
            };
            stack.push(value);
        }
        stack.pop().unwrap_or(f64::NAN)
    }
}

struct Parser<'a> {
    rest: &'a str,
    formula: Formula,
    indices: HashMap<&'a str, usize>,
    depth: usize,
}

type Operator = (&'static str, fn(f64, f64) -> f64);

impl<'a> Parser<'a> {
    fn eat(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest
            .strip_prefix(symbol)
            .map(|rest| self.rest = rest)
            .is_some()
    }

    fn take(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let end = self
            .rest
            .find(|character| !wanted(character))
            .unwrap_or(self.rest.len());
        let taken;
        (taken, self.rest) = self.rest.split_at(end);
        taken
    }

    fn here(&self) -> String {
        match self.rest {
            "" => "at the end".to_owned(),
            rest => format!("at `{rest:.20}`"),
        }
    }

    fn chain(
        &mut self,
        operators: &[Operator],
        operand: fn(&mut Self) -> Result<()>,
    ) -> Result<()> {
        operand(self)?;
        while let Some(&(_, function)) = operators.iter().find(|(symbol, _)| self.eat(symbol)) {
            operand(self)?;
            self.formula.steps.push(Step::Binary(function));
        }
        Ok(())
    }

    fn sum(&mut self) -> Result<()> {
        self.chain(&[("+", |a, b| a + b), ("-", |a, b| a - b)], Self::product)
    }

    fn product(&mut self) -> Result<()> {
        self.chain(
            &[
                ("*", |a, b| a * b),
                ("/", |a, b| if b == 0.0 { f64::NAN } else { a / b }),
                ("%", |a, b| a % b),
            ],
            Self::factor,
        )
    }

    fn factor(&mut self) -> Result<()> {
        self.depth += 1;
        ensure!(
            self.depth <= DEEPEST,
            "it is nested deeper than the limit of {DEEPEST}"
        );
        if self.eat("-") {
            self.factor()?;
            self.formula.steps.push(Step::Unary(|a| -a));
        } else if self.eat("(") {
            self.sum()?;
            self.close()?;
        } else if self
            .rest
            .starts_with(|first: char| first.is_ascii_digit() || first == '.')
        {
            self.number()?;
        } else {
            self.name()?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if self.eat(")") {
            return Ok(());
        }
        ensure!(!self.rest.is_empty(), "a `(` is never closed");
        bail!("expected an operator or `)` {}", self.here())
    }

    fn number(&mut self) -> Result<()> {
        let mut previous = ' ';
        let text = self.take(|character| {
            let is_exponent_sign = matches!((previous, character), ('e' | 'E', '+' | '-'));
            previous = character;
            character.is_ascii_alphanumeric() || character == '.' || is_exponent_sign
        });
        let number = text
            .parse()
            .ok()
            .with_context(|| format!("`{text:.20}` is not a number"))?;
        self.formula.steps.push(Step::Number(number));
        Ok(())
    }

    fn name(&mut self) -> Result<()> {
        // A counter's options are part of its name: `CBOX0C0:STATE=0x3F`.
        let name = self.take(|character| character.is_alphanumeric() || "_:=".contains(character));
        ensure!(
            !name.is_empty(),
            "expected a number or a name {}",
            self.here()
        );
        if self.eat("(") {
            return self.call(name);
        }
        let variables = &mut self.formula.variables;
        let index = *self.indices.entry(name).or_insert_with(|| {
            variables.push(name.to_owned());
            variables.len() - 1
        });
        self.formula.steps.push(Step::Variable(index));
        Ok(())
    }

    fn call(&mut self, name: &str) -> Result<()> {
        let function = match name.to_ascii_lowercase().as_str() {
            "min" => Step::Binary(f64::min),
            "max" => Step::Binary(f64::max),
            "sum" => Step::Binary(|a, b| a + b),
            "abs" => Step::Unary(f64::abs),
            "sqrt" => Step::Unary(f64::sqrt),
            "floor" => Step::Unary(f64::floor),
            "ceil" => Step::Unary(f64::ceil),
            _ => bail!(
                "`{name:.40}` is not a function: there are min, max, sum, abs, sqrt, floor and ceil"
            ),
        };
        if let Step::Binary(function) = function {
            self.chain(&[(",", function)], Self::sum)?;
        } else {
            self.sum()?;
            self.formula.steps.push(function);
        }
        self.close()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn arithmetic_has_the_usual_order() {
        for (text, expected) in [
            ("1.E-06*(A+B:EDGEDETECT)*1e+6", 10.0),
            ("A - B - 1", 5.0),
            ("A/B/2", 2.0),
            ("-A * -B + A", 24.0),
            ("max(A, B, 9) + sqrt(A*B)", 13.0),
        ] {
            let value = Formula::parse(text).unwrap().evaluate(&[8.0, 2.0]);
            assert!((value - expected).abs() < 1e-9, "{text} gave {value}");
        }
    }

    #[test]
    fn faults_are_named() {
        let deep = "(".repeat(100_000);
        for (text, expected) in [
            ("(A+B", "a `(` is never closed"),
            ("A+B)", "a `)` has no `(`"),
            ("A B", "expected an operator at `B`"),
            ("A+", "expected a number or a name at the end"),
            ("1,5*A", "expected an operator at `,5*A`"),
            (&deep, "it is nested deeper than the limit of 256"),
        ] {
            assert_eq!(Formula::parse(text).unwrap_err().to_string(), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn brackets_around_a_formula_change_nothing(text in "[-+*/ 1.eAé]{0,8}") {
            let value = |text: &str| Formula::parse(text).ok().map(|formula| formula.evaluate(&[3.0; 8]).to_bits());
            prop_assert_eq!(value(&text), value(&format!("({text})")));
        }
    }
}
