//! On a terminal, a table printed from a `tick` probe replaces the last one, as in top(1).

use std::io;

use crate::Page;
use crate::model::Firing;

const CLEAR: &[u8] = b"\x1b[H\x1b[2J";
const WRAP_OFF: &[u8] = b"\x1b[?7l";
const WRAP_ON: &[u8] = b"\x1b[?7h";
const DEFAULT_HEIGHT: usize = 24;

#[derive(Default)]
pub struct Screen {
    /// The firing that the screen shows. Several clauses may draw on it.
    time_ns: Option<u64>,
    lines_left: usize,
    /// Where in the page the present record starts, if it draws on the screen.
    start: Option<usize>,
}

impl Screen {
    /// Returns whether it cleared the screen.
    pub fn begin_record(&mut self, page: &mut Page, firing: &Firing) -> bool {
        if !(page.style.terminal && firing.is_periodic_table()) {
            return false;
        }
        let fresh = self.time_ns.replace(firing.time_ns) != Some(firing.time_ns);
        if fresh {
            let rows = rustix::termios::tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row);
            // The cursor takes the last line.
            self.lines_left = if rows == 0 {
                DEFAULT_HEIGHT
            } else {
                rows.into()
            } - 1;
            page.bytes.extend_from_slice(CLEAR);
        }
        page.bytes.extend_from_slice(WRAP_OFF);
        self.start = Some(page.bytes.len());
        fresh
    }

    /// How many more lines can be seen.
    pub fn room(&self, page: &Page) -> usize {
        self.start.map_or(usize::MAX, |start| {
            self.lines_left.saturating_sub(lines(page, start).count())
        })
    }

    /// Writes out a long report as it goes, unless it has yet to be clipped to the screen.
    pub fn spill(&self, page: &mut Page) -> io::Result<()> {
        if self.start.is_some() {
            Ok(())
        } else {
            page.spill()
        }
    }

    pub fn end_record(&mut self, page: &mut Page) {
        let Some(start) = self.start.take() else {
            return;
        };
        let (count, length) = lines(page, start)
            .take(self.lines_left)
            .fold((0, 0), |(count, length), line| {
                (count + 1, length + line.len())
            });
        self.lines_left -= count;
        page.bytes.truncate(start + length);
        page.bytes.extend_from_slice(WRAP_ON);
    }
}

fn lines(page: &Page, start: usize) -> impl Iterator<Item = &[u8]> {
    // An action such as `system()` may have flushed the page in mid-record.
    page.bytes
        .get(start..)
        .unwrap_or_default()
        .split_inclusive(|&byte| byte == b'\n')
}
