//! The output formats. Each is a [`Sink`] in a module of its own, which exports a [`Descriptor`].
//! [`Format`] is the one list of them.

mod csv;
mod hdr_log;
mod heat_map;
pub mod json;
mod perfetto;
mod profile;
mod svg;
mod text;

use anyhow::bail;
use clap::ValueEnum;

use crate::model::Outline;
use crate::page::Page;
use crate::sink::{Coverage, Descriptor, Sink};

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
    pub fn open(self, outline: &Outline, page: &mut Page) -> anyhow::Result<Box<dyn Sink>> {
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
