//! Entry to and return from kernel functions.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Fbt {}

impl Provider for Fbt {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
