//! Functions and static probes in user programs.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct User {}

impl Provider for User {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
