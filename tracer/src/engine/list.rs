//! `tracer -l`.

use std::collections::BTreeSet;
use std::io::{BufWriter, Write};

use anyhow::Result;
use rustix::process::Pid;
use tracer_common::probe::{ProbeId, ProbeName};
use tracer_lang::SourceKind;
use tracer_report::Destination;
use tracer_report::escape::Escape;
use tracer_report::notice::Notices;

use super::Script;
use super::compile::{self, Checked};
use super::target::{Target, TargetSpec};

/// Lists the probes that a script names, or all if it is empty.
pub fn list(
    mut script: Script,
    target: Option<TargetSpec>,
    destination: Destination,
    with_arguments: bool,
) -> Result<()> {
    let target = target.map(Target::acquire).transpose()?;
    let everything = script
        .sources
        .iter()
        .all(|source| source.kind == SourceKind::Library);
    script.options.zdefs = true;
    script.options.empty = true;
    let pid = target.as_ref().map(Target::pid);
    compile::check(
        script,
        target.as_ref(),
        false,
        &Notices::default(),
        |checked| print(checked, everything, pid, &destination, with_arguments),
    )
}

fn print(
    checked: Checked,
    everything: bool,
    target: Option<Pid>,
    destination: &Destination,
    with_arguments: bool,
) -> Result<()> {
    let Checked {
        mut catalog,
        compiled,
        ..
    } = checked;
    let probes: BTreeSet<ProbeId> = if everything {
        let markers = target.map(|pid| ProbeName::new(&format!("*{pid}"), "", "", ""));
        let descriptions = [ProbeName::default()].into_iter().chain(markers);
        descriptions.flat_map(|it| catalog.list(&it)).collect()
    } else {
        let clauses = &compiled.program.clauses;
        clauses
            .iter()
            .flat_map(|clause| &clause.probes)
            .copied()
            .collect()
    };

    let mut out = BufWriter::new(destination.open()?);
    row(
        &mut out,
        "ID",
        &ProbeName::new("PROVIDER", "MODULE", "FUNCTION", "NAME"),
    )?;
    for probe in probes {
        row(&mut out, &probe.0.to_string(), catalog.name(probe))?;
        if with_arguments {
            writeln!(out, "\n\tArgument Types")?;
            let types = catalog.argument_names(probe);
            if types.is_empty() {
                writeln!(out, "\t\tNone")?;
            }
            for (index, name) in types.iter().enumerate() {
                writeln!(out, "\t\targs[{index}]: {name}")?;
            }
            writeln!(out)?;
        }
    }
    Ok(out.flush()?)
}

fn row(out: &mut impl Write, id: &str, probe: &ProbeName) -> std::io::Result<()> {
    // A process's files supply some of these names.
    let [provider, module, function, name] =
        [&probe.provider, &probe.module, &probe.function, &probe.name].map(|part| {
            let mut shown = Vec::new();
            Escape::OneLine.write(&mut shown, part.as_bytes());
            String::from_utf8_lossy(&shown).into_owned()
        });
    writeln!(
        out,
        "{id:>5} {provider:>10} {module:>17} {function:>33} {name}"
    )
}
