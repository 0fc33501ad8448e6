//! One table, with a line for each figure.

use std::time::Duration;

use tracer_counters::pcie::Port;
use tracer_counters::pcie::traffic::{FLOWS, Traffic};
use tracer_counters::report::{Kind, Report};

use super::{Moment, printable, rate};

/// Text that a spreadsheet shows, and does not evaluate.
fn text(text: &str) -> String {
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    let quote = if text.contains([',', ';', '"']) {
        "\""
    } else {
        ""
    };
    format!(
        "{quote}{guard}{}{quote}",
        printable(text).replace('"', "\"\"")
    )
}

fn optional(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn line(fields: &[String]) -> String {
    fields.join(",") + "\n"
}

pub fn report(report: &Report, now: Moment, with_heading: bool) -> String {
    let mut table = optional(
        with_heading
            .then_some("time_ns,elapsed_ns,kind,name,scope,id,value,unit,running,stddev,missing\n"),
    );
    for row in &report.rows {
        let figure = row.value.ok();
        table += &line(&[
            now.ns.to_string(),
            report.elapsed.as_nanos().to_string(),
            text(if row.kind == Kind::Counter {
                "counter"
            } else {
                "metric"
            }),
            text(&row.name),
            text(row.scope.name()),
            optional(row.id),
            optional(figure.map(|figure| figure.value)),
            text(&row.unit),
            optional(figure.map(|figure| figure.running)),
            optional(row.stddev),
            optional(row.value.err().map(|missing| missing.text())),
        ]);
    }
    table
}

pub fn traffic(elapsed: Duration, ports: &[Traffic], now: Moment, with_heading: bool) -> String {
    let mut table = optional(
        with_heading
            .then_some("time_ns,elapsed_ns,port,source,flow,bytes,rate,share,running,unseen\n"),
    );
    for port in ports {
        for (flow, bytes) in FLOWS.iter().zip(port.bytes) {
            let (rate, share) = bytes.map(|bytes| rate(port, bytes, elapsed)).unzip();
            table += &line(&[
                now.ns.to_string(),
                elapsed.as_nanos().to_string(),
                text(&port.port),
                text(port.source.name()),
                text(flow),
                optional(bytes),
                optional(rate),
                optional(share.flatten()),
                port.running.to_string(),
                text(&port.unseen.join(", ")),
            ]);
        }
    }
    table
}

pub fn ports(ports: &[Port]) -> String {
    let mut table =
        "port,gigatransfers,width,peak_bytes_per_second,address,class,id,driver,disks,interfaces\n"
            .to_owned();
    for port in ports {
        let devices = port.devices.iter().map(Some);
        for device in devices.chain(port.devices.is_empty().then_some(None)) {
            table += &line(&[
                text(&port.name),
                optional(port.link.map(|link| link.gigatransfers)),
                optional(port.link.map(|link| link.width)),
                optional(port.link.map(|link| link.peak() as u64)),
                optional(device.map(|device| text(&device.address))),
                optional(device.map(|device| device.class)),
                optional(device.map(|device| &device.id)),
                optional(device.and_then(|device| device.driver.as_deref().map(text))),
                optional(device.map(|device| text(&device.disks.join(" ")))),
                optional(device.map(|device| text(&device.interfaces.join(" ")))),
            ]);
        }
    }
    table
}
