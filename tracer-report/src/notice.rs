//! What a run has to say besides its results. Each notice is shown on standard error, and is also
//! an event for the formats that have a place for it.

use std::fmt::Arguments;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

/// What a notice is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// How the run is going, such as that tracing has begun.
    Status,
    /// Something that may make the result differ from what was meant.
    Warning,
    /// Events are missing from the result.
    Loss,
    /// A clause or an action failed at run time.
    Fault,
    /// What `--debug` asked for.
    Debug,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub topic: Topic,
    pub message: String,
}

impl Notice {
    pub fn new(topic: Topic, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { topic, message }
    }

    pub fn print(&self) {
        write(format_args!("{}", self.message));
    }
}

/// Where one run's notices go, from any thread.
#[derive(Clone, Debug, Default)]
pub struct Notices(Arc<Mutex<Vec<Notice>>>);

impl Notices {
    /// Shows it at once, and keeps it for the results.
    pub fn send(&self, topic: Topic, message: impl Into<String>) {
        let notice = Notice::new(topic, message);
        notice.print();
        let mut kept = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        kept.push(notice);
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.send(Topic::Warning, message);
    }
}

/// `dtrace` when run under that name.
pub fn program_name() -> &'static str {
    let path = std::env::args_os().next().unwrap_or_default();
    if Path::new(&path).ends_with("dtrace") {
        "dtrace"
    } else {
        "tracer"
    }
}

/// Writes one message in one system call. A closed standard error is no reason to stop tracing.
pub fn write(message: Arguments<'_>) {
    let line = format!("{}: {message}\n", program_name());
    let _ = std::io::stderr().write_all(line.as_bytes());
}

#[macro_export]
macro_rules! notice {
    ($($message:tt)+) => {
        $crate::notice::write(format_args!($($message)+))
    };
}

pub fn in_color() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|no| no.is_empty())
}

/// `1 probe`, `2 probes`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
