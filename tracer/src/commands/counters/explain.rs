//! What `tracer stat` says about events without counting them.

use tracer_counters::event::{Catalog, Part};
use tracer_counters::measure::Measurement;
use tracer_counters::metric::{group, library};
use tracer_counters::plan::Plan;

use super::output::{table, warn};

pub fn list(catalog: &Catalog) -> String {
    let mut groups = vec![vec!["GROUP".to_owned()]];
    let ours = library::BUILT_IN.map(str::to_owned);
    for name in ours.into_iter().chain(library::installed(catalog.model)) {
        let group = library::find(&name, catalog.model).and_then(|source| group::parse(&source));
        groups.push(vec![
            name,
            group.map_or_else(|error| error.to_string(), |group| group.summary),
        ]);
    }
    let mut events = vec![vec!["EVENT".to_owned()]];
    for name in catalog.names() {
        let state = if catalog.is_supported(&name) {
            ""
        } else {
            "not supported"
        };
        events.push(vec![name, state.to_owned()]);
    }
    format!("{}\n{}", table(&events, &[]), table(&groups, &[]))
}

pub fn plan(plan: &Plan) -> String {
    let mut events = vec![["EVENT", "PMU", "ENCODING"].map(str::to_owned).to_vec()];
    for event in &plan.events {
        if let Err(reason) = &event.support {
            events.push(vec![
                event.label.clone(),
                "-".to_owned(),
                format!("not supported: {reason}"),
            ]);
        }
        events.extend(
            event
                .parts()
                .iter()
                .map(|part| vec![event.label.clone(), part.pmu.clone(), encoding(part)]),
        );
    }
    let mut metrics = vec![
        ["METRIC", "UNIT", "SCOPE", "FORMULA"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for derived in &plan.metrics {
        let metric = &derived.metric;
        let remark = match &derived.formula {
            Err(fault) => format!("  (faulty: {fault})"),
            Ok(_) if metric.hidden => "  (not published)".to_owned(),
            Ok(_) => String::new(),
        };
        let scope = derived.scope.name().to_owned();
        metrics.push(vec![
            metric.name.clone(),
            metric.unit.clone(),
            scope,
            format!("{}{remark}", metric.formula),
        ]);
    }
    let tables = [events, metrics].into_iter().filter(|rows| rows.len() > 1);
    tables
        .map(|rows| table(&rows, &[]))
        .collect::<Vec<_>>()
        .join("\n")
}

fn encoding(part: &Part) -> String {
    let (modes, [config, config1, config2]) = (part.encoding.modes, part.encoding.config);
    let cpus = part
        .cpus
        .iter()
        .flatten()
        .map(u32::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let words = [
        (
            true,
            format!("type={} config={config:#x}", part.encoding.kind),
        ),
        (config1 != 0, format!("config1={config1:#x}")),
        (config2 != 0, format!("config2={config2:#x}")),
        (modes.exclude_user, "exclude_user".to_owned()),
        (modes.exclude_kernel, "exclude_kernel".to_owned()),
        (modes.exclude_host, "exclude_host".to_owned()),
        (modes.exclude_guest, "exclude_guest".to_owned()),
        (modes.pinned, "pinned".to_owned()),
        (part.scale != 1.0, format!("scale={:?}", part.scale)),
        (!cpus.is_empty(), format!("cpus={cpus}")),
    ];
    let words = words
        .into_iter()
        .filter_map(|(shown, word)| shown.then_some(word));
    words.collect::<Vec<_>>().join(" ")
}

/// Says why events will read "not supported", once for each reason.
pub fn unsupported(measurement: &Measurement) {
    const NAMED: usize = 3;
    for (reason, events) in measurement.unsupported() {
        let mut names = events[..events.len().min(NAMED)].join(", ");
        if events.len() > NAMED {
            names += &format!(" and {} more", events.len() - NAMED);
        }
        warn(&format!("{names}: not supported: {reason}"));
    }
}
