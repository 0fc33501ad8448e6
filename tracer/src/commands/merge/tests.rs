//! The reader, on corruptions of a real result.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::read;
use tracer_report::model::Distribution;

const RESULT: &str = r#"{"type":"header","format_version":1,"script":"s","scope":"all","host":"a","start_ns":1,"start_unix_ns":2}
{"type":"record","probe":"a:b:c:d","cpu":0,"time_ns":5,"text":"7","fields":{"pid":7}}
{"type":"aggregation","name":"a","function":"stddev","unit":null,"divisor":2,"start_ns":1,"key_types":["ustack"],"key_units":[null],"key_names":["k"],"rows":[{"keys":[["m`f+0x1"]],"value":0,"count":2,"sum":6,"sum_of_squares":"18"}]}
{"type":"aggregation","name":"b","function":"llquantize","unit":"ns","parameters":{"factor":10,"low":0,"high":6,"steps":20},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"buckets":[{"lo":5,"hi":5,"count":1}]}}]}
{"type":"aggregation","name":"c","function":"lquantize","unit":"ns","parameters":{"low":0,"step":5,"levels":9},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"buckets":[{"lo":5,"hi":9,"count":1}]}}]}
{"type":"aggregation","name":"d","function":"hdr","unit":"ns","parameters":{"bits":7},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"sum":5,"min":5,"max":5,"buckets":[{"lo":5,"hi":5,"count":1}]}}]}
{"type":"summary","elapsed_ns":9,"faults":0,"lost":{"records":3}}
"#;

#[test]
fn a_whole_result_is_read() {
    let run = read::run(RESULT.as_bytes()).unwrap();
    assert_eq!(
        (
            run.records.len(),
            run.aggregations.len(),
            run.summary.lost[0]
        ),
        (1, 4, 3)
    );
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_result_that_is_cut_short_is_refused(length in 0..RESULT.len() - 1) {
        prop_assert!(read::run(&RESULT.as_bytes()[..length]).is_err());
    }

    #[test]
    fn any_figure_gives_an_error_or_buckets_that_exist(
        changes in prop::collection::vec((any::<Index>(), select(
            &["0", "1", "3", "-1", "64", "65535", "9223372036854775807", "-9223372036854775808", "1e9", "null", "[]"][..]
        )), 1..4),
    ) {
        let mut parts: Vec<String> = RESULT.split_inclusive([':', ',', '}']).map(String::from).collect();
        let is_figure = |at: &usize| parts[*at].starts_with(|first: char| first.is_ascii_digit());
        let figures: Vec<_> = (0..parts.len()).filter(is_figure).collect();
        for (place, figure) in changes {
            let part = &mut parts[*place.get(&figures)];
            part.replace_range(..part.len() - 1, figure);
        }
        let aggregations = read::run(parts.concat().as_bytes()).into_iter().flat_map(|run| run.aggregations);
        for (_, each) in aggregations {
            for cell in each.rows.values() {
                each.result(cell);
                let Some(buckets) = each.schema.buckets() else { continue };
                if each.schema.name == "d" {
                    Distribution::of(cell);
                }
                prop_assert!(cell.filled().all(|(bucket, _)| bucket < buckets.count()));
            }
        }
    }
}
