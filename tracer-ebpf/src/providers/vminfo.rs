//! Page faults and paging.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Vminfo {}

impl Provider for Vminfo {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
