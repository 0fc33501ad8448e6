//! The CSV of `tracer stat` and `tracer pcie`: a line for each figure, flow or device.

use std::fmt::Display;

use super::write_cells;
use crate::escape;
use crate::model::{Measured, Readout};
use crate::page::{Page, put};
use crate::sink::Sink;

pub const FIGURES: &str = "time_ns,elapsed_ns,kind,name,scope,id,value,unit,running,stddev,missing";
pub const TRAFFIC: &str = "time_ns,elapsed_ns,port,source,flow,bytes,rate,share,running,unseen";
pub const PORTS: &str =
    "port,gigatransfers,width,peak_bytes_per_second,address,class,id,driver,disks,interfaces";

struct Counters;

pub fn open(heading: &str, page: &mut Page) -> anyhow::Result<Box<dyn Sink>> {
    put!(&mut page.bytes, "{heading}\n");
    Ok(Box::new(Counters))
}

fn text(text: &str) -> Vec<u8> {
    let mut cell = Vec::new();
    escape::csv(&mut cell, text.as_bytes());
    cell
}

fn number(number: Option<impl Display>) -> Vec<u8> {
    number.map_or(Vec::new(), |it| it.to_string().into())
}

impl Sink for Counters {
    fn readout(&mut self, page: &mut Page, readout: &Readout) {
        let out = &mut page.bytes;
        let times = format!("{},{},", readout.time_ns, readout.elapsed.as_nanos());
        match readout.measured {
            Measured::Figures { rows, .. } => {
                for row in rows {
                    let mut cells = [
                        text(row.kind.name()),
                        text(&row.name),
                        text(row.scope.name()),
                        number(row.id),
                        number(row.value.ok().map(|figure| figure.value)),
                        text(&row.unit),
                        number(row.value.ok().map(|figure| figure.running)),
                        number(row.stddev),
                        text(row.value.err().map_or("", |missing| missing.text())),
                    ];
                    out.extend(times.bytes());
                    write_cells(out, &mut cells);
                }
            }
            Measured::Traffic(ports) => {
                for port in ports {
                    for flow in port.flows(readout.elapsed) {
                        let mut cells = [
                            text(&port.port),
                            text(port.source.name()),
                            text(flow.name),
                            number(flow.bytes),
                            number(flow.rate),
                            number(flow.share),
                            number(Some(port.running)),
                            text(&port.unseen.join(", ")),
                        ];
                        out.extend(times.bytes());
                        write_cells(out, &mut cells);
                    }
                }
            }
            Measured::Ports(ports) => {
                for port in ports {
                    // An empty port has a line too.
                    let devices = port.devices.iter().map(Some);
                    for device in devices.chain(port.devices.is_empty().then_some(None)) {
                        let mut cells = [
                            text(&port.name),
                            number(port.link.map(|link| link.gigatransfers)),
                            number(port.link.map(|link| link.width)),
                            number(port.link.map(|link| link.peak() as u64)),
                            text(device.map_or("", |it| &it.address)),
                            text(device.map_or("", |it| it.class)),
                            text(device.map_or("", |it| &it.id)),
                            text(device.and_then(|it| it.driver.as_deref()).unwrap_or("")),
                            text(&device.map_or(String::new(), |it| it.disks.join(" "))),
                            text(&device.map_or(String::new(), |it| it.interfaces.join(" "))),
                        ];
                        write_cells(out, &mut cells);
                    }
                }
            }
        }
    }
}
