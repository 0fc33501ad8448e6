//! Taking stacks at probe time.

use crate::lower::Generator;

/// Builds the programs that the stacks taken so far depend on.
pub fn generate(_: &Generator) {}
