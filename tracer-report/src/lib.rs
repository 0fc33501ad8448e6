//! Output formats. Each is a [`Renderer`] over the format-neutral [`model`], in a module of its
//! own, with an entry in [`Format`].

mod csv;
pub mod escape;
mod hdr_log;
mod heat_map;
pub mod json;
pub mod losses;
pub mod model;
pub mod notice;
mod page;
mod perfetto;
mod profile;
mod svg;
pub mod text;
pub mod units;

use std::io;

use anyhow::bail;
use clap::ValueEnum;
use tracer_common::state::Loss;

use self::model::{Firing, Item, Outline, Report};
pub use self::page::{Page, Style};

/// How a trace went.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    pub elapsed_ns: u64,
    pub faults: u64,
    pub lost: [u64; Loss::ALL.len()],
}

impl Summary {
    /// A warning to put in a file that has no place for the counters themselves.
    fn caveat(&self) -> Option<String> {
        let (lost, faults) = (self.lost.iter().sum::<u64>(), self.faults);
        (lost > 0 || faults > 0).then(|| format!("Incomplete: {lost} events lost, {faults} faults"))
    }
}

/// Writes results to a page. A record is `begin_record`, its items and reports in program
/// order, then `end_record`. A format ignores what it has no place for.
pub trait Renderer: Send {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// DTrace's layout, and aligned tables
    #[default]
    Text,
    /// One JSON object a line
    Json,
    /// One table with a heading line
    Csv,
    /// HdrHistogram's interval log, of hdr() aggregations
    Hdr,
    /// A flame graph of stacks, or a heat map of histograms over time
    Svg,
    /// A line for each stack, for flame graph tools
    Folded,
    /// A profile for pprof
    Pprof,
    /// A profile by function, with self and total shares
    Flat,
    /// A profile by function, with each one's callers and callees
    Graph,
    /// A profile by library
    Libraries,
    /// A profile by stack
    Stacks,
    /// A timeline of the records, for ui.perfetto.dev
    Perfetto,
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

struct Descriptor {
    /// Fails with what the script lacks.
    suits: fn(&Outline) -> Result<(), &'static str>,
    open: fn(&Outline, &mut Page) -> io::Result<Box<dyn Renderer>>,
    coverage: Coverage,
    /// Whether it shows when each record happened.
    times: bool,
}

impl Format {
    fn descriptor(self) -> &'static Descriptor {
        match self {
            Self::Text => &text::FORMAT,
            Self::Json => &json::FORMAT,
            Self::Csv => &csv::FORMAT,
            Self::Hdr => &hdr_log::FORMAT,
            Self::Svg => &svg::FORMAT,
            Self::Folded => &profile::FOLDED,
            Self::Pprof => &profile::PPROF,
            Self::Flat => &profile::FLAT,
            Self::Graph => &profile::GRAPH,
            Self::Libraries => &profile::LIBRARIES,
            Self::Stacks => &profile::STACKS,
            Self::Perfetto => &perfetto::FORMAT,
        }
    }

    pub fn needs_times(self) -> bool {
        self.descriptor().times
    }

    pub fn coverage(self) -> Coverage {
        self.descriptor().coverage
    }

    fn name(self) -> String {
        self.to_possible_value()
            .map_or_else(String::new, |value| value.get_name().to_owned())
    }

    /// Starts the output, unless the script has nothing that this format can show.
    pub fn open(self, outline: &Outline, page: &mut Page) -> anyhow::Result<Box<dyn Renderer>> {
        if let Err(need) = (self.descriptor().suits)(outline) {
            let choices: Vec<_> = Self::value_variants()
                .iter()
                .filter(|format| (format.descriptor().suits)(outline).is_ok())
                .map(|format| format.name())
                .collect();
            bail!(
                "the format `{}` needs {need}, and this script has none; it can be printed as: {}",
                self.name(),
                choices.join(", ")
            );
        }
        Ok((self.descriptor().open)(outline, page)?)
    }
}
