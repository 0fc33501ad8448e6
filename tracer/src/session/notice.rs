//! Messages on standard error.

use std::fmt::Arguments;
use std::io::{IsTerminal, Write};
use std::path::Path;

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

macro_rules! notice {
    ($($message:tt)+) => {
        $crate::session::notice::write(format_args!($($message)+))
    };
}
pub(crate) use notice;

pub fn in_color() -> bool {
    std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|no| no.is_empty())
}

/// `1 probe`, `2 probes`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
