//! Processes and threads as they are created, run new programs, and end.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Proc {}

impl Provider for Proc {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
