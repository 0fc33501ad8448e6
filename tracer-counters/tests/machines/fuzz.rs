//! Every parser, on corruptions of what it reads. Each gives an error or something usable.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tracer_counters::event::{Catalog, syntax};
use tracer_counters::metric::{collector, group};
use tracer_counters::plan::Plan;
use tracer_counters::source::SourceFile;
use tracer_counters::topology::parse_cpus;

use crate::described::Described;

const GROUP: &str = "SHORT x\nEVENTSET\nFIXC0 INSTR_RETIRED_ANY\nPMC0:KERNEL cpu/event=0x3c/\nMETRICS\nRate [1/s] 1.0E-06*max(FIXC0,PMC0)/time\nLONG\n";
const CONFIGURATION: &str = r#"{"eventsets":[{"events":{"FIXC0":"INSTR_RETIRED_ANY"},"metrics":[{"name":"a","calc":"FIXC0/time","type":"hwthread","publish":true}]}],"globalmetrics":[{"name":"b","calc":"a*2","type":"socket","publish":true}]}"#;
const NAMES: &str = "any,intel LOADS 2*cpu/event=0xd0,umask=0x81/ cycles:u\n";
const EVENTS: &str = "{cycles,r01c2}:k,cpu/event=0x3c,cmask=1,name=busy/u,PAPI_TOT_INS";
const PIECES: &[&str] = &[
    "",
    " ",
    "\n",
    ",",
    ":",
    "/",
    "=",
    "*",
    "-",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "\"",
    "#",
    "é",
    "0x",
    "4294967295",
    "99999999999999999999999",
    "1e999",
    "METRICS\n",
];

fn corrupt(text: &'static str) -> impl Strategy<Value = String> {
    let change = (any::<Index>(), 0..4_usize, select(PIECES));
    prop::collection::vec(change, 1..4).prop_map(move |changes| {
        let mut text: Vec<char> = text.chars().collect();
        for (place, length, piece) in changes {
            let start = place.index(text.len() + 1);
            text.splice(start..text.len().min(start + length), piece.chars());
        }
        text.into_iter().collect()
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn files_give_finite_figures(group in corrupt(GROUP), configuration in corrupt(CONFIGURATION)) {
        let machine = Described::intel(0x55, 1);
        let mut plan = Plan::new(Catalog::new(&machine).unwrap()).unwrap();
        let parsed = [group::parse(&SourceFile::new("g", &group)), collector::parse(&SourceFile::new("c", &configuration))];
        for definitions in parsed.into_iter().flatten() {
            prop_assume!(plan.add(&definitions).is_ok());
        }
        let rows = machine.measure_all(&plan).rows;
        prop_assert!(rows.iter().all(|row| row.value.iter().all(|it| it.value.is_finite())));
    }

    #[test]
    fn events_give_finite_weights(names in corrupt(NAMES), events in corrupt(EVENTS)) {
        let machine = Described::intel(0x55, 1);
        let mut catalog = Catalog::new(&machine).unwrap();
        if let Err(error) = catalog.add_names(&SourceFile::new("names", &names)) {
            let message = format!("{error:#}");
            prop_assert!(message.starts_with("names:"), "{}", message);
        }
        for spec in syntax::parse_list(&format!("LOADS,{events}")).into_iter().flatten().flatten() {
            let parts = catalog.resolve(&spec).into_iter().flatten().flatten();
            prop_assert!(parts.into_iter().all(|part| part.scale.is_finite()));
        }
    }

    #[test]
    fn cpus_come_in_order(list in corrupt("0-3,8,10-11")) {
        prop_assert!(parse_cpus(&list).unwrap_or_default().is_sorted_by(|a, b| a < b));
    }
}
