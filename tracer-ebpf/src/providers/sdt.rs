//! The kernel's tracepoints.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Sdt {}

impl Provider for Sdt {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
