//! `--fail-above`.

use expect_test::expect;
use serde_json::json;

use super::files::*;

fn reads(counts: &[i64]) -> String {
    runs(counts, |&count| calls(&[("read", count)]))
}

fn fails(before: &str, after: &str, limit: &str) -> bool {
    let lines = json(before, after, &format!("--fail-above {limit}"));
    lines[lines.len() - 1]["fails"] == true
}

#[test]
fn only_a_rise_of_more_than_the_limit_fails() {
    let outcomes = [50, 110, 111].map(|count| fails(&reads(&[100]), &reads(&[count]), "count=10%"));
    assert_eq!(outcomes, [false, false, true]);
}

#[test]
fn a_limit_names_a_figure_or_an_aggregation_or_both() {
    let (before, after) = (reads(&[100]), reads(&[130]));
    for limit in [
        "count=10%",
        "calls=10%",
        "@calls:count=29.5%",
        "count=90%,calls=0%",
    ] {
        assert!(fails(&before, &after, limit), "{limit}");
    }
    for limit in ["count", "count=10", "count=-1%", "count=nan%"] {
        assert!(
            error(&before, &after, &format!("--fail-above {limit}")).contains("such as p99=10%")
        );
    }
}

#[test]
fn a_limit_that_checks_nothing_is_an_error() {
    expect!["no result has `p99`, which --fail-above names; they have `calls:count`"]
        .assert_eq(&error(&reads(&[1]), &reads(&[1]), "--fail-above p99=10%"));
    let with_histogram = intervals([(SECOND, vec![calls(&[]), histogram("hdr", &[(5, 1)])])]);
    expect!["no row has `p99` on both sides, so --fail-above cannot check it"].assert_eq(&error(
        &reads(&[1]),
        &with_histogram,
        "--fail-above p99=10%",
    ));
}

#[test]
fn a_missing_aggregation_had_no_events_unless_the_script_is_another() {
    let errors = aggregation("errors", "count", &[], vec![(json!([]), json!(3))]);
    let after = intervals([(SECOND, vec![calls(&[("read", 1)]), errors])]);
    assert!(
        fails(&reads(&[1]), &after, "errors=10%") && !fails(&after, &reads(&[1]), "errors=10%")
    );
    let other = reads(&[1]).replace(r#""script":"s""#, r#""script":"t""#);
    assert!(!fails(&other, &after, "count=10%"));
    assert!(error(&other, &after, "--fail-above errors=10%").contains("cannot check it"));
}

#[test]
fn a_rise_within_the_spread_passes_aloud_and_an_unmeasured_one_fails() {
    let noisy = brief(
        &reads(&[100, 150, 50]),
        &reads(&[170, 70, 120]),
        "--fail-above calls=10%",
    );
    expect![[r#"
        [] count 100 120 within_spread
        [read] count 100 120 within_spread
        count of @calls went from 100 to 120 (+20.0%): above the limit of 10% but within the spread, so it passes; more runs would tell
        count of @calls[call=read] went from 100 to 120 (+20.0%): above the limit of 10% but within the spread, so it passes; more runs would tell
    "#]].assert_eq(&noisy);
    expect![[r#"
        [] count 100 120 unmeasured fails
        [read] count 100 120 unmeasured fails
        count of @calls went from 100 to 120 (+20.0%): above the limit of 10%; with no spread measured, that may be noise
        count of @calls[call=read] went from 100 to 120 (+20.0%): above the limit of 10%; with no spread measured, that may be noise
    "#]].assert_eq(&brief(&reads(&[100]), &reads(&[120]), "--fail-above calls=10%"));
}

#[test]
fn a_limit_can_be_less_than_the_allowance_for_drift() {
    let (before, after) = (
        reads(&[985, 1000, 1015, 990, 1010]),
        reads(&[1055, 1070, 1085, 1060, 1080]),
    );
    assert_eq!(json(&before, &after, "")[2]["verdict"], "within_spread");
    assert!(fails(&before, &after, "count=5%"));
}

#[test]
fn the_phases_of_a_command_are_no_spread_to_hide_in() {
    let file =
        |busy| intervals([1, busy, 1, 1].map(|count| (SECOND, vec![calls(&[("read", count)])])));
    assert!(fails(&file(1000), &file(1300), "count=10%"));
}

#[test]
fn a_percentile_that_stays_in_its_bucket_is_not_checked() {
    let file = |low| run(histogram("quantize", &[(512, low), (1024, 100 - low)]));
    expect![[r#"
        [] count 100 100 unmeasured
        [] mean 1189.9 1527.82 unmeasured
        [] p50 1117 1530.333333 within_bucket
        [] p90 1861 1943.666667 within_bucket
        [] p99 2028.4 2036.666667 within_bucket
        [] p999 2045.14 2045.966667 within_bucket
        p50 of @wait_ns went from ~1.117us to ~1.530us (+37.0%): not checked, as its bucket is wider than the limit of 10%
    "#]].assert_eq(&brief(&file(45), &file(1), "--fail-above p50=10%"));
    assert!(fails(&file(90), &file(1), "p50=10%"));
}
