//! `freopen()` and `ftruncate()`: a script's control over the file that it prints to.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStringExt;

use super::destination::open_to_append;
use crate::notice::Topic;
use crate::page::Page;

#[derive(Default)]
pub struct Redirect {
    /// The file behind the original output, if that is known.
    pub original_file: Option<File>,
    diversion: Option<Diversion>,
}

struct Diversion {
    file: File,
    original: Box<dyn Write + Send>,
    terminal: bool,
}

impl Redirect {
    /// Appends further output to a file. An empty path restores the original output.
    pub fn reopen(&mut self, page: &mut Page, path: Vec<u8>) -> io::Result<()> {
        let path = OsString::from_vec(path);
        if path.is_empty() {
            return self.restore(page);
        }
        match open_to_append(path.as_ref()) {
            Err(error) => {
                let message = format!("error in freopen(): cannot open {path:?}: {error}");
                page.notices.send(Topic::Fault, message);
            }
            Ok(file) => {
                self.restore(page)?;
                self.diversion = Some(Diversion {
                    original: page.redirect(Box::new(file.try_clone()?))?,
                    terminal: std::mem::take(&mut page.style.terminal),
                    file,
                });
            }
        }
        Ok(())
    }

    fn restore(&mut self, page: &mut Page) -> io::Result<()> {
        if let Some(diversion) = self.diversion.take() {
            page.redirect(diversion.original)?;
            page.style.terminal = diversion.terminal;
        }
        Ok(())
    }

    /// Empties the output, if it is a regular file.
    pub fn truncate(&mut self, page: &mut Page) -> io::Result<()> {
        page.flush()?;
        let diverted = self.diversion.as_ref().map(|diversion| &diversion.file);
        if let Some(mut file) = diverted.or(self.original_file.as_ref())
            && file.metadata()?.is_file()
        {
            file.set_len(0)?;
            file.rewind()?;
        }
        Ok(())
    }
}
