//! Which results are compared with which, on what scale, and what is refused.

use expect_test::expect;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::files::*;

const RELEASED: [&str; 2] = [
    include_str!("../../../../tests/released/0.1.0/a.json"),
    include_str!("../../../../tests/released/0.1.0/b.json"),
];

fn by_process(rows: &[(i64, i64)]) -> String {
    let rows = rows
        .iter()
        .map(|(pid, bytes)| (json!([pid, "dd"]), json!(bytes)));
    run(aggregation(
        "bytes",
        "sum",
        &["pid", "comm"],
        rows.collect(),
    ))
}

#[test]
fn processes_are_matched_by_name_unless_their_ids_are_kept() {
    let (before, after) = (by_process(&[(7, 10), (8, 20)]), by_process(&[(9, 45)]));
    expect![[r#"
        [] sum 30 45 unmeasured
        [dd] sum 30 45 unmeasured
        rows are added up over `pid`, which runs seldom share; `--keep pid` keeps them apart
    "#]]
    .assert_eq(&brief(&before, &after, ""));
    expect![[r#"
        [] sum 30 45 unmeasured
        [9] sum null 45 unmeasured
        [8] sum 20 null unmeasured
        [7] sum 10 null unmeasured
        no row of `@bytes` is on both sides; if a key has another value in each, name it with --ignore
    "#]].assert_eq(&brief(&before, &after, "--keep pid --ignore comm"));
    expect!["no result has the key `device`; they have `pid`, `comm`"].assert_eq(&error(
        &before,
        &after,
        "--ignore device",
    ));
}

#[test]
fn a_key_that_one_side_lacks_is_added_up() {
    let rows = vec![
        (json!(["a", "read"]), json!(3)),
        (json!(["b", "read"]), json!(4)),
    ];
    let after = run(aggregation("calls", "count", &["thread", "call"], rows));
    expect![[r#"
        [] count 5 7 unmeasured
        [read] count 5 7 unmeasured
        rows are added up over `thread`, which only some runs have
    "#]]
    .assert_eq(&brief(&run(calls(&[("read", 5)])), &after, ""));
}

#[test]
fn an_aggregation_on_one_side_is_shown_and_losses_are_said() {
    let before = run(calls(&[("read", 5)])).replace(r#""lost":{}"#, r#""lost":{"stacks":2}"#);
    let errors = aggregation("errors", "count", &[], vec![(json!([]), json!(3))]);
    let after = intervals([(SECOND, vec![calls(&[("read", 5)]), errors])])
        .replace(r#""faults":0"#, r#""faults":1"#);
    expect![[r#"
        [] count 5 5 unmeasured
        [read] count 5 5 unmeasured
        [] count null 3 unmeasured
        before: 2 stacks dropped: the notices in the files of the runs say why
        after: 1 fault cut clauses short
    "#]]
    .assert_eq(&brief(&before, &after, ""));
}

#[test]
fn a_longer_run_has_the_same_rate_but_a_slower_command_has_the_same_total() {
    let lasting = |seconds, count| intervals([(seconds * SECOND, vec![calls(&[("read", count)])])]);
    let read = |before: &str, after: &str, options| {
        let change = &json(before, after, options)[2];
        json!([change["before"], change["after"], change["per_second"]])
    };
    let (short, long) = (lasting(2, 200), lasting(6, 600));
    assert_eq!(read(&short, &long, ""), json!([100, 100, true]));
    assert_eq!(read(&short, &long, "--per run"), json!([200, 600, false]));
    let command = |file: String| file.replace(r#""host""#, r#""whole_command":true,"host""#);
    assert_eq!(
        read(&command(short), &command(lasting(6, 200)), ""),
        json!([200, 200, false])
    );
}

#[test]
fn a_short_last_interval_is_in_the_total_and_not_in_the_spread() {
    let file = |count| {
        let whole = (0..4).map(|_| (SECOND, vec![calls(&[("read", count)])]));
        intervals(whole.chain([(SECOND / 100, vec![calls(&[("read", 50)])])]))
    };
    let lines = json(&file(1000), &file(1300), "");
    let members = ["before", "after", "before_stddev", "verdict"].map(|name| &lines[2][name]);
    assert_eq!(json!(members), json!([4050, 5250, 0, "changed"]));
    assert_eq!(lines[0]["before"]["intervals"], 4);
}

#[test]
fn an_interval_with_no_line_counts_as_zero() {
    let interval = |count| {
        (
            SECOND,
            Vec::from_iter((count > 0).then(|| calls(&[("read", count)]))),
        )
    };
    let file = intervals([8, 8, 0, 8].map(interval));
    let change = &json(&file, &file, "--per second")[2];
    assert_eq!([&change["before"], &change["before_stddev"]], [6, 4]);
}

#[test]
fn samples_at_another_frequency_are_scaled() {
    let file = |period: u64, count| {
        run(samples(&[("main", count)])).replace(
            r#""host""#,
            &format!(r#""sample_period_ns":{period},"host""#),
        )
    };
    let total = &json(&file(1000, 50), &file(100, 500), "")[1];
    assert_eq!([&total["before"], &total["after"]], [50, 50]);
}

#[test]
fn every_function_of_release_0_1_0_is_compared() {
    let lines = json(RELEASED[0], RELEASED[1], "--per run");
    let figures = |name: &str, figure: &str| {
        let line = lines
            .iter()
            .find(|it| it["name"] == name && it["figure"] == figure)?;
        Some(json!([line["before"], line["after"]]))
    };
    // One run saw 1500, 2500 and 40000, and the other 1500, 7, 900000 and 3000.
    for (name, figure, expected) in [
        ("calls", "count", json!([3, 4])),
        ("kilo", "sum", json!([44_000, 904_507])),
        ("least", "min", json!([1500, 7])),
        ("most", "max", json!([40_000, 900_000])),
        ("mean_ns", "avg", json!([14_666.666_667, 226_126.75])),
        ("fine_ns", "p99", json!([40_000, 900_000])),
        ("linear", "count", json!([3, 4])),
        ("stacks", "total", json!([3, 4])),
    ] {
        assert_eq!(figures(name, figure), Some(expected), "@{name}");
    }
}

#[test]
fn windows_line_ends_and_byte_order_marks_change_nothing() {
    let saved = RELEASED.map(|clean| format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")));
    assert_eq!(
        diff(&saved.concat(), &saved[1], "").unwrap(),
        diff(&RELEASED.concat(), RELEASED[1], "").unwrap()
    );
}

#[test]
fn what_cannot_be_compared_is_refused() {
    let good = run(calls(&[("read", 1)]));
    let errors = [
        String::new(),
        good.repeat(2),
        good.clone() + "done\n",
        good[..good.len() - 9].into(),
        run(samples(&[("main", 1)])),
        run(aggregation("calls", "sum", &["call"], vec![])),
    ];
    expect![[r#"
        it is empty
        it holds a run that is already on its side
        line 4: it is not the output of `tracer --format json`, which is UTF-8 with one object a line
        line 3: it is cut short
        the two sides have no aggregation in common: before has `@calls`, and after has `@samples`
        the two sides have no aggregation in common: `@calls[call] = count()` does not match `@calls[call] = sum()`
    "#]].assert_eq(&errors.map(|bad| error(&good, &bad, "") + "\n").concat());
    let empty = run(calls(&[]));
    assert!(error(&empty, &empty, "").starts_with("there is nothing to compare"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_figure_gives_an_error_or_a_comparison_with_no_nan(
        changes in prop::collection::vec((any::<Index>(), select(
            &["0", "1", "-1", "65535", "9223372036854775807", "-9223372036854775808", "18446744073709551615"][..]
        )), 1..6),
        format in select(&["text", "json", "csv", "svg", "folded"][..]),
    ) {
        let mut parts: Vec<String> = RELEASED[0].split_inclusive([':', ',', '}']).map(String::from).collect();
        let is_figure = |at: &usize| parts[*at][..parts[*at].len() - 1].parse::<u64>().is_ok();
        let figures: Vec<_> = (0..parts.len()).filter(is_figure).collect();
        for (place, figure) in changes {
            let part = &mut parts[*place.get(&figures)];
            part.replace_range(..part.len() - 1, figure);
        }
        if let Ok(text) = diff(&(parts.concat() + RELEASED[1]), &parts.concat(), &format!("--format {format}")) {
            prop_assert!(!text.contains("NaN%") && !text.contains("inf%"), "{text}");
        }
    }
}
