//! The verdicts of an audit. They are written, and `merge` passes over them.

use serde::Serialize;

use crate::model::audit::Verdict;

#[derive(Serialize)]
#[serde(tag = "type", rename = "verdict")]
pub struct VerdictLine<'a> {
    name: &'static str,
    level: &'static str,
    device: Option<&'a str>,
    figure: Option<f64>,
    message: &'a str,
    advice: &'a str,
}

impl<'a> VerdictLine<'a> {
    pub fn new(verdict: &'a Verdict) -> Self {
        Self {
            name: verdict.finding.name(),
            level: verdict.finding.level().name(),
            device: verdict.device.as_deref(),
            figure: verdict.figure,
            message: &verdict.message,
            advice: &verdict.advice,
        }
    }
}
