//! TCP connections and traffic.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Tcp {}

impl Provider for Tcp {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
