//! Faults: abandoning a clause, reporting why, and firing ERROR.

use std::collections::HashMap;

use tracer_common::manifest::{FaultSite, Span};
use tracer_common::probe::ProbeId;
use tracer_common::record::{fault, header};
use tracer_common::state::{self, Fault};

use super::ring::Urgency;
use super::{Firing, Generator, Lowerer};
use crate::build::Test;
use crate::ir::{AtomicOp, Operand, Width};

#[derive(Default)]
pub(super) struct FaultSites {
    pub sites: Vec<FaultSite>,
    /// A clause that is built into several programs has the same sites in each.
    numbers: HashMap<(u32, Span, u8), u32>,
}

impl Lowerer<'_> {
    /// Abandons the clause if the test holds. `value` is the address or number to blame.
    pub fn fault_if(&mut self, test: Test, fault: Fault, value: impl Into<Operand>) {
        self.b.rarely(test, || self.fault(fault, value));
    }

    pub fn fault(&mut self, fault: Fault, value: impl Into<Operand>) {
        let (b, generator) = (self.b, self.generator);
        let site = generator.fault_site(FaultSite {
            clause: self.clause,
            span: self.span,
            fault,
        });
        let fires_error = self.firing.probes != [ProbeId::ERROR];
        let cause = Operand::from(self.clause << 8 | fault as u32);
        let name = if fires_error {
            "fault"
        } else {
            "fault_in_error"
        };
        b.routine(
            name,
            [site.into(), cause, self.firing.id, value.into()],
            |[site, cause, probe, value]| {
                generator.report_fault(site, probe, value);
                if fires_error {
                    let arguments = [
                        0.into(),
                        probe,
                        b.lshr(cause, 8),
                        site,
                        b.and(cause, 0xff),
                        value,
                    ];
                    let id = ProbeId::ERROR.0.into();
                    generator.fire(&Firing {
                        probes: &[ProbeId::ERROR],
                        id,
                        event: &arguments,
                        context: None,
                    });
                }
                0.into()
            },
        );
        self.faults += 1;
        b.goto(self.abandon);
    }
}

impl Generator<'_> {
    fn fault_site(&self, site: FaultSite) -> u32 {
        let FaultSites { sites, numbers } = &mut *self.faults.borrow_mut();
        let key = (site.clause, site.span, site.fault as u8);
        let number = *numbers.entry(key).or_insert_with(|| {
            sites.push(site);
            sites.len() as u32 - 1
        });
        self.b.state(state::FAULTS + 8 * sites.len() as u32);
        self.b.resolve(self.last_fault_site, sites.len() as u32 - 1);
        number
    }

    /// Counts a fault. The first few at each site are also sent to the consumer as records.
    fn report_fault(&self, site: Operand, probe: Operand, value: Operand) {
        let b = self.b;
        let counter = b.add(b.state(0), b.shl(b.bound(site, self.last_fault_site), 3));
        let earlier = b.atomic(AtomicOp::Add, counter, state::FAULTS, Width::W64, 1);
        b.when(earlier.below(fault::RECORDED_PER_SITE), || {
            let record = b.scratch(fault::SIZE);
            self.write_header(record, fault::LAYOUT, probe);
            b.store_word(record, header::TIME, 0);
            b.store_word(record, fault::SITE, site);
            b.store_word(record, fault::VALUE, value);
            self.output(record, fault::SIZE.into(), Urgency::Now);
        });
    }
}
