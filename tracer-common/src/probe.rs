//! Probe names and numbers.

use std::fmt;

/// A probe's number, as `tracer -l` shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProbeId(pub u32);

impl ProbeId {
    pub const BEGIN: Self = Self(1);
    pub const END: Self = Self(2);
    pub const ERROR: Self = Self(3);
}

/// One of the four parts of a probe's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Provider,
    Module,
    Function,
    Name,
}

/// `provider:module:function:name`. In a description the parts are globs, and an empty part
/// matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProbeName {
    pub provider: String,
    pub module: String,
    pub function: String,
    pub name: String,
}

impl ProbeName {
    pub fn new(provider: &str, module: &str, function: &str, name: &str) -> Self {
        Self {
            provider: provider.into(),
            module: module.into(),
            function: function.into(),
            name: name.into(),
        }
    }

    pub fn part(&self, part: Part) -> &str {
        match part {
            Part::Provider => &self.provider,
            Part::Module => &self.module,
            Part::Function => &self.function,
            Part::Name => &self.name,
        }
    }
}

impl fmt::Display for ProbeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{}:{}:{}",
            self.provider, self.module, self.function, self.name
        )
    }
}

/// The name of the probes that fire for each operation that has begun and not ended. They stand for
/// no event, so a description matches them only if it has this name written out.
pub const UNFINISHED: &str = "unfinished";
