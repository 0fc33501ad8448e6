//! Comparing: the JSON results of runs from before a change, with those from after it.
//!
//! `side` reads the runs and `matching` pairs their aggregations. `sampling` cuts each side into
//! runs or intervals, and `table` takes every `figure` from each of those. `spread` weighs each
//! change, `verdict` says which stand out and `limit` which of those fail, and `view` shows them.

mod figure;
mod limit;
mod matching;
mod pair;
mod sampling;
mod side;
mod spread;
mod table;
mod verdict;
mod view;

use anyhow::Result;
use clap::Args;

pub use self::limit::Limit;
use self::pair::Pair;
pub use self::sampling::Per;
use self::sampling::Sampling;
use self::side::Overview;
pub use self::side::Side;
use self::table::{Change, Row, Table};
use self::verdict::Verdict;
pub use self::view::View;
use crate::notice::Notice;

/// What to compare, and how.
#[derive(Args, Default)]
pub struct Settings {
    /// Exit with 4 if a figure rose by more than this, and beyond any spread: p99=10%, calls=5% or
    /// latency:mean=20%
    #[arg(long, value_name = "FIGURE=PERCENT", value_delimiter = ',')]
    pub fail_above: Vec<Limit>,
    /// Compare counts and sums for each run or each second [default: as suits the runs' lengths]
    #[arg(long, value_enum)]
    pub per: Option<Per>,
    /// Add up the rows that differ only in this key, as is done for pid and tid
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Match rows by this key, though it is a pid or a tid
    #[arg(long, value_name = "KEY", value_delimiter = ',')]
    pub keep: Vec<String>,
}

pub struct Comparison {
    sides: Pair<Overview>,
    sampling: Sampling,
    tables: Vec<Table>,
    notices: Vec<Notice>,
    fails: bool,
}

impl Comparison {
    pub fn new(before: Side, after: Side, settings: &Settings) -> Result<Self> {
        let mut sides = Pair { before, after };
        let sampling = Sampling::choose(&sides, settings.per);
        let mut notices = side::caveats(&sides);
        let schemas = matching::align(&mut sides, settings, &mut notices)?;
        let measure = |schema| Table::measure(schema, &sides, &sampling);
        let mut tables: Vec<_> = schemas.into_iter().map(measure).collect();
        notices.extend(sampling.caveat(&sides, settings.per));
        notices.extend(matching::check_overlap(&tables)?);
        verdict::judge(&mut tables, sampling.basis, &settings.fail_above);
        let fails = limit::check(&settings.fail_above, &mut tables, &mut notices)?;
        Ok(Self {
            sides: sides.as_ref().map(Side::overview),
            sampling,
            tables,
            notices,
            fails,
        })
    }

    /// Whether a figure rose by more than its limit.
    pub fn fails(&self) -> bool {
        self.fails
    }

    fn changes(&self) -> impl Iterator<Item = (&Table, &Row, &Change)> {
        table::changes(&self.tables)
    }

    fn count(&self, verdict: Verdict) -> usize {
        self.changes().filter(|it| it.2.verdict == verdict).count()
    }
}
