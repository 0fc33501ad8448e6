//! A place in code, with its names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The modules of frames that are shown as `function (file:line)`.
pub const PYTHON: &str = "[python]";
pub const JAVA: &str = "[java]";

/// One frame of a stack, or one symbol. It holds no address once it has a name, so that the same
/// place in two processes is the same key.
///
/// Two frames are equal if they print alike. `source` and `kind` are not printed or stored.
#[derive(Clone, Debug, Default, Eq)]
pub struct Frame {
    pub module: Option<Arc<str>>,
    pub function: Option<Arc<str>>,
    /// From the start of the function, or the address if there is no function.
    pub offset: Option<u64>,
    /// The line that is running. In a caller, that is the line of the call.
    pub source: Option<Source>,
    pub kind: FrameKind,
}

/// A stack, innermost first. Stacks have most of their frames in common, and share them.
pub type Frames = Arc<[Arc<Frame>]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    /// As the compiler knew it.
    pub file: Arc<str>,
    pub line: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// A mark such as `[truncated]`, a bare address, or a frame that was read back from text.
    #[default]
    Unknown,
    Kernel,
    /// Machine code in a process, from a file or from a JIT compiler.
    Native,
    /// A call that the compiler put into the frame that follows.
    Inlined,
    /// A function of Python or Java.
    Interpreted,
}

impl PartialEq for Frame {
    fn eq(&self, other: &Self) -> bool {
        self.printed() == other.printed()
    }
}

impl Hash for Frame {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.printed().hash(state);
    }
}

impl Frame {
    fn printed(&self) -> (Option<&str>, Option<&str>, Option<u64>) {
        (
            self.module.as_deref(),
            self.function.as_deref(),
            self.offset,
        )
    }

    /// Whether it is a frame of Python or Java, even if it was read back from text.
    pub fn is_interpreted(&self) -> bool {
        matches!(self.module.as_deref(), Some(PYTHON | JAVA))
    }

    /// The line that a frame of Python or Java has in its name, and what comes before that.
    fn split_line(&self) -> Option<(&str, u32)> {
        let name = self.function.as_ref().filter(|_| self.is_interpreted())?;
        let (start, line) = name.strip_suffix(')')?.rsplit_once(':')?;
        Some((start, line.parse().ok()?))
    }

    /// Its function's name, without such a line.
    pub fn function_alone(&self) -> Option<Arc<str>> {
        let cut = self.split_line().map(|(it, _)| format!("{it})").into());
        cut.or_else(|| self.function.clone())
    }

    /// As much of its source as its name tells.
    pub fn source_in_name(&self) -> Option<Source> {
        let (start, line) = self.split_line()?;
        let file = start.split_once(" (")?.1.into();
        Some(Source { file, line })
    }

    /// Such as `[truncated]`.
    pub fn marker(text: &str) -> Self {
        Self {
            function: Some(text.into()),
            ..Self::default()
        }
    }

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
