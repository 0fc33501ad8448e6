//! What a counter's name in a LIKWID event set, such as `MBOX3C1` or `PMC0:EDGEDETECT`, says about its event.

use anyhow::{Result, bail};

use super::pmu::Pmu;
use super::syntax::{self, Term};
use super::{Catalog, Lookup, Support};
use crate::topology::Model;

/// LIKWID's options, and the fields that they are in sysfs.
const OPTIONS: [(&str, &str); 8] = [
    ("EDGEDETECT", "edge"),
    ("THRESHOLD", "cmask"),
    ("INVERT", "inv"),
    ("ANYTHREAD", "any"),
    ("STATE", "filter_state"),
    ("MATCH0", "offcore_rsp"),
    ("MATCH1", "offcore_rsp"),
    ("MASK0", "rdwrmask"),
];

impl Catalog<'_> {
    /// The event as this counter would count it. One fault in a file spoils nothing else, so
    /// anything wrong is a reason not to support it.
    pub(crate) fn resolve_in(&self, counter: &str, event: &str) -> Support {
        let resolve = || {
            let mut options = counter.split(':');
            let register = options.next().unwrap_or_default();
            let (kernel, options): (Vec<_>, Vec<_>) =
                options.partition(|option| option.starts_with("KERNEL"));
            let terms: Vec<_> = options.into_iter().map(term).collect::<Result<_>>()?;
            let spec = syntax::parse(event)?;
            let mut lookup = Lookup {
                terms: &terms,
                unit: unit(register),
                names_followed: 0,
            };
            let mut support = self.look_up(&spec, &mut lookup)?;
            // LIKWID's core counters count user mode alone unless told otherwise.
            let is_core_register = register.starts_with("PMC") || register.starts_with("FIXC");
            if is_core_register && kernel.is_empty() && spec.modifiers.is_empty() {
                for part in support
                    .iter_mut()
                    .flatten()
                    .filter(|part| part.is_on_core())
                {
                    part.encoding.modes = syntax::modes("u")?;
                }
            }
            Ok(support)
        };
        resolve().unwrap_or_else(|error: anyhow::Error| Err(format!("{error:#}")))
    }
}

fn term(option: &str) -> Result<Term> {
    let (name, value) = syntax::parse_term(option)?;
    match OPTIONS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(&name))
    {
        Some((_, field)) => Ok((field.to_string(), value.or(Some(1)))),
        None => bail!("the option `{name}` is not known"),
    }
}

/// The 3 of `MBOX3C1` or `UMC3C1`.
pub(crate) fn unit(register: &str) -> Option<usize> {
    let (_, rest) = register
        .split_once("BOX")
        .or_else(|| register.split_once("UMC"))?;
    rest.split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// The PMUs that are this unit in each socket.
pub(super) fn pick_boxes<'a, 'b>(
    boxes: &[&'a Pmu<'b>],
    unit: usize,
    model: Model,
) -> Vec<&'a Pmu<'b>> {
    let all = boxes.iter().copied();
    let index = match boxes[0].family() {
        // These are numbered through the sockets.
        "amd_umc" => {
            let rank = |pmu: &Pmu| {
                all.clone()
                    .filter(|other| other.cpus == pmu.cpus && other.index() < pmu.index())
                    .count()
            };
            return all.clone().filter(|pmu| rank(pmu) == unit).collect();
        }
        // The kernel gives each controller three boxes, and it has two channels.
        "uncore_imc" if model == Model::IceLakeX && boxes.len() == 12 => {
            (unit / 2).saturating_mul(3).saturating_add(unit % 2)
        }
        _ => unit,
    };
    all.filter(|pmu| pmu.index().unwrap_or(0) == index)
        .collect()
}
