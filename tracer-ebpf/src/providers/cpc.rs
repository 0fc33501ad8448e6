//! Sampling on perf events.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Cpc {}

impl Provider for Cpc {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
