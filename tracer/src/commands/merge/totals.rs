//! Adding aggregations up.

use anyhow::{Result, ensure};
use indexmap::IndexMap;

use tracer_report::model::Aggregation;
use tracer_report::notice;

pub type Aggregations = IndexMap<String, Aggregation>;

/// Adds an aggregation's rows to the one of its name.
pub fn add(totals: &mut Aggregations, part: Aggregation) -> Result<()> {
    let name = part.schema.name.escape_debug();
    let total = totals.entry(part.schema.name.clone());
    let total = total.or_insert_with(|| Aggregation::new(part.schema.clone(), 0));
    ensure!(
        total.schema.function == part.schema.function && total.schema.keys == part.schema.keys,
        "its `@{name}` has other keys or buckets than an earlier one"
    );
    if total.rows.is_empty() {
        total.divisor = part.divisor;
    } else if total.divisor != part.divisor && total.divisor != 1 {
        // Runs of different lengths are often normalised by different numbers.
        notice!("`@{name}` was normalised by different numbers, so its total is not normalised");
        total.divisor = 1;
    }
    total.truncated |= part.truncated;
    for (key, cell) in part.rows {
        total.rows.entry(key).or_default().absorb(&cell);
    }
    Ok(())
}

pub fn warn_of_truncation(totals: &Aggregations) {
    for total in totals.values().filter(|total| total.truncated) {
        let name = total.schema.name.escape_debug();
        notice!("trunc() dropped rows of `@{name}` before the merge, so its totals may be too low");
    }
}
