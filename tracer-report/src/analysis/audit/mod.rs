//! The audit of a benchmark. `scripts/ioaudit.d` counts, and names each file in a row.
//!
//! Its [`counts`] are sorted into [`files`] and [`disks`], from which the [`verdicts`] follow.

mod counts;
mod disks;
mod files;
mod tables;
#[cfg(test)]
mod tests;
mod verdicts;

use anyhow::Result;

use self::counts::{Counts, FileId, Naming};
use self::disks::Disks;
use self::files::Files;
use self::tables::Tables;
use super::row::{Label, Shapes, name};
use super::{Analysis, Ending, Names};
use crate::model::audit::{Audit, Level};
use crate::model::{Aggregation, Outline, Value};
use crate::notice::Topic;
use crate::{Format, Output};

pub struct Auditor {
    shapes: Shapes<()>,
    tables: Tables,
    /// Whether the format has a place for verdicts.
    shows_verdicts: bool,
    counts: Counts,
    ending: Ending,
}

impl Auditor {
    pub fn new(format: Format, outline: &mut Outline) -> Self {
        outline.aggregations.retain(|it| !Counts::takes(&it.name));
        Self {
            shapes: Shapes::new(outline, &[("file", ())]),
            tables: Tables::new(outline),
            shows_verdicts: matches!(format, Format::Text | Format::Json),
            counts: Counts::default(),
            ending: Ending::default(),
        }
    }
}

fn audit(counts: &Counts, ending: &Ending) -> Audit {
    let files = Files::new(counts, ending);
    let disks = Disks::new(counts, &files, ending);
    Audit {
        verdicts: verdicts::judge(counts, &files, &disks, &ending.summary),
        start_up: files.start_up(),
        files: files.into_listed(),
        disks: disks.into_listed(),
    }
}

impl Analysis for Auditor {
    fn takes(&self, layout: usize) -> bool {
        self.shapes.has(layout)
    }

    fn row(&mut self, layout: usize, values: &[Value], _: Names, _: &mut Output) -> Result<()> {
        if let Some(((), row)) = self.shapes.read(layout, values) {
            let text = |label| String::from_utf8_lossy(row.text(label)).into_owned();
            let naming = Naming {
                path: name(row.text(Label::Path)),
                file_system: text(Label::FileSystem),
                device: Some(text(Label::Device)).filter(|it| it != "<none>"),
                size: row.number(Label::Size) as i64,
                is_opened: row.is(Label::Opened),
            };
            self.counts.name(FileId(row.subject()), naming);
        }
        Ok(())
    }

    fn take_aggregation(&mut self, aggregation: &Aggregation) -> bool {
        self.counts.add(aggregation)
    }

    fn end(&mut self, ending: Ending) {
        self.ending = ending;
        self.counts.has_ended = true;
    }

    /// What is left dirty is known only at the end, so intervals show nothing.
    fn report(&mut self, at_end: bool, _: Names, output: &mut Output) -> Result<()> {
        if !at_end {
            return Ok(());
        }
        let audit = audit(&self.counts, &self.ending);
        output.each(|sink, page| sink.audit(page, &audit));
        self.tables.report(&audit, output)?;
        for verdict in audit.verdicts.iter().filter(|_| !self.shows_verdicts) {
            let topic = match verdict.finding.level() {
                Level::Note => Topic::Status,
                Level::Warning | Level::Doubt => Topic::Warning,
            };
            output.page.notices.send(topic, verdict.message.clone());
        }
        Ok(())
    }
}
