//! The lines of `tracer diff --format json`.

use std::fmt;

use serde::{Serialize, Serializer};

use super::{SummaryLine, UnitName};
use crate::model::Value;
use crate::notice::Notice;

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Line<'a> {
    Comparison {
        format_version: u32,
        spread: Option<&'static str>,
        before: SideObject,
        after: SideObject,
    },
    Change(ChangeLine<'a>),
    Notice(&'a Notice),
    Outcome {
        figures: usize,
        changed: usize,
        fails: bool,
    },
}

#[derive(Serialize)]
pub struct SideObject {
    pub runs: u64,
    pub intervals: u64,
    #[serde(flatten)]
    pub summary: SummaryLine,
}

#[derive(Serialize)]
pub struct ChangeLine<'a> {
    pub name: &'a str,
    pub key_names: Vec<&'a str>,
    pub keys: &'a [Value<'static>],
    pub figure: &'static str,
    pub unit: Option<UnitName>,
    pub per_second: bool,
    pub before: Option<Number>,
    pub after: Option<Number>,
    pub percent: Option<Number>,
    pub before_stddev: Option<Number>,
    pub after_stddev: Option<Number>,
    pub estimate: bool,
    pub only: Option<&'static str>,
    pub verdict: &'static str,
    pub fails: bool,
}

/// Written as an integer if it is one, and otherwise to six decimals.
#[derive(Clone, Copy)]
pub struct Number(f64);

impl Number {
    /// `None` if it is not finite.
    pub fn new(number: f64) -> Option<Self> {
        let short = format!("{number:.6}").parse().ok();
        short.filter(|_| number.is_finite()).map(Self)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 as i64 {
            whole if whole as f64 == self.0 => serializer.serialize_i64(whole),
            _ => serializer.serialize_f64(self.0),
        }
    }
}
