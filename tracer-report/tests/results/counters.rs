//! The results of `tracer stat` and `tracer pcie` in each format.

use std::time::Duration;

use expect_test::expect;
use tracer_report::Format;
use tracer_report::model::counters::{Figure, FigureKind, Missing, Row, Scope};
use tracer_report::model::pcie::{CountedBy, Device, Link, Port, Traffic};
use tracer_report::model::{Measured, Outline, Producer, Readout};

/// In every format that suits it, less the header of JSON.
fn in_all_formats(producer: Producer, measured: Measured) -> String {
    let outline = Outline {
        producer,
        host: "n1.example.org".into(),
        tags: vec![("cluster".into(), "a b".into())],
        ..Outline::new("test".into(), "all CPUs".into())
    };
    let readout = Readout {
        measured,
        elapsed: Duration::from_secs(2),
        time_ns: 3_000_000_000,
        unix_ns: 7,
    };
    let print = |format| {
        let text = crate::printed(format, &outline, |mut it| it.readout(&readout).unwrap());
        let lines = text.split_inclusive('\n');
        lines
            .skip(usize::from(format == Format::Json))
            .collect::<String>()
    };
    Format::suited_to(&outline).map(print).collect()
}

#[test]
fn an_estimate_and_a_missing_figure_say_so() {
    let row = |name: &str, value| Row {
        kind: FigureKind::Counter,
        name: name.to_owned(),
        scope: Scope::Socket,
        id: Some(1),
        value,
        unit: String::new(),
        stddev: None,
    };
    let (value, running) = (400.0, 0.25);
    let rows = &[
        row("=a", Ok(Figure { value, running })),
        row("b\x1b\u{9b}", Err(Missing::NotSupported)),
    ];
    expect![[r#"
        Counted for all CPUs over 2.000 s:
        =a           socket 1            400  estimated: ran 25.0% of the time
        b\x1b\u{9b}  socket 1  not supported
        {"type":"counter","event":"=a","scope":"socket","id":1,"supported":true,"value":400,"unit":null,"running":0.25,"start_ns":1000000000,"time_ns":3000000000}
        {"type":"counter","event":"b\u001b\u009b","scope":"socket","id":1,"supported":false,"value":null,"unit":null,"running":null,"missing":"not supported","start_ns":1000000000,"time_ns":3000000000}
        time_ns,elapsed_ns,kind,name,scope,id,value,unit,running,stddev,missing
        3000000000,2000000000,counter,'=a,socket,1,400,,0.25,,
        3000000000,2000000000,counter,b\x1b\u{9b},socket,1,,,,,not supported
        =a,cluster=a\ b,hostname=n1,type=socket,type-id=1 value=400 7
    "#]].assert_eq(&in_all_formats(
        Producer::Stat,
        Measured::Figures { rows, runs: 1 },
    ));
}

const LINK: Option<Link> = Some(Link {
    gigatransfers: 2.5,
    width: 4,
});

fn disk() -> Vec<Device> {
    vec![Device {
        address: "0000:01:00.0".into(),
        class: "NVMe",
        id: "8086:0a54".into(),
        driver: Some("nvme".into()),
        disks: vec!["nvme0n1".into()],
        interfaces: Vec::new(),
        rdma: false,
    }]
}

#[test]
fn traffic_has_its_rate_and_its_share_of_the_link() {
    let ports = [Traffic {
        port: "0000:00:05.0".into(),
        source: CountedBy::Software,
        bytes: [Some(500_000_000), None, None, None],
        running: 1.0,
        link: LINK,
        devices: disk(),
        unseen: Vec::new(),
    }];
    expect![[r#"
        All traffic over 2.000 s:
        PORT          SOURCE    FLOW                MiB   MiB/s   LINK  DEVICES
        0000:00:05.0  software  inbound read     476.84  238.42  25.0%  nvme0n1
        0000:00:05.0  software  inbound write  not seen       -      -
        {"type":"port","port":"0000:00:05.0","source":"software","inbound_read_bytes":500000000,"inbound_read_rate":250000000.0,"inbound_read_share":0.25,"inbound_write_bytes":null,"inbound_write_rate":null,"inbound_write_share":null,"outbound_read_bytes":null,"outbound_read_rate":null,"outbound_read_share":null,"outbound_write_bytes":null,"outbound_write_rate":null,"outbound_write_share":null,"running":1.0,"link":{"gigatransfers":2.5,"width":4,"peak_bytes_per_second":1000000000},"devices":[{"address":"0000:01:00.0","class":"NVMe","id":"8086:0a54","driver":"nvme","disks":["nvme0n1"],"interfaces":[]}],"unseen":[],"start_ns":1000000000,"time_ns":3000000000}
        time_ns,elapsed_ns,port,source,flow,bytes,rate,share,running,unseen
        3000000000,2000000000,0000:00:05.0,software,inbound_read,500000000,250000000,0.25,1,
        3000000000,2000000000,0000:00:05.0,software,inbound_write,,,,1,
        3000000000,2000000000,0000:00:05.0,software,outbound_read,,,,1,
        3000000000,2000000000,0000:00:05.0,software,outbound_write,,,,1,
        pcie_inbound_read,cluster=a\ b,hostname=n1,source=software,stype=port,stype-id=0000:00:05.0,type=node,unit=bytes value=500000000 7
        pcie_inbound_read_bw,cluster=a\ b,hostname=n1,source=software,stype=port,stype-id=0000:00:05.0,type=node,unit=bytes/s value=250000000 7
    "#]].assert_eq(&in_all_formats(Producer::Pcie, Measured::Traffic(&ports)));
}

#[test]
fn an_empty_port_is_listed_too() {
    let port = |name: &str, link, devices| Port {
        name: name.into(),
        bus: "0000:00".into(),
        link,
        best_link: LINK,
        devices,
    };
    let ports = [
        port("0000:00:05.0", LINK, disk()),
        port("0000:00:06.0", None, Vec::new()),
    ];
    expect![[r#"
        0000:00:05.0  2.5 GT/s x4, peak 953.7 MiB/s each way
            0000:01:00.0  NVMe  8086:0a54  nvme  nvme0n1
        0000:00:06.0  empty (the port can do 2.5 GT/s x4)
        {"type":"port","port":"0000:00:05.0","bus":"0000:00","link":{"gigatransfers":2.5,"width":4,"peak_bytes_per_second":1000000000},"best_link":{"gigatransfers":2.5,"width":4,"peak_bytes_per_second":1000000000},"devices":[{"address":"0000:01:00.0","class":"NVMe","id":"8086:0a54","driver":"nvme","disks":["nvme0n1"],"interfaces":[]}]}
        {"type":"port","port":"0000:00:06.0","bus":"0000:00","link":null,"best_link":{"gigatransfers":2.5,"width":4,"peak_bytes_per_second":1000000000},"devices":[]}
        port,gigatransfers,width,peak_bytes_per_second,address,class,id,driver,disks,interfaces
        0000:00:05.0,2.5,4,1000000000,0000:01:00.0,NVMe,8086:0a54,nvme,nvme0n1,
        0000:00:06.0,,,,,,,,,
    "#]].assert_eq(&in_all_formats(Producer::PcieList, Measured::Ports(&ports)));
}
