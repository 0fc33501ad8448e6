//! What a format has to implement, and how it describes itself.

use std::io;

use crate::model::{Firing, Item, Outline, Report, Summary};
use crate::page::Page;

/// Writes results to a page. A record is `begin_record`, its items and reports in program
/// order, then `end_record`. A format ignores what it has no place for.
pub trait Sink: Send {
    fn begin_record(&mut self, _page: &mut Page, _firing: &Firing) {}
    fn item(&mut self, _page: &mut Page, _item: &Item) {}
    fn end_record(&mut self, _page: &mut Page, _firing: &Firing) {}
    fn report(&mut self, page: &mut Page, report: &Report) -> io::Result<()>;
    /// An `--interval` has ended. Its reports follow.
    fn interval(&mut self) {}
    /// The user pressed Ctrl-C.
    fn interrupted(&mut self, _page: &mut Page) {}
    /// The last record has come. Reports of what is left follow.
    fn end_of_records(&mut self, _page: &mut Page) {}
    fn finish(&mut self, _page: &mut Page, _summary: &Summary) -> io::Result<()> {
        Ok(())
    }
}

/// Which reports of an aggregation a format wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// DTrace's: nothing at exit if the script has printed the aggregation itself.
    AsScripted,
    /// One more at exit if it has changed since the script printed it.
    Complete,
    /// Each event is in one report only: reporting empties the aggregation.
    Disjoint,
}

pub struct Descriptor {
    /// Fails with what the script lacks.
    pub suits: fn(&Outline) -> Result<(), &'static str>,
    pub open: fn(&Outline, &mut Page) -> io::Result<Box<dyn Sink>>,
    pub coverage: Coverage,
    /// Whether it shows when each record happened.
    pub times: bool,
}

/// For [`Descriptor::suits`]: fails with `need` unless it is met.
pub fn require(is_met: bool, need: &'static str) -> Result<(), &'static str> {
    is_met.then_some(()).ok_or(need)
}
