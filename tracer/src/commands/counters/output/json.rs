//! JSON lines, between the header and the summary that traces have.

use std::time::Duration;

use serde_json::{Value, json};
use tracer_counters::pcie::traffic::{FLOWS, Traffic};
use tracer_counters::pcie::{Device, Link, Port};
use tracer_counters::report::{Kind, Report, Row};

use super::{Moment, rate};
use tracer_report::json::VERSION;

fn lines(objects: impl IntoIterator<Item = Value>) -> String {
    objects
        .into_iter()
        .map(|object| format!("{object}\n"))
        .collect()
}

pub fn header(subcommand: &str, scope: &str, host: &str, start: Moment) -> String {
    lines([json!({
        "type": "header", "format_version": VERSION, "script": subcommand, "scope": scope, "host": host,
        "start_ns": start.ns, "start_unix_ns": start.unix_ns,
    })])
}

/// Counters lose nothing: what is missing or estimated says so on its own line.
pub fn summary(elapsed_ns: u64) -> String {
    let lost = json!({"records": 0, "aggregations": 0, "variables": 0, "stacks": 0, "probes": 0});
    lines([json!({"type": "summary", "elapsed_ns": elapsed_ns, "faults": 0, "lost": lost})])
}

fn stamped(mut object: Value, elapsed: Duration, now: Moment) -> Value {
    object["start_ns"] = json!(now.ns.saturating_sub(elapsed.as_nanos() as u64));
    object["time_ns"] = json!(now.ns);
    object
}

pub fn report(report: &Report, now: Moment) -> String {
    let line = |row: &Row| {
        let is_whole = |value: f64| {
            matches!(&*row.unit, "ns" | "bytes")
                || row.kind == Kind::Counter && value.fract() == 0.0
        };
        let value = row.value.ok().map(|figure| match figure.value {
            value @ 0.0..1e19 if is_whole(value) => json!(value.round() as u64),
            value => json!(value),
        });
        let mut object = match row.kind {
            Kind::Counter => json!({"type": "counter", "event": row.name}),
            Kind::Metric => json!({"type": "metric", "name": row.name}),
        };
        object["scope"] = json!(row.scope.name());
        object["id"] = json!(row.id);
        object["supported"] = json!(row.is_supported());
        object["value"] = json!(value);
        object["unit"] = json!(Some(&row.unit).filter(|unit| !unit.is_empty()));
        object["running"] = json!(row.value.ok().map(|figure| figure.running));
        if let Err(missing) = row.value {
            object["missing"] = json!(missing.text());
        }
        if report.runs > 1 {
            object["runs"] = json!(report.runs);
            object["stddev"] = json!(row.stddev);
        }
        stamped(object, report.elapsed, now)
    };
    lines(report.rows.iter().map(line))
}

fn link(link: Option<Link>) -> Value {
    json!(link.map(|link| json!({
        "gigatransfers": link.gigatransfers, "width": link.width, "peak_bytes_per_second": link.peak() as u64,
    })))
}

fn devices(devices: &[Device]) -> Value {
    let object = |device: &Device| {
        json!({
            "address": device.address, "class": device.class, "id": device.id, "driver": device.driver,
            "disks": device.disks, "interfaces": device.interfaces,
        })
    };
    devices.iter().map(object).collect()
}

pub fn ports(ports: &[Port]) -> String {
    lines(ports.iter().map(|port| {
        json!({
            "type": "port", "port": port.name, "bus": port.bus, "link": link(port.link),
            "best_link": link(port.best_link), "devices": devices(&port.devices),
        })
    }))
}

pub fn traffic(elapsed: Duration, ports: &[Traffic], now: Moment) -> String {
    lines(ports.iter().map(|port| {
        let mut object = json!({"type": "port", "port": port.port, "source": port.source.name()});
        for (flow, bytes) in FLOWS.iter().zip(port.bytes) {
            let (rate, share) = bytes.map(|bytes| rate(port, bytes, elapsed)).unzip();
            object[format!("{flow}_bytes")] = json!(bytes);
            object[format!("{flow}_rate")] = json!(rate);
            object[format!("{flow}_share")] = json!(share);
        }
        object["running"] = json!(port.running);
        object["link"] = link(port.link);
        object["devices"] = devices(&port.devices);
        object["unseen"] = json!(port.unseen);
        stamped(object, elapsed, now)
    }))
}
