//! Merging, of whole results and of corruptions of them.

use expect_test::expect;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use tracer_report::model::{Aggregation, Distribution};
use tracer_report::{Format, Merged};

const RESULT: &str = r#"{"type":"header","format_version":1,"script":"s","scope":"all","host":"a","start_ns":1,"start_unix_ns":2}
{"type":"record","probe":"a:b:c:d","cpu":0,"time_ns":5,"text":"7","fields":{"pid":7}}
{"type":"aggregation","name":"a","function":"stddev","unit":null,"divisor":2,"start_ns":1,"key_types":["ustack"],"key_units":[null],"key_names":["k"],"rows":[{"keys":[["m`f+0x1"]],"value":0,"count":2,"sum":6,"sum_of_squares":"18"}]}
{"type":"aggregation","name":"b","function":"llquantize","unit":"ns","parameters":{"factor":10,"low":0,"high":6,"steps":20},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"buckets":[{"lo":5,"hi":5,"count":1}]}}]}
{"type":"aggregation","name":"c","function":"lquantize","unit":"ns","parameters":{"low":0,"step":5,"levels":9},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"buckets":[{"lo":5,"hi":9,"count":1}]}}]}
{"type":"aggregation","name":"d","function":"hdr","unit":"ns","parameters":{"bits":7},"start_ns":1,"key_types":[],"key_units":[],"key_names":[],"rows":[{"keys":[],"value":{"count":1,"sum":5,"min":5,"max":5,"buckets":[{"lo":5,"hi":5,"count":1}]}}]}
{"type":"summary","elapsed_ns":9,"faults":0,"lost":{"records":3}}
"#;

/// A row with a time whose label does not say so, and a `printf()`. The keys of each object are
/// sorted, as `jq -S` leaves them.
const RECORDS: &str = r#"{"format_version":1,"has_printf":true,"host":"a","layouts":[{"fields":[{"name":"wait","type":"int","unit":"ns"},{"name":"buffer","type":"pointer","unit":null},{"name":"at","type":"symbol","unit":null}]},{"fields":[{"name":"pid","type":"int","unit":null}],"has_printf":true}],"scope":"all","script":"s","start_ns":1,"start_unix_ns":2,"tool":"iosnoop","type":"header"}
{"cpu":0,"fields":{"at":"m`f","buffer":255,"wait":1500},"probe":"a:b:c:d","text":"1500 255 m`f\n","time_ns":5,"type":"record"}
{"message":"1 record dropped","topic":"loss","type":"notice"}
{"cpu":0,"fields":{"pid":7},"layout":1,"probe":"a:b:c:d","text":"saw 7\n","time_ns":6,"type":"record"}
{"elapsed_ns":9,"faults":0,"lost":{},"type":"summary"}
"#;

fn read(text: &str) -> anyhow::Result<Merged> {
    let mut merged = Merged::default();
    merged.add(text.as_bytes()).map(|()| merged)
}

pub fn merge(format: Format, text: &str) -> String {
    let merged = read(text).unwrap();
    let outline = merged.outline().unwrap();
    crate::printed(format, &outline, |output| merged.write(output).unwrap())
}

#[test]
fn a_whole_result_is_read() {
    let json = merge(Format::Json, RESULT);
    let count = |part| json.matches(part).count();
    let parts = [
        r#""type":"record""#,
        r#""type":"aggregation""#,
        r#""lost":{"records":3,"#,
    ];
    assert_eq!(parts.map(count), [1, 4, 1]);
}

#[test]
fn a_line_of_a_later_release_is_skipped() {
    let later = RESULT.replacen('\n', "\n{\"type\":\"weather\",\"rain\":[1]}\n", 1);
    assert_eq!(merge(Format::Json, &later), merge(Format::Json, RESULT));
}

