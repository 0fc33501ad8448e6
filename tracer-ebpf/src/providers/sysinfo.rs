//! Bytes read and written at the system call.

use super::{Enabled, Provider};
use crate::lower::Generator;

#[derive(Default)]
pub struct Sysinfo {}

impl Provider for Sysinfo {
    fn generate(&self, _: &Generator, _: &Enabled) {}
}
