//! Many links: showing progress while they come and go, and letting go of them quickly.

use std::io::{IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use tracer_report::notice::program_name;

const REDRAW: Duration = Duration::from_millis(200);
/// Closing a link is mostly waiting for grace periods, and threads can wait together.
const CLOSERS: usize = 16;
const CLOSER_STACK: usize = 64 << 10;

/// A count on one line of a terminal, which appears only if the work is slow.
pub struct Progress {
    doing: &'static str,
    total: usize,
    done: usize,
    drawn: Instant,
    visible: bool,
}

impl Progress {
    pub fn new(doing: &'static str, total: usize) -> Self {
        Self {
            doing,
            total,
            done: 0,
            drawn: Instant::now(),
            visible: false,
        }
    }

    pub fn advance(&mut self, count: usize) {
        self.done += count;
        if self.drawn.elapsed() >= REDRAW
            && self.done < self.total
            && std::io::stderr().is_terminal()
        {
            let Self {
                doing, done, total, ..
            } = *self;
            let line = format!(
                "\r{}: {doing} probes: {done} of {total}\x1b[K",
                program_name()
            );
            let _ = std::io::stderr().write_all(line.as_bytes());
            (self.drawn, self.visible) = (Instant::now(), true);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.visible {
            let _ = std::io::stderr().write_all(b"\r\x1b[K");
        }
    }
}

pub fn close(links: Vec<OwnedFd>) {
    let (count, progress) = (links.len(), Progress::new("detaching", links.len()));
    let work = Mutex::new((links, progress));
    let next = || {
        let (links, progress) = &mut *work.lock().ok()?;
        links.pop().inspect(|_| progress.advance(1))
    };
    let close_all = || std::iter::from_fn(next).for_each(drop);
    thread::scope(|scope| {
        for _ in 1..count.min(CLOSERS) {
            let closer = thread::Builder::new().stack_size(CLOSER_STACK);
            let _ = closer.spawn_scoped(scope, close_all);
        }
        close_all();
    });
}
