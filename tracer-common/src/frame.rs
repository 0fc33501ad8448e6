//! A place in code, with its names.

use std::fmt;
use std::sync::Arc;

/// One frame of a stack, or one symbol. It holds no address once it has a name, so that the same
/// place in two processes is the same key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Frame {
    pub module: Option<Arc<str>>,
    pub function: Option<Arc<str>>,
    /// From the start of the function, or the address if there is no function.
    pub offset: Option<u64>,
}

impl Frame {
    pub fn unnamed(address: u64) -> Self {
        Self {
            offset: Some(address),
            ..Self::default()
        }
    }
}

/// ``module`function+0xoffset``, less the parts that are unknown.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(module) = &self.module {
            f.write_str(module)?;
            if self.function.is_some() || self.offset.is_some() {
                f.write_str("`")?;
            }
        }
        match (&self.function, self.offset) {
            (Some(function), None | Some(0)) => f.write_str(function),
            (Some(function), Some(offset)) => write!(f, "{function}+{offset:#x}"),
            (None, Some(address)) => write!(f, "{address:#x}"),
            (None, None) => Ok(()),
        }
    }
}
