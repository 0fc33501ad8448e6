//! A file that defines events or metrics, and places in it.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use tracer_common::text_file;

pub struct SourceFile {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub file: String,
    pub line: Option<usize>,
}

impl SourceFile {
    pub fn new(name: &str, text: &str) -> Self {
        let (name, text) = (name.to_owned(), text.to_owned());
        Self { name, text }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let (name, text) = (path.display().to_string(), text_file::open(path)?);
        Ok(Self { name, text })
    }

    pub fn origin(&self, line: Option<usize>) -> Origin {
        Origin {
            file: self.name.clone(),
            line,
        }
    }

    /// The lines that are not comments, trimmed, with their numbers.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, &str)> {
        (1..)
            .zip(self.text.lines().map(str::trim))
            .filter(|(_, line)| !line.starts_with('#'))
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.file)?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}
