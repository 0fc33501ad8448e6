//! Root ports, and their traffic from hardware and from software.

use tracer_counters::pcie::traffic::Meter;
use tracer_counters::pcie::{ports, select};
use tracer_report::model::pcie::CountedBy;

use crate::described::{Described, PMUS};

/// Socket 0 has a disk behind a switch, a GPU and an empty port; socket 1 has a network card.
fn populate(machine: &mut Described) {
    for (path, class, child) in [
        ("17/0000:17:00.0", 0x0604, ""),
        ("17/0000:17:00.0/0000:18:00.0", 0x0604, ""),
        (
            "17/0000:17:00.0/0000:18:00.0/0000:19:00.0",
            0x0108,
            "/sys/block/nvme0n1",
        ),
        ("3a/0000:3a:00.0", 0x0604, ""),
        ("3a/0000:3a:00.0/0000:3b:00.0", 0x0300, ""),
        ("3a/0000:3a:02.0", 0x0604, ""),
        ("85/0000:85:00.0", 0x0604, ""),
        (
            "85/0000:85:00.0/0000:86:00.0",
            0x0200,
            "/sys/class/net/eth0",
        ),
    ] {
        let device = format!("/sys/bus/pci/devices/{}", path.rsplit('/').next().unwrap());
        machine.write(format!("{device}/class"), format!("{:#08x}", class << 8));
        machine.write(format!("{device}/current_link_speed"), "8.0 GT/s PCIe");
        machine.write(format!("{device}/current_link_width"), 16);
        machine
            .links
            .insert(device, format!("/sys/devices/pci0000:{path}"));
        machine.links.insert(
            child.to_owned(),
            format!("/sys/devices/pci0000:{path}/kind/name"),
        );
    }
}

#[test]
fn software_gives_bytes_to_ports_and_names_what_it_cannot_see() {
    let mut machine = Described::amd(0x11);
    populate(&mut machine);
    let set = |n: u64| {
        machine.write(
            "/sys/block/nvme0n1/stat",
            format!("1 1 {} 1 1 1 {} 1", 2 * n, 2048 * n),
        );
        machine.write("/sys/class/net/eth0/statistics/tx_bytes", 10 * n);
        machine.write("/sys/class/net/eth0/statistics/rx_bytes", 20 * n);
    };
    set(5);
    let all = ports(&machine);
    assert_eq!((all[0].link.unwrap().peak() / 1e6).round(), 15754.0);
    let mut meter = Meter::start(&machine, &all, &all, false).unwrap();
    set(6);
    let traffic = meter.take().unwrap();
    assert!(
        traffic
            .iter()
            .all(|port| port.source == CountedBy::Software)
    );
    assert_eq!(
        traffic
            .iter()
            .map(|port| (port.port.as_str(), port.bytes))
            .collect::<Vec<_>>(),
        [
            ("0000:17:00.0", [Some(1 << 20), Some(1024), None, None]),
            ("0000:3a:00.0", [None; 4]),
            ("0000:3a:02.0", [Some(0), Some(0), None, None]),
            ("0000:85:00.0", [Some(10), Some(20), None, None]),
        ]
    );
    assert_eq!(traffic[1].unseen, ["0000:3b:00.0 (GPU)"]);
}

#[test]
fn iio_counters_are_opened_on_the_right_box_and_die() {
    for (model, ch_mask, fc_mask, inbound_read) in [
        (0x55, "36-43", "44-46", 0x70f000000483),
        (0x8f, "36-47", "48-50", 0x70ff000000483),
    ] {
        let mut machine = Described::intel(model, 0);
        populate(&mut machine);
        for name in ["uncore_iio_1", "uncore_iio_10"] {
            machine.pmu(
                name,
                "0,2",
                &[
                    ("event", "0-7"),
                    ("umask", "8-15"),
                    ("ch_mask", ch_mask),
                    ("fc_mask", fc_mask),
                ],
            );
        }
        machine.write(format!("{PMUS}/uncore_iio_1/die0"), "0000:3a");
        machine.write(format!("{PMUS}/uncore_iio_10/die1"), "0000:85");
        machine.rates = |_, encoding, socket| {
            let flow = [0x0483, 0x0183, 0x04c0, 0x01c0]
                .iter()
                .position(|&code| code == encoding.config[0] & 0xffff)?;
            Some((flow + 1) as f64 * 10f64.powi(socket as i32))
        };
        let all = ports(&machine);
        let mut meter = Meter::start(
            &machine,
            &all,
            &select(&all, "85:00.0,0:3a,0000:3a").unwrap(),
            false,
        )
        .unwrap();
        machine.pass_time();
        let traffic = meter.take().unwrap();
        assert_eq!(
            traffic
                .iter()
                .map(|port| (port.port.as_str(), port.source, port.bytes))
                .collect::<Vec<_>>(),
            [
                (
                    "0000:85",
                    CountedBy::Hardware,
                    [80, 160, 240, 320].map(Some)
                ),
                ("0000:3a", CountedBy::Hardware, [8, 16, 24, 32].map(Some))
            ]
        );
        assert!(machine.configs("uncore_iio_10").contains(&inbound_read));
        assert!(select(&all, "0:99").is_err() && select(&all, "disk").is_err());
    }
}
