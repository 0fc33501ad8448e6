//! Tells the user what is missing from the result, and how to keep it next time.

use tracer_common::state::Loss;

use crate::notice::{Notice, Topic, counted};

/// In the order of [`Loss::ALL`].
pub type Counts = [u64; Loss::ALL.len()];

/// Its name in JSON and in metrics.
pub fn name(loss: Loss) -> &'static str {
    match loss {
        Loss::Records => "records",
        Loss::Aggregations => "aggregations",
        Loss::Variables => "variables",
        Loss::Stacks => "stacks",
        Loss::Probes => "probes",
        Loss::Speculations => "speculations",
    }
}

/// A notice for each count that is not 0. `when` follows the word "dropped".
pub fn describe(counts: Counts, when: &str) -> Vec<Notice> {
    let counts = Loss::ALL.into_iter().zip(counts);
    let lost = counts.filter(|&(_, count)| count > 0);
    lost.map(|(loss, count)| sentence(loss, count, when))
        .collect()
}

fn sentence(loss: Loss, count: u64, when: &str) -> Notice {
    let (what, why) = match loss {
        Loss::Records => (
            "record",
            "the buffer was full; raise -b, or aggregate in place of printing",
        ),
        Loss::Aggregations => (
            "aggregation update",
            "there was no room for a new key; raise -x aggkeys",
        ),
        Loss::Variables => (
            "variable assignment",
            "there was no room; raise -x dynvarkeys, or free variables by assigning 0",
        ),
        Loss::Stacks => (
            "stack",
            "it could not be taken, or new stacks came too fast or too many; take fewer frames",
        ),
        Loss::Probes => (
            "probe firing",
            "the kernel did not report an event, or the probe would have interrupted itself",
        ),
        Loss::Speculations => ("speculation", "every buffer was in use; raise -x nspec"),
    };
    Notice::new(
        Topic::Loss,
        format!("{} dropped{when}: {why}", counted(count, what)),
    )
}
