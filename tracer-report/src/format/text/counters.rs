//! The tables of `tracer stat` and `tracer pcie`.

use std::time::Duration;

use crate::display::table::Table;
use crate::model::counters::{FigureKind, Row};
use crate::model::pcie::{CountedBy, Device, Port, Traffic};
use crate::model::{Measured, Readout};
use crate::page::put;

const MIB: f64 = (1 << 20) as f64;

/// `scope` is what was counted, in words.
pub fn write(out: &mut Vec<u8>, scope: &str, readout: &Readout) {
    let (time, unit) = scaled(readout.elapsed.as_nanos() as f64, "ns");
    match readout.measured {
        Measured::Figures { rows, runs } => {
            put!(out, "Counted for {scope} over {time} {unit}");
            if runs > 1 {
                put!(out, ", mean of {runs} runs");
            }
            put!(out, ":\n");
            figures(rows).write(out, &[2, 4]);
        }
        Measured::Traffic(ports) => {
            put!(out, "All traffic over {time} {unit}:\n");
            traffic(ports, readout.elapsed).write(out, &[3, 4, 5]);
        }
        Measured::Ports(ports) => ports.iter().for_each(|each| port(out, each)),
    }
}

/// At least four significant digits.
fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        ..1e-4 | 1e20.. => format!("{value:.3e}"),
        size => format!("{value:.*}", (3.0 - size.log10().floor()).max(0.0) as usize),
    }
}

/// A time or a size in the largest unit that leaves it above 1.
fn scaled(mut value: f64, mut unit: &str) -> (String, &str) {
    if let Some((step, names)) = crate::units::parse(unit).map(crate::units::multiples) {
        for name in &names[1..] {
            if value >= step as f64 {
                (value, unit) = (value / step as f64, name);
            }
        }
    }
    (number(value), unit)
}

fn multiplexed(running: f64) -> String {
    let percent = (running * 1000.0).floor() / 10.0;
    match running < 1.0 {
        true => format!("estimated: ran {percent:.1}% of the time"),
        false => String::new(),
    }
}

fn figures(rows: &[Row]) -> Table {
    let mut table = Table::default();
    for row in rows {
        let is_count = row.kind == FigureKind::Counter && row.unit.is_empty();
        let (value, unit) = match row.value.map(|figure| figure.value) {
            Err(missing) => (missing.text().to_owned(), ""),
            Ok(count) if is_count && count.fract() == 0.0 => (count.to_string(), ""),
            Ok(value) => scaled(value, &row.unit),
        };
        let scope = format!("{} {}", row.scope.name(), row.id_text());
        let spread = match (row.stddev, row.value) {
            (Some(stddev), Ok(mean)) if mean.value != 0.0 => {
                format!("± {:.2}%", 100.0 * stddev / mean.value.abs())
            }
            _ => String::new(),
        };
        let running = multiplexed(row.value.map_or(1.0, |figure| figure.running));
        table.row(&[&row.name, scope.trim_end(), &value, unit, &spread, &running]);
    }
    table
}

/// The names of a device's disks and network interfaces.
fn names(device: &Device) -> String {
    [&device.disks[..], &device.interfaces].concat().join(" ")
}

fn port(out: &mut Vec<u8>, port: &Port) {
    put!(out, "{}  ", port.name);
    match port.link {
        _ if port.name == port.bus => put!(out, "root bus: devices with no port above them"),
        _ if port.devices.is_empty() => put!(out, "empty"),
        Some(link) => put!(
            out,
            "{link}, peak {} MiB/s each way",
            number(link.peak() / MIB)
        ),
        None => put!(out, "link unknown"),
    }
    if let Some(best) = port.best_link
        && (Some(best) != port.link || port.devices.is_empty())
    {
        put!(out, " (the port can do {best})");
    }
    out.push(b'\n');
    let mut table = Table::default();
    for device in &port.devices {
        let address = format!("    {}", device.address);
        let driver = device.driver.as_deref().unwrap_or("-");
        table.row(&[&address, device.class, &device.id, driver, &names(device)]);
    }
    table.write(out, &[]);
}

fn traffic(ports: &[Traffic], elapsed: Duration) -> Table {
    let mut table = Table::default();
    table.row(&["PORT", "SOURCE", "FLOW", "MiB", "MiB/s", "LINK", "DEVICES"]);
    for port in ports {
        let devices = port.devices.iter().map(|device| match names(device) {
            names if names.is_empty() => device.class.to_owned(),
            names => names,
        });
        let devices = devices.collect::<Vec<_>>().join(" ");
        let mut remark = format!("{devices}  {}", multiplexed(port.running));
        // Software never sees the outbound flows.
        let shown = if port.source == CountedBy::Hardware {
            4
        } else {
            2
        };
        for flow in port.flows(elapsed).take(shown) {
            let mib = |bytes: f64| format!("{:.2}", bytes / MIB);
            table.row(&[
                &port.port,
                port.source.name(),
                &flow.name.replace('_', " "),
                &flow.bytes.map_or("not seen".into(), |it| mib(it as f64)),
                &flow.rate.map_or("-".into(), mib),
                &flow
                    .share
                    .map_or("-".into(), |it| format!("{:.1}%", 100.0 * it)),
                std::mem::take(&mut remark).trim_end(),
            ]);
        }
    }
    table
}
