//! `tracer pcie`: root ports, and the traffic through them.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use clap::Parser;
use tracer_counters::linux::Linux;
use tracer_counters::pcie::traffic::Meter;
use tracer_counters::pcie::{ports, select};

use super::output::{Format, warn};
use super::run::{self, SharedArgs, Timer};
use crate::engine::target::Target;

/// Show PCIe root ports, or all the traffic through them while a command runs.
///
/// With neither a command nor -p, it measures until Ctrl-C or --duration.
#[derive(Debug, Parser)]
#[command(name = "pcie", bin_name = "tracer pcie")]
pub struct PcieArgs {
    /// `list`; or the root ports or root buses to measure, such as 0000:00:05.0,0000:3a
    #[arg(value_name = "list|PORTS")]
    ports: Option<String>,

    /// Use the kernel's counts for disks and network interfaces, even where hardware counts
    #[arg(long)]
    software: bool,

    #[command(flatten)]
    shared: SharedArgs,
}

pub fn main(words: Vec<OsString>) -> Result<u8> {
    let (args, format) = run::parse::<PcieArgs>(words)?;
    let all = ports(&Linux);
    ensure!(
        !all.is_empty(),
        "this machine shows no PCI devices in /sys/bus/pci"
    );
    let chosen = match args.ports.as_deref() {
        None => all.clone(),
        Some("list") => {
            ensure!(
                args.shared.spec()?.is_none(),
                "`pcie list` measures nothing: leave out `list`"
            );
            ensure!(
                format != Format::Influx,
                "`pcie list` can be printed as text, json or csv"
            );
            let mut writer = args.shared.writer(format, "pcie list")?;
            writer.ports(&all)?;
            writer.finish()?;
            return Ok(0);
        }
        Some(list) => select(&all, list)?,
    };
    let target = args.shared.spec()?.map(Target::acquire).transpose()?;
    let mut writer = args.shared.writer(format, "pcie")?;
    let mut timer = Timer::new(&args.shared)?;
    let mut meter = Meter::start(&Linux, &all, &chosen, args.software)?;
    meter.warnings.iter().for_each(|warning| warn(warning));
    let mut is_first = true;
    let status = timer.run(target, |elapsed| {
        let traffic = meter.take()?;
        writer.traffic(elapsed, &traffic)?;
        if std::mem::take(&mut is_first) {
            for port in traffic.iter().filter(|port| !port.unseen.is_empty()) {
                warn(&format!(
                    "on {}, software cannot see {}",
                    port.port,
                    port.unseen.join(", ")
                ));
            }
        }
        Ok(())
    })?;
    writer.finish()?;
    Ok(status)
}
