//! Aligned tables, for people.

use std::time::Duration;

use tracer_counters::pcie::traffic::{FLOWS, Source, Traffic};
use tracer_counters::pcie::{Device, Port};
use tracer_counters::report::{Kind, Report, Row};
use unicode_width::UnicodeWidthStr;

use super::{printable, rate};

const MIB: f64 = (1 << 20) as f64;
/// A longer cell pushes its own line to the right, and no other.
const WIDEST: usize = 64;

/// `numeric` lists the columns that are aligned to the right.
pub fn table(rows: &[Vec<String>], numeric: &[usize]) -> String {
    let rows: Vec<Vec<_>> = rows
        .iter()
        .map(|row| row.iter().map(|cell| printable(cell)).collect())
        .collect();
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.width())
            .max()
    };
    let widths: Vec<_> = (0..columns)
        .map(|column| width(column).unwrap_or(0).min(WIDEST))
        .collect();
    let mut text = String::new();
    for row in &rows {
        for (column, cell) in row
            .iter()
            .enumerate()
            .filter(|&(column, _)| widths[column] > 0)
        {
            let padding = &" ".repeat(widths[column].saturating_sub(cell.width()));
            let pieces = if numeric.contains(&column) {
                [padding, cell]
            } else {
                [cell, padding]
            };
            text.extend([pieces[0], pieces[1], "  "]);
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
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
fn scaled(mut value: f64, unit: &str) -> (String, &str) {
    let (step, larger): (_, &[_]) = match unit {
        "ns" => (1000.0, &["us", "ms", "s"]),
        "bytes" => (1024.0, &["KiB", "MiB", "GiB", "TiB"]),
        _ => (1.0, &[]),
    };
    let mut unit = unit;
    for name in larger {
        if value >= step {
            (value, unit) = (value / step, name);
        }
    }
    (number(value), unit)
}

fn seconds(time: Duration) -> String {
    let (value, unit) = scaled(time.as_nanos() as f64, "ns");
    format!("{value} {unit}")
}

fn multiplexed(running: f64) -> String {
    if running < 1.0 {
        format!(
            "estimated: ran {:.1}% of the time",
            (running * 1000.0).floor() / 10.0
        )
    } else {
        String::new()
    }
}

pub fn report(title: &str, report: &Report) -> String {
    let line = |row: &Row| {
        let (value, unit) = match row.value {
            Err(missing) => (missing.text().to_owned(), ""),
            Ok(figure)
                if row.kind == Kind::Counter
                    && row.unit.is_empty()
                    && figure.value.fract() == 0.0 =>
            {
                (figure.value.to_string(), "")
            }
            Ok(figure) => scaled(figure.value, &row.unit),
        };
        let scope = match row.id {
            Some(id) => format!("{} {id}", row.scope.name()),
            None => row.scope.name().to_owned(),
        };
        let spread = row
            .stddev
            .zip(row.value.ok())
            .filter(|(_, mean)| mean.value != 0.0);
        let spread =
            spread.map(|(stddev, mean)| format!("± {:.2}%", 100.0 * stddev / mean.value.abs()));
        let running = multiplexed(row.value.map_or(1.0, |figure| figure.running));
        vec![
            row.name.clone(),
            scope,
            value,
            unit.to_owned(),
            spread.unwrap_or_default(),
            running,
        ]
    };
    let runs = match report.runs {
        1 => String::new(),
        runs => format!(", mean of {runs} runs"),
    };
    let rows: Vec<_> = report.rows.iter().map(line).collect();
    format!(
        "Counted for {title} over {}{runs}:\n{}",
        seconds(report.elapsed),
        table(&rows, &[2, 4])
    )
}

fn names(device: &Device) -> Vec<&str> {
    device
        .disks
        .iter()
        .chain(&device.interfaces)
        .map(String::as_str)
        .collect()
}

pub fn ports(ports: &[Port]) -> String {
    let mut text = String::new();
    for port in ports {
        let link = match port.link {
            _ if port.name == port.bus => "root bus: devices with no port above them".to_owned(),
            _ if port.devices.is_empty() => "empty".to_owned(),
            Some(link) => format!("{link}, peak {} MiB/s each way", number(link.peak() / MIB)),
            None => "link unknown".to_owned(),
        };
        let best = port
            .best_link
            .filter(|&best| Some(best) != port.link || port.devices.is_empty());
        let best = best
            .map(|best| format!(" (the port can do {best})"))
            .unwrap_or_default();
        let line = |device: &Device| {
            let (address, driver) = (
                format!("    {}", device.address),
                device.driver.as_deref().unwrap_or("-"),
            );
            [
                &address,
                device.class,
                &device.id,
                driver,
                &names(device).join(" "),
            ]
            .map(str::to_owned)
            .to_vec()
        };
        let devices: Vec<_> = port.devices.iter().map(line).collect();
        text += &format!("{}  {link}{best}\n{}", port.name, table(&devices, &[]));
    }
    text
}

pub fn traffic(elapsed: Duration, ports: &[Traffic]) -> String {
    let mut rows = vec![
        ["PORT", "SOURCE", "FLOW", "MiB", "MiB/s", "LINK", "DEVICES"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for port in ports {
        let devices = port.devices.iter().flat_map(|device| match names(device) {
            names if names.is_empty() => vec![device.class],
            names => names,
        });
        let mut devices = format!(
            "{}  {}",
            devices.collect::<Vec<_>>().join(" "),
            multiplexed(port.running)
        );
        let flows = if port.source == Source::Hardware {
            &FLOWS[..]
        } else {
            &FLOWS[..2]
        };
        for (flow, bytes) in flows.iter().zip(port.bytes) {
            let figures = bytes.map_or(["not seen", "-", "-"].map(str::to_owned), |bytes| {
                let (rate, share) = rate(port, bytes, elapsed);
                let share = share.map_or("-".to_owned(), |share| format!("{:.1}%", 100.0 * share));
                [
                    format!("{:.2}", bytes as f64 / MIB),
                    format!("{:.2}", rate / MIB),
                    share,
                ]
            });
            let start = [
                port.port.clone(),
                port.source.name().to_owned(),
                flow.replace('_', " "),
            ];
            rows.push(
                start
                    .into_iter()
                    .chain(figures)
                    .chain([std::mem::take(&mut devices)])
                    .collect(),
            );
        }
    }
    format!(
        "All traffic over {}:\n{}",
        seconds(elapsed),
        table(&rows, &[3, 4, 5])
    )
}

#[cfg(test)]
mod tests {
    use tracer_counters::report::{Figure, Missing};
    use tracer_counters::topology::Scope;

    use super::*;

    #[test]
    fn an_estimate_and_a_missing_figure_say_so() {
        let row = |name: &str, value| Row {
            kind: Kind::Counter,
            name: name.to_owned(),
            scope: Scope::Socket,
            id: Some(1),
            value,
            unit: String::new(),
            stddev: None,
        };
        let rows = vec![
            row(
                "a",
                Ok(Figure {
                    value: 400.0,
                    running: 0.25,
                }),
            ),
            row("b\x1b", Err(Missing::NotSupported)),
        ];
        expect_test::expect![[r"
            Counted for all CPUs over 1.500 s:
            a        socket 1            400  estimated: ran 25.0% of the time
            b\u{1b}  socket 1  not supported
        "]]
        .assert_eq(&report(
            "all CPUs",
            &Report {
                elapsed: Duration::from_millis(1500),
                runs: 1,
                rows,
            },
        ));
    }
}
