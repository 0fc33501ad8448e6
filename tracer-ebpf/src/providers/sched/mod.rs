//! The scheduler.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Sched {}

impl Provider for Sched {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
