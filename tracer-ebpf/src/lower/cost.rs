//! `--cost`: counts each probe's firings, and times its clauses.

use tracer_common::cost::MAP;
use tracer_common::follow::MOST_SITES;
use tracer_common::probe::ProbeId;

use super::{Firing, Generator};
use crate::ir::{MapKind, Width};

const MOST_STRIPES: u32 = 8;

impl Generator<'_> {
    pub(super) fn metered(&self, firing: &Firing, clauses: impl FnOnce()) {
        let b = self.b;
        // `ERROR` fires whether or not the script has it.
        let is_enabled = |probe| self.manifest.borrow().probes.contains_key(probe);
        let is_idle = firing.probes == [ProbeId::ERROR] && !is_enabled(&ProbeId::ERROR);
        if !self.settings.cost || is_idle {
            return clauses();
        }
        b.scope(|| {
            let (probe, start) = (b.cell(firing.id), b.cell(b.now()));
            clauses();
            let arguments = [b.get(probe), b.sub(b.now(), b.get(start))];
            b.routine("charge", arguments, |[probe, time]| {
                let stripes = (b.kernel.machine.cpus.next_power_of_two()).min(MOST_STRIPES);
                let entries = self.most_probes() * stripes;
                let map = b.map(MAP, MapKind::PreallocatedHash, 8, 16, entries);
                let key = b.stack(8);
                b.store(key, 0, Width::W32, probe);
                b.store(key, 4, Width::W32, b.and(b.cpu(), stripes - 1));
                let totals = b.lookup_or_insert(map, key, 16, || b.ret(0));
                b.atomic_add(totals, 0, 1);
                b.atomic_add(totals, 8, time);
                0.into()
            });
        });
    }

    fn most_probes(&self) -> u32 {
        let enabled = self.enabled();
        let stands_in = |&probe| self.definitions.stand_in_number(probe).is_some();
        enabled.len() as u32 + MOST_SITES * u32::from(enabled.iter().any(stands_in))
    }
}
