//! The parameters of `lquantize` and `llquantize`.

use std::mem::discriminant;
use std::ops::RangeInclusive;

use tracer_common::aggregation::AggFunction;
use tracer_common::buckets::{Buckets, LogLinear};

use super::Checker;
use super::action::Call;
use crate::diagnostic::{Diagnostic, Result, bail, error};

const SHORT: i64 = u16::MAX as i64;

/// The tag for the first way in which two uses of one aggregation differ.
pub fn difference(a: AggFunction, b: AggFunction) -> Option<&'static str> {
    use AggFunction::Histogram;
    let first =
        |tests: &[(bool, &'static str)]| tests.iter().find(|test| test.0).map(|test| test.1);
    match (a, b) {
        (Histogram(a), Histogram(b)) if discriminant(&a) != discriminant(&b) => Some("D_AGG_REDEF"),
        (
            Histogram(Buckets::Linear { low, step, levels }),
            Histogram(Buckets::Linear {
                low: l,
                step: s,
                levels: n,
            }),
        ) => first(&[
            (low != l, "D_LQUANT_MATCHBASE"),
            (step != s, "D_LQUANT_MATCHSTEP"),
            (levels != n, "D_LQUANT_MATCHLIM"),
        ]),
        (Histogram(Buckets::LogLinear(a)), Histogram(Buckets::LogLinear(b))) => first(&[
            (a.factor != b.factor, "D_LLQUANT_MATCHFACTOR"),
            (a.low != b.low, "D_LLQUANT_MATCHLMAG"),
            (a.high != b.high, "D_LLQUANT_MATCHHMAG"),
            (a.steps != b.steps, "D_LLQUANT_MATCHSTEPS"),
        ]),
        _ => (a != b).then_some("D_AGG_REDEF"),
    }
}

impl Checker<'_> {
    /// A constant parameter of a histogram. The tags are for a variable, and for a bad value.
    fn bound_of(
        &mut self,
        call: Call,
        position: usize,
        what: &str,
        range: RangeInclusive<i64>,
        tags: [&'static str; 2],
    ) -> Result<i64> {
        let value = self.unlabelled(&call.arguments[position])?;
        let tag = match value.constant() {
            Some(constant) if range.contains(&constant) => return Ok(constant),
            Some(..=0) if *range.start() == 1 => tags[0],
            Some(_) => tags[1],
            None => tags[0],
        };
        let message = format!(
            "the {what} of `{}()` must be a constant from {} to {}",
            call.name,
            range.start(),
            range.end()
        );
        Err(Diagnostic::error(message, value.span).with_tag(tag))
    }

    pub(super) fn linear(&mut self, call: Call) -> Result<Buckets> {
        const INT: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;
        let low = self.bound_of(
            call,
            1,
            "lower bound",
            INT,
            ["D_LQUANT_BASETYPE", "D_LQUANT_BASEVAL"],
        )?;
        let high = self.bound_of(
            call,
            2,
            "upper bound",
            INT,
            ["D_LQUANT_LIMTYPE", "D_LQUANT_LIMVAL"],
        )?;
        if low >= high {
            bail!(
                D_LQUANT_MISMATCH,
                call.span,
                "the lower bound, {low}, must be below the upper, {high}"
            );
        }
        let step = match call.arguments.len() {
            3 => 1,
            _ => self.bound_of(
                call,
                3,
                "step",
                1..=SHORT,
                ["D_LQUANT_STEPTYPE", "D_LQUANT_STEPVAL"],
            )?,
        };
        match (high - low) / step {
            0 => bail!(
                D_LQUANT_STEPLARGE,
                call.span,
                "a step of {step} does not fit between {low} and {high}"
            ),
            levels @ 1..=SHORT => Ok(Buckets::Linear {
                low,
                step: step as u32,
                levels: levels as u32,
            }),
            levels => Err(error!(
                D_LQUANT_STEPSMALL,
                call.span, "{levels} buckets are past the limit of {SHORT}"
            )
            .with_hint("use a larger step")),
        }
    }

    pub(super) fn log_linear(&mut self, call: Call) -> Result<Buckets> {
        let factor = self.bound_of(
            call,
            1,
            "factor",
            2..=SHORT,
            ["D_LLQUANT_FACTORTYPE", "D_LLQUANT_FACTORVAL"],
        )? as u32;
        let low = self.bound_of(
            call,
            2,
            "low magnitude",
            0..=SHORT,
            ["D_LLQUANT_LMAGTYPE", "D_LLQUANT_LMAGVAL"],
        )? as u32;
        let high = self.bound_of(
            call,
            3,
            "high magnitude",
            0..=SHORT,
            ["D_LLQUANT_HMAGTYPE", "D_LLQUANT_HMAGVAL"],
        )? as u32;
        let steps = self.bound_of(
            call,
            4,
            "number of steps",
            1..=SHORT,
            ["D_LLQUANT_STEPTYPE", "D_LLQUANT_STEPVAL"],
        )? as u32;
        if high < low {
            bail!(
                D_LLQUANT_HMAGVAL,
                call.span,
                "the high magnitude, {high}, is below the low, {low}"
            );
        }
        if u64::from(factor).checked_pow(high + 1).is_none() {
            bail!(
                D_LLQUANT_HMAGVAL,
                call.span,
                "{factor} to the power {} does not fit in 64 bits",
                high + 1
            );
        }
        let top = u64::from(factor).pow(low.max(1) + 1);
        if !(factor.is_multiple_of(steps)
            || steps.is_multiple_of(factor) && top.is_multiple_of(steps.into()))
        {
            bail!(
                D_LLQUANT_STEPVAL,
                call.span,
                "the number of steps must divide {factor}, or be a multiple of it that divides {top}"
            );
        }
        Ok(Buckets::LogLinear(LogLinear {
            factor,
            low,
            high,
            steps,
        }))
    }
}
