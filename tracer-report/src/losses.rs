//! The names of the totals of losses, and what to say when only those totals are known.

use tracer_common::loss::{Loss, LossKind, Lost, Totals};

use crate::notice::{Notice, Topic};

/// Its name in JSON and in metrics.
pub fn name(kind: LossKind) -> &'static str {
    match kind {
        LossKind::Records => "records",
        LossKind::Aggregations => "aggregations",
        LossKind::Variables => "variables",
        LossKind::Stacks => "stacks",
        LossKind::Probes => "probes",
        LossKind::Speculations => "speculations",
    }
}

pub fn notice(lost: &Lost) -> Notice {
    Notice::new(Topic::Loss, lost.to_string())
}

/// A notice for each total of stored runs that is not 0.
pub(crate) fn of_stored(totals: Totals) -> impl Iterator<Item = Notice> {
    let lost = LossKind::ALL.into_iter().zip(totals).filter(|it| it.1 > 0);
    lost.map(|(kind, count)| {
        let things = match kind {
            LossKind::Records => "record[s]",
            LossKind::Aggregations => "aggregation update[s]",
            LossKind::Variables => "value[s] of variables",
            LossKind::Stacks => "stack[s]",
            LossKind::Probes => "probe firing[s]",
            LossKind::Speculations => "speculation[s]",
        };
        let fate = "dropped: the notices in the files of the runs say why";
        notice(&Loss::new(kind, things, fate).times(count, None))
    })
}
