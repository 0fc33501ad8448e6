//! The lines of `tracer stat` and `tracer pcie`. They are only written.

use serde_json::{Value as Json, json};

use crate::model::counters::{FigureKind, Missing, Row};
use crate::model::pcie::{Link, Port, Traffic};
use crate::model::{Measured, Readout};

pub fn lines(readout: &Readout) -> Vec<Json> {
    let timed = |mut line: Json| {
        let elapsed_ns = readout.elapsed.as_nanos() as u64;
        line["start_ns"] = json!(readout.time_ns.saturating_sub(elapsed_ns));
        line["time_ns"] = json!(readout.time_ns);
        line
    };
    match readout.measured {
        Measured::Figures { rows, runs } => rows.iter().map(|it| timed(figure(it, runs))).collect(),
        Measured::Traffic(ports) => ports.iter().map(|it| timed(traffic(it, readout))).collect(),
        Measured::Ports(ports) => ports.iter().map(port).collect(),
    }
}

fn figure(row: &Row, runs: u32) -> Json {
    let is_counter = row.kind == FigureKind::Counter;
    let is_whole =
        |it: f64| matches!(&*row.unit, "ns" | "bytes") || is_counter && it.fract() == 0.0;
    let value = row.value.ok().map(|figure| match figure.value {
        value @ 0.0..1e19 if is_whole(value) => json!(value.round() as u64),
        value => json!(value),
    });
    let name = if is_counter { "event" } else { "name" };
    let mut line = json!({
        "type": row.kind.name(), name: row.name, "scope": row.scope.name(), "id": row.id,
        "supported": row.value != Err(Missing::NotSupported), "value": value,
        "unit": Some(&row.unit).filter(|unit| !unit.is_empty()),
        "running": row.value.ok().map(|figure| figure.running),
    });
    if let Err(missing) = row.value {
        line["missing"] = json!(missing.text());
    }
    if runs > 1 {
        (line["runs"], line["stddev"]) = (json!(runs), json!(row.stddev));
    }
    line
}

fn link(link: Link) -> Json {
    json!({
        "gigatransfers": link.gigatransfers, "width": link.width,
        "peak_bytes_per_second": link.peak() as u64,
    })
}

fn port(port: &Port) -> Json {
    json!({
        "type": "port", "port": port.name, "bus": port.bus, "link": port.link.map(link),
        "best_link": port.best_link.map(link), "devices": port.devices,
    })
}

fn traffic(port: &Traffic, readout: &Readout) -> Json {
    let mut line = json!({"type": "port", "port": port.port, "source": port.source.name()});
    for flow in port.flows(readout.elapsed) {
        line[format!("{}_bytes", flow.name)] = json!(flow.bytes);
        line[format!("{}_rate", flow.name)] = json!(flow.rate);
        line[format!("{}_share", flow.name)] = json!(flow.share);
    }
    line["running"] = json!(port.running);
    line["link"] = json!(port.link.map(link));
    line["devices"] = json!(port.devices);
    line["unseen"] = json!(port.unseen);
    line
}
