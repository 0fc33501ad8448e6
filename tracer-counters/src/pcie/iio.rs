//! The counters of Intel's I/O stacks. A stack is one root bus, with all the ports on it.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::event::pmu::Pmu;
use crate::machine::{Machine, Site};
use crate::measure::OpenCounter;
use crate::topology::Model;

/// `event` and `umask` for inbound reads and writes, then outbound ones.
const EVENTS: [(u64, u64); 4] = [(0x83, 0x04), (0x83, 0x01), (0xc0, 0x04), (0xc0, 0x01)];
const BYTES_PER_COUNT: f64 = 4.0;

pub struct Stacks<'a> {
    machine: &'a dyn Machine,
    pmus: Vec<Pmu<'a>>,
    /// For each root bus, its PMU and the CPU to ask.
    buses: BTreeMap<String, (usize, u32)>,
    /// A bit for each part that a stack's lanes can be split into.
    parts: u64,
}

impl<'a> Stacks<'a> {
    pub fn find(machine: &'a dyn Machine) -> Self {
        let parts = match Model::detect(machine) {
            Model::SkylakeX => 0x0f,
            Model::IceLakeX | Model::SapphireRapids => 0xff,
            _ => 0,
        };
        let mut pmus = Pmu::all(machine);
        pmus.retain(|pmu| pmu.family() == "uncore_iio" && parts != 0);
        let mut buses = BTreeMap::new();
        for (index, pmu) in pmus.iter().enumerate() {
            // The kernel hides the file of a die on which this stack is unused.
            for (die, &cpu) in pmu.cpus.iter().flatten().enumerate() {
                if let Some(bus) = pmu.file(&format!("die{die}")) {
                    buses.insert(bus, (index, cpu));
                }
            }
        }
        Self {
            machine,
            pmus,
            buses,
            parts,
        }
    }

    /// The four counters of a bus, if it has any.
    pub fn open(&self, bus: &str) -> Result<Option<Vec<OpenCounter>>> {
        let Some(&(index, cpu)) = self.buses.get(bus) else {
            return Ok(None);
        };
        let mut counters: Vec<OpenCounter> = Vec::new();
        for (event, umask) in EVENTS {
            let terms = [
                ("event", event),
                ("umask", umask),
                ("ch_mask", self.parts),
                ("fc_mask", 0x07),
            ];
            let mut part = self.pmus[index]
                .encode(&terms.map(|(name, value)| (name.to_owned(), Some(value))))?;
            part.scale = BYTES_PER_COUNT;
            let leader = counters.first().map(|open| open.counter.descriptor());
            counters.push(OpenCounter::open(
                self.machine,
                &part,
                Site::Cpu(cpu),
                leader,
            )?);
        }
        Ok(Some(counters))
    }
}
