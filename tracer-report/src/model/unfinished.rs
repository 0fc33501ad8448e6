//! Operations that have begun and not ended.

use std::cmp::Reverse;
use std::fmt::Write;

use tracer_common::value::Unit;

use super::Value;
use crate::display::value::one_line;
use crate::escape::Escape;
use crate::notice::{Notice, Topic};
use crate::units::Human;

/// How many groups standard error shows.
const SHOWN: usize = 10;

/// Those that a script describes in the same way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unfinished {
    pub count: u64,
    /// Of the oldest.
    pub age_ns: u64,
    /// Whether the oldest began before tracing did, so that its age is only the time traced.
    pub began_earlier: bool,
    pub fields: Vec<(String, Value<'static>)>,
}

/// All that is unfinished at one time.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    pub groups: Vec<Unfinished>,
    pub time_ns: u64,
    /// Whether that time is the end of tracing.
    pub at_end: bool,
}

impl Backlog {
    /// The oldest come first. Those that began before tracing come last, because on most machines
    /// they are idle threads.
    pub fn new(mut groups: Vec<Unfinished>, time_ns: u64, at_end: bool) -> Self {
        groups.sort_by_key(|group| (group.began_earlier, Reverse(group.age_ns)));
        Self {
            groups,
            time_ns,
            at_end,
        }
    }

    pub(crate) fn notices(&self) -> Vec<Notice> {
        // Neither those that began while tracing nor the earlier ones may crowd the others out.
        let (later, earlier) =
            (self.groups).split_at(self.groups.partition_point(|it| !it.began_earlier));
        let room = SHOWN - earlier.len().min(SHOWN / 2);
        let (later, more_later) = later.split_at(later.len().min(room));
        let (earlier, more_earlier) = earlier.split_at(earlier.len().min(SHOWN - later.len()));
        let mut lines: Vec<_> = later
            .iter()
            .chain(earlier)
            .map(Unfinished::sentence)
            .collect();
        let rest = more_later.iter().chain(more_earlier);
        if let more @ 1.. = rest.map(|group| group.count).sum::<u64>() {
            lines.push(format!(
                "{more} more unfinished; --format json lists them all"
            ));
        }
        lines
            .into_iter()
            .map(|line| Notice::new(Topic::Status, line))
            .collect()
    }
}

impl Unfinished {
    fn sentence(&self) -> String {
        let age = Human(self.age_ns.into(), Some(Unit::Nanoseconds));
        let over = if self.began_earlier { "over " } else { "" };
        let mut line = match self.count {
            1 => format!("unfinished for {over}{age}:"),
            count => format!("{count} unfinished, the oldest for {over}{age}:"),
        };
        for (label, value) in &self.fields {
            let _ = write!(
                line,
                " {}={}",
                Escape::one_line(label.clone()),
                one_line(value)
            );
        }
        line
    }
}
