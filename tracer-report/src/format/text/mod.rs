//! Text: DTrace's layouts, and the aligned tables of `row()` and `table()`.

mod audit;
mod causes;
mod counters;
mod prefix;
pub mod rows;
mod screen;
mod table;
mod waiters;

use std::io;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tracer_common::clock::monotonic_ns;

use self::prefix::Prefix;
use self::rows::Rows;
use self::screen::Screen;
use super::profile::{self, Profile};
use crate::display::printf::{self, Arguments};
use crate::display::{self, histogram, value};
use crate::model::audit::Audit;
use crate::model::causes::Diagnosis;
use crate::model::{
    Backlog, Column, Firing, Item, ItemKind, Layout, Outline, Readout, Report, Role, Summary, Value,
};
use crate::notice::{Topic, counted};
use crate::page::{Align, Page, padded, put, put_int};
use crate::sink::{Coverage, Descriptor, Sink};

pub const FORMAT: Descriptor = Descriptor {
    suits: |_| Ok(()),
    open: |outline, _| {
        Ok(Box::new(Text {
            outline: outline.clone(),
            prefix: Prefix::default(),
            prefixed: false,
            rows: Rows::default(),
            screen: Screen::default(),
            crowded: false,
            in_record: false,
            profiles: Vec::new(),
            periodic: false,
            dated_ns: None,
            has_results: false,
            idle_rows: 0,
        }))
    },
    coverage: Coverage::AsScripted,
    times: false,
};

struct Text {
    outline: Outline,
    prefix: Prefix,
    /// Whether the present record has a prefix, and so ends with a newline.
    prefixed: bool,
    rows: Rows,
    screen: Screen,
    /// Whether a table would directly follow another table or a row.
    crowded: bool,
    in_record: bool,
    /// Profiles that one clause prints in a row are held back, to be ranked.
    profiles: Vec<Profile>,
    /// Whether tables come again and again, and so need the time.
    periodic: bool,
    /// The end of the last table that was given the time.
    dated_ns: Option<u64>,
    has_results: bool,
    /// How many rows of threads that did nothing have been left out since that was last said.
    idle_rows: u64,
}

impl Text {
    /// Starts a table, after a blank line if it follows another.
    fn separate(&mut self, page: &mut Page) {
        if std::mem::replace(&mut self.crowded, true) {
            page.bytes.push(b'\n');
        }
        self.rows = Rows::default();
    }

    /// Heads the tables of one period with the time of day at its end.
    fn write_time(&mut self, page: &mut Page, end_ns: u64) {
        if !self.periodic || self.dated_ns.replace(end_ns) == Some(end_ns) {
            return;
        }
        let elapsed = Duration::from_nanos(end_ns.saturating_sub(self.outline.start_ns));
        let time = Timestamp::try_from(self.outline.start + elapsed).unwrap_or_default();
        put!(
            &mut page.bytes,
            "{}\n",
            time.to_zoned(TimeZone::system()).strftime("%T")
        );
    }

    fn write_idle(&mut self, page: &mut Page) {
        if let count @ 1.. = std::mem::take(&mut self.idle_rows) {
            put!(
                &mut page.bytes,
                "({} slept throughout; --format csv has them all)\n",
                counted(count, "thread")
            );
            self.crowded = true;
        }
    }

    fn write_profiles(&mut self, page: &mut Page) {
        if self.profiles.is_empty() {
            return;
        }
        self.separate(page);
        let profiles = std::mem::take(&mut self.profiles);
        profile::overview(&mut page.bytes, profiles, &self.outline);
    }
}

impl Sink for Text {
    fn begin_record(&mut self, page: &mut Page, firing: &Firing) {
        if self.screen.begin_record(page, firing) {
            self.crowded = false;
            self.rows = Rows::default();
        }
        self.in_record = true;
        self.periodic |= firing.is_periodic_table();
        self.prefixed = !(page.style.quiet || firing.contents.row || firing.contents.table);
        if self.prefixed {
            self.prefix.write(&mut page.bytes, page.style, firing);
        }
    }

