//! What `tracer stat` says about events without counting them.

use tracer_report::display::table::Table;

use crate::event::{Catalog, Part};
use crate::metric::{group, library};
use crate::plan::Plan;
use crate::topology::cpu_list;

/// `--list`
pub fn list(catalog: &Catalog) -> Vec<u8> {
    let (mut events, mut groups) = (Table::default(), Table::default());
    events.row(&["EVENT"]);
    for name in catalog.names() {
        let is_supported = catalog.is_supported(&name);
        events.row(&[&*name, if is_supported { "" } else { "not supported" }]);
    }
    groups.row(&["GROUP"]);
    let ours = library::BUILT_IN.map(str::to_owned);
    for name in ours.into_iter().chain(library::installed(catalog.model)) {
        let group = library::find(&name, catalog.model).and_then(|source| group::parse(&source));
        let summary = group.map_or_else(|error| error.to_string(), |group| group.summary);
        groups.row(&[name, summary]);
    }
    joined([Some(events), Some(groups)])
}

/// `--explain`
pub fn plan(plan: &Plan) -> Vec<u8> {
    let (mut events, mut metrics) = (Table::default(), Table::default());
    events.row(&["EVENT", "PMU", "ENCODING"]);
    for event in &plan.events {
        if let Err(reason) = &event.support {
            events.row(&[&*event.label, "-", &format!("not supported: {reason}")]);
        }
        for part in event.parts() {
            events.row(&[&event.label, &part.pmu, &encoding(part)]);
        }
    }
    metrics.row(&["METRIC", "UNIT", "SCOPE", "FORMULA"]);
    for derived in &plan.metrics {
        let metric = &derived.metric;
        let formula = match &derived.formula {
            Err(fault) => format!("{}  (faulty: {fault})", metric.formula),
            Ok(_) if metric.hidden => format!("{}  (not published)", metric.formula),
            Ok(_) => metric.formula.clone(),
        };
        metrics.row(&[&*metric.name, &metric.unit, derived.scope.name(), &formula]);
    }
    joined([
        (!plan.events.is_empty()).then_some(events),
        (!plan.metrics.is_empty()).then_some(metrics),
    ])
}

fn joined(tables: [Option<Table>; 2]) -> Vec<u8> {
    let mut out = Vec::new();
    for table in tables.into_iter().flatten() {
        out.extend((!out.is_empty()).then_some(b'\n'));
        table.write(&mut out, &[]);
    }
    out
}

fn encoding(part: &Part) -> String {
    let (modes, [config, config1, config2]) = (part.encoding.modes, part.encoding.config);
    let cpus = cpu_list(part.cpus.as_deref().unwrap_or_default());
    let always = format!("type={} config={config:#x}", part.encoding.kind);
    let words = [
        (true, always),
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
