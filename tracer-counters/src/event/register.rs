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
                unit: Unit::of(register),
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

/// One of a socket's several units of a kind: the `MBOX` 3 of `MBOX3C1`.
#[derive(Clone, Copy)]
pub(crate) struct Unit<'a> {
    pub kind: &'a str,
    pub index: usize,
}

impl<'a> Unit<'a> {
    pub fn of(register: &'a str) -> Option<Self> {
        let is_digit = |character: char| character.is_ascii_digit();
        let numbered = |name: &'a str| {
            let kind = name.trim_end_matches(is_digit);
            let index = name[kind.len()..].parse().ok()?;
            Some(Self { kind, index })
        };
        let stem = register.trim_end_matches(is_digit);
        let unit = stem.strip_suffix('C').or(stem.strip_suffix("FIX"));
        let bare = || numbered(register).filter(|it| it.kind.ends_with("BOX") || it.kind == "UMC");
        unit.and_then(numbered).or_else(bare)
    }

    /// Whether a PMU is of this kind. LIKWID gives one name to the events of several kinds, such as
    /// `CAS_COUNT_RD` for both DDR and HBM, so the event's name cannot tell.
    pub fn is_kind_of(self, pmu: &str) -> bool {
        let is_memory = pmu.starts_with("uncore_imc") || pmu.starts_with("amd_umc");
        match self.kind {
            "MBOX" | "UMC" => true,
            kind if kind.ends_with("BOX") => !is_memory,
            kind => pmu.split('_').any(|word| word.eq_ignore_ascii_case(kind)),
        }
    }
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