    fn item(&mut self, page: &mut Page, data: &Item) {
        self.write_profiles(page);
        self.has_results = true;
        let is_idle = |(column, value): (&Column, &Value)| {
            column.role == Role::DidNothing && value.number() != Some(0)
        };
        if data.columns.iter().zip(data.values).any(is_idle) {
            self.idle_rows += 1;
        } else if let ItemKind::Row = data.kind {
            self.rows
                .write(&mut page.bytes, page.style, data, self.crowded);
            self.crowded = true;
        } else {
            display::item(&mut page.bytes, page.style, data);
            // Text between tables is the script's own title or spacing.
            self.crowded = false;
        }
    }

    fn end_record(&mut self, page: &mut Page, _: &Firing) {
        self.write_profiles(page);
        self.in_record = false;
        if self.prefixed {
            page.bytes.push(b'\n');
        }
        self.screen.end_record(page);
    }

    fn report(&mut self, page: &mut Page, report: &Report) -> io::Result<()> {
        self.has_results |= report.aggregations.iter().any(|each| !each.rows.is_empty());
        self.write_idle(page);
        if let Layout::Table = report.layout
            && let Some(profile) = Profile::new(report, &self.outline)
        {
            self.profiles.push(profile);
            if !self.in_record {
                self.write_profiles(page);
            }
            return Ok(());
        }
        self.write_profiles(page);
        let joined = report.joined();
        let style = page.style;
        match report.layout {
            Layout::Plain { separated: true } => page.bytes.push(b'\n'),
            Layout::Table if joined.rows().len() == 0 => return Ok(()),
            Layout::Table => {
                self.separate(page);
                self.write_time(page, report.end_ns);
                if report
                    .keys()
                    .first()
                    .is_some_and(|it| it.role == Role::WaitedFor)
                {
                    return table::write_top(page, report, &self.screen);
                }
                return table::write(page, report, &joined, &self.screen);
            }
            _ => {}
        }
        for (key, cells) in joined.rows() {
            let out = &mut page.bytes;
            if let Layout::Formatted(format) = report.layout {
                let arguments = Arguments::new(key).with_results(&report.aggregations, cells);
                printf::write(out, style, format, arguments);
            } else {
                key.iter().for_each(|value| value::key(out, style, value));
                for (aggregation, cell) in report.aggregations.iter().zip(cells) {
                    if aggregation.schema.buckets().is_some() {
                        histogram::write(out, aggregation, cell);
                    } else {
                        out.push(b' ');
                        padded(out, 16, Align::Right, |out| {
                            put_int(out, aggregation.result(cell))
                        });
                    }
                }
                out.push(b'\n');
            }
            self.screen.spill(page)?;
        }
        Ok(())
    }

    fn diagnosis(&mut self, page: &mut Page, diagnosis: &Diagnosis) {
        self.write_profiles(page);
        self.separate(page);
        self.write_time(page, monotonic_ns());
        self.has_results = true;
        waiters::write_deadlocks(&mut page.bytes, &diagnosis.deadlocks);
        match &diagnosis.waiters {
            Some(all) => waiters::write(&mut page.bytes, all, &diagnosis.deadlocks),
            None => causes::write(&mut page.bytes, diagnosis),
        }
    }

    fn audit(&mut self, page: &mut Page, audit: &Audit) {
        self.write_profiles(page);
        self.separate(page);
        self.has_results = true;
        audit::write(&mut page.bytes, audit);
    }

    fn readout(&mut self, page: &mut Page, readout: &Readout) {
        self.separate(page);
        counters::write(&mut page.bytes, &self.outline.scope, readout);
    }

    fn unfinished(&mut self, _: &mut Page, backlog: &Backlog) {
        self.has_results |= !backlog.groups.is_empty();
    }

    fn interval(&mut self) {
        self.periodic = true;
    }

    fn finish(&mut self, page: &mut Page, _: &Summary) -> io::Result<()> {
        self.write_idle(page);
        if self.outline.has_tables && !self.has_results {
            page.notices
                .send(Topic::Status, "there were no events to show");
        }
        Ok(())
    }

    fn interrupted(&mut self, page: &mut Page) {
        if page.style.terminal || !self.outline.has_tables {
            page.bytes.push(b'\n');
        }
    }

    fn end_of_records(&mut self, page: &mut Page) {
        // A script that prints tables does without DTrace's closing newline.
        if !self.outline.has_tables {
            page.bytes.push(b'\n');
        }
    }
}
