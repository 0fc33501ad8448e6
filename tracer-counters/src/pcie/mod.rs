//! PCIe root ports, what is below them, and the traffic through them.

mod iio;
pub mod traffic;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tracer_report::model::pcie::{Device, Link, Port};

use crate::machine::Machine;

const DEVICES: &str = "/sys/bus/pci/devices";

/// `which` is `current` or `max`.
fn read_link(machine: &dyn Machine, address: &str, which: &str) -> Option<Link> {
    let file = |name| machine.read(&format!("{DEVICES}/{address}/{which}_link_{name}"));
    let width = file("width")?.parse().ok();
    Some(Link {
        gigatransfers: file("speed")?.split(' ').next()?.parse().ok()?,
        width: width.filter(|width| (1..=32).contains(width))?,
    })
}

/// `0000:00:05.0`, with a longer domain behind Intel's VMD.
fn is_address(name: &str) -> bool {
    name.matches(':').count() == 2 && name.contains('.')
}

/// The entries of a folder such as /sys/block, by the PCI device nearest above each.
fn by_device(machine: &dyn Machine, folder: &str) -> BTreeMap<String, Vec<String>> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    for name in machine.list(folder) {
        let path = machine
            .resolve(&format!("{folder}/{name}"))
            .unwrap_or_default();
        if let Some(address) = path.rsplit('/').find(|part| is_address(part)) {
            names.entry(address.to_owned()).or_default().push(name);
        }
    }
    names
}

pub fn ports(machine: &dyn Machine) -> Vec<Port> {
    let [mut disks, mut interfaces, rdma] =
        ["/sys/block", "/sys/class/net", "/sys/class/infiniband"]
            .map(|folder| by_device(machine, folder));
    let mut ports = BTreeMap::new();
    for address in machine.list(DEVICES) {
        let path = machine
            .resolve(&format!("{DEVICES}/{address}"))
            .unwrap_or_default();
        let mut parts = path.split('/');
        let bus = parts.find_map(|part| part.strip_prefix("pci").filter(|bus| bus.contains(':')));
        let (Some(bus), Some(top)) = (bus, parts.next()) else {
            continue;
        };
        let hex = |address: &str, name| {
            let text = machine
                .read(&format!("{DEVICES}/{address}/{name}"))
                .unwrap_or_default();
            u32::from_str_radix(text.trim_start_matches("0x"), 16).unwrap_or(0)
        };
        let class = hex(&address, "class") >> 8;
        let is_below_port = hex(top, "class") >> 8 == 0x0604;
        // Bridges move nothing of their own, and the CPU's registers fill whole root buses.
        let driver = machine.resolve(&format!("{DEVICES}/{address}/driver"));
        let is_plumbing = class >> 8 == 0x06
            || (!is_below_port && matches!(class >> 8, 0x08 | 0x11) && driver.is_none());
        if is_plumbing && !is_below_port {
            continue;
        }
        let name = if is_below_port { top } else { bus };
        let port = ports.entry(name.to_owned()).or_insert_with(|| Port {
            name: name.to_owned(),
            bus: bus.to_owned(),
            link: read_link(machine, name, "current"),
            best_link: read_link(machine, name, "max"),
            devices: Vec::new(),
        });
        if !is_plumbing {
            port.devices.push(Device {
                class: class_name(class),
                id: format!(
                    "{:04x}:{:04x}",
                    hex(&address, "vendor"),
                    hex(&address, "device")
                ),
                driver: driver.and_then(|path| path.rsplit('/').next().map(str::to_owned)),
                disks: disks.remove(&address).unwrap_or_default(),
                interfaces: interfaces.remove(&address).unwrap_or_default(),
                rdma: rdma.contains_key(&address),
                address,
            });
        }
    }
    ports.into_values().collect()
}

fn class_name(class: u32) -> &'static str {
    match (class >> 8, class & 0xff) {
        (0x01, 0x06) => "SATA",
        (0x01, 0x08) => "NVMe",
        (0x01, _) => "storage",
        (0x02, 0x07) => "InfiniBand",
        (0x02 | 0x0d, _) => "network",
        (0x03, _) => "GPU",
        (0x04, _) => "multimedia",
        (0x0c, 0x03) => "USB",
        (0x0c, 0x04) => "Fibre Channel",
        (0x0b | 0x12, _) => "accelerator",
        _ => "other",
    }
}

/// The ports in a list such as `0000:17,0:3a,00:05.0`, in its order. A bus stands for all on it.
pub fn select(ports: &[Port], list: &str) -> Result<Vec<Port>> {
    let mut chosen = Vec::new();
    for item in list.split(',').map(str::trim) {
        let name = full_name(item).with_context(|| {
            format!("`{item}` is not a port such as 0000:00:05.0, or a bus such as 0000:17")
        })?;
        let matching: Vec<_> = ports
            .iter()
            .filter(|port| port.name == name || port.bus == name)
            .collect();
        ensure!(
            !matching.is_empty(),
            "there is no root port `{item}`; `tracer pcie list` shows them"
        );
        for port in matching {
            if !chosen.contains(port) {
                chosen.push(port.clone());
            }
        }
    }
    Ok(chosen)
}

fn full_name(text: &str) -> Option<String> {
    let numbers = text
        .split([':', '.'])
        .map(|digits| u32::from_str_radix(digits, 16).ok());
    Some(
        match (
            &numbers.collect::<Option<Vec<_>>>()?[..],
            text.contains('.'),
        ) {
            ([domain, bus], false) => format!("{domain:04x}:{bus:02x}"),
            ([bus, device, function], true) => format!("0000:{bus:02x}:{device:02x}.{function:x}"),
            ([domain, bus, device, function], true) => {
                format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
            }
            _ => return None,
        },
    )
}
