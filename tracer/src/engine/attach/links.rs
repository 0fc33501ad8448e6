//! Many links: showing progress while they come and go, and letting go of them quickly.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use tracer_report::notice::program_name;

const SLOW: Duration = Duration::from_millis(200);
/// Closing a link is mostly waiting for grace periods, and threads can wait together.
const CLOSERS: usize = 16;
const CLOSER_STACK: usize = 64 << 10;

/// A count on one line of a terminal, which appears only if the work is slow.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(doing: &str, total: usize) -> Self {
        let line = format!("{}: {doing} probes: {{pos}} of {{len}}", program_name());
        let bar = ProgressBar::with_draw_target(Some(total as u64), ProgressDrawTarget::hidden());
        Self(bar.with_style(ProgressStyle::with_template(&line).expect("a valid template")))
    }

    pub fn advance(&self, count: usize) {
        if self.0.is_hidden() && self.0.elapsed() >= SLOW {
            self.0
                .set_draw_target(ProgressDrawTarget::stderr_with_hz(5));
        }
        self.0.inc(count as u64);
    }
}

pub fn close(links: Vec<OwnedFd>) {
    let (count, progress) = (links.len(), Progress::new("detaching", links.len()));
    let links = Mutex::new(links);
    let next = || links.lock().ok()?.pop().inspect(|_| progress.advance(1));
    let close_all = || std::iter::from_fn(next).for_each(drop);
    thread::scope(|scope| {
        for _ in 1..count.min(CLOSERS) {
            let closer = thread::Builder::new().stack_size(CLOSER_STACK);
            let _ = closer.spawn_scoped(scope, close_all);
        }
        close_all();
    });
}