#[test]
fn rows_keep_their_units_and_their_order_and_only_printf_has_a_text() {
    expect![[r#"
        HOST                  WAIT              BUFFER  AT
        a                  1.500us                0xff  m`f

        HOST                  PID  TEXT
        a                       7  saw 7
    "#]]
    .assert_eq(&merge(Format::Text, RECORDS));
}

#[test]
fn a_merged_file_merges_to_the_same_and_names_its_tool() {
    let once = merge(Format::Json, RECORDS);
    assert_eq!(merge(Format::Text, &once), merge(Format::Text, RECORDS));
    assert!(once.contains(r#""tool":"iosnoop""#), "{once}");
}

#[test]
fn an_old_files_rows_keep_their_order_though_its_keys_are_sorted() {
    let released = include_str!("../../../tests/released/0.1.0/a.json");
    let sort = |line| {
        let mut object: serde_json::Value = serde_json::from_str(line).unwrap();
        object.sort_all_objects();
        format!("{object}\n")
    };
    let sorted: String = released.lines().map(sort).collect();
    assert_eq!(merge(Format::Text, &sorted), merge(Format::Text, released));
}

#[test]
fn no_row_of_a_long_aggregation_has_a_control_character() {
    let row = |number| format!(r#"{{"keys":["\u009b{number}"],"value":1}}"#);
    let rows = (0..5000).map(row).collect::<Vec<_>>().join(",");
    let line = format!(
        r#"{{"type":"aggregation","name":"a","function":"count","start_ns":1,"key_types":["string"],"key_units":[null],"key_names":["k"],"rows":[{rows}]}}"#
    );
    let lines: Vec<_> = RECORDS.lines().collect();
    let json = merge(Format::Json, &[lines[0], &line, lines[4]].join("\n"));
    assert_eq!(
        (json.matches(r"\u009b").count(), json.contains('\u{9b}')),
        (5000, false)
    );
}

#[test]
fn windows_line_ends_and_a_byte_order_mark_change_nothing() {
    for clean in [RESULT, RECORDS] {
        let saved = format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n"));
        assert_eq!(merge(Format::Json, &saved), merge(Format::Json, clean));
    }
}

#[test]
fn a_value_of_the_wrong_type_is_refused_with_its_line() {
    let error = read(&RECORDS.replace(":1500", r#":"soon""#)).err().unwrap();
    assert_eq!(
        format!("{error:#}"),
        r#"line 2: "wait" does not have the type in the header"#
    );
}

/// A run of another version of the script, which `members` of its header describe.
fn version(hash: u64, members: &str, name: &str, keys: &[&str]) -> String {
    let count = keys.len();
    let line = serde_json::json!({
        "type": "aggregation", "name": name, "function": "count", "start_ns": 1, "key_names": keys,
        "key_types": vec!["string"; count], "key_units": vec![(); count], "rows": [{"keys": keys, "value": 2}],
    });
    format!(
        r#"{{"type":"header","format_version":1,"script":"{hash}",{members}"scope":"all","host":"a","start_ns":1,"start_unix_ns":{hash}}}
        {line}
        {{"type":"summary","elapsed_ns":9,"faults":0,"lost":{{}}}}"#
    )
}

#[test]
fn versions_of_a_tool_merge_on_the_keys_that_they_share() {
    let old = version(1, "", "waits", &["comm"]);
    let new = version(
        2,
        r#""tool":"t","source":"x","#,
        "waits",
        &["thread", "comm"],
    );
    for [first, second] in [[&old, &new], [&new, &old]] {
        let mut merged = read(first).unwrap();
        merged.add(second.as_bytes()).unwrap();
        let Aggregation { schema, rows, .. } = &merged.totals["waits"];
        assert_eq!((schema.keys.len(), &*schema.keys[0].label), (1, "comm"));
        assert_eq!((rows.len(), rows[0].count), (1, 4));
        assert_eq!(merged.outline().unwrap().tool.as_deref(), Some("t"));
    }
}

#[test]
fn a_tool_merges_with_nothing_but_its_own_versions() {
    let merges = |(members, name, key)| {
        let mut merged = read(&version(
            1,
            r#""tool":"t","source":"x","#,
            "waits",
            &["comm"],
        ))
        .unwrap();
        merged
            .add(version(2, members, name, &[key]).as_bytes())
            .is_ok()
    };
    assert!(merges((r#""tool":"t","source":"later","#, "more", "comm")));
    for other in [
        (r#""tool":"t","source":"x","#, "waits", "comm"),
        (r#""tool":"u","source":"y","#, "waits", "comm"),
        (r#""source":"y","#, "waits", "comm"),
        (r#""sample_period_ns":5,"#, "waits", "comm"),
        ("", "calls", "comm"),
        ("", "waits", "path"),
    ] {
        assert!(!merges(other), "{other:?}");
    }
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
        prop_assert!(read(&RESULT[..length]).is_err());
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
        let aggregations = read(&parts.concat()).into_iter().flat_map(|merged| merged.totals);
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
