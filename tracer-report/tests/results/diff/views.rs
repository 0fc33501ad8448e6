//! Each format.

use expect_test::expect;
use serde_json::json;
use tracer_report::Format;

use super::files::*;

#[test]
fn a_table_has_its_total_and_then_the_largest_change() {
    let before = runs([1000, 1010, 990], |n| {
        calls(&[("read", n), ("write", 200), ("fsync", 50), ("close", 3)])
    });
    let after = runs([1005, 995, 1015], |n| {
        calls(&[("read", n), ("write", 260), ("futex", 9), ("close", 3)])
    });
    expect![[r#"
        Before: 3 runs of 1s
        After:  3 runs of 1s

        @calls
        CALL   BEFORE  SPREAD  AFTER  SPREAD       CHANGE
        (all)    1253     ±1%   1277     ±1%        +1.9%  within spread
        write     200     ±0%    260     ±0%       +30.0%  changed
        fsync      50     ±0%      -       -  only before  changed
        futex       -       -      9     ±0%   only after  changed
        (2 more rows; --top shows more)

        Of 6 figures, 3 changed by more than the spread between runs.
    "#]]
    .assert_eq(&diff(&before, &after, "--top 1").unwrap());
}

#[test]
fn histograms_are_side_by_side_and_overlaid() {
    let before = run(histogram("quantize", &[(1024, 80), (2048, 20)]));
    let after = run(histogram(
        "quantize",
        &[(1024, 100), (2048, 60), (4096, 40)],
    ));
    expect![[r#"
        Before: 1 run of 1s
        After:  1 run of 1s

        @wait_ns
        FIGURE    BEFORE     AFTER  CHANGE
        count        100       200   +100%
        mean    ~1.843us  ~2.918us  +58.3%
        p50     ~1.663us  ~2.047us  +23.1%  within bucket
        p90     ~3.072us  ~6.144us   +100%
        p99     ~3.993us  ~7.986us   +100%
        p99.9   ~4.085us  ~8.171us   +100%

          VALUE  BEFORE  AFTER  @ both, - only before, + only after
          512ns      0%     0%  |
        1.024us   80.0%  50.0%  |@@@@@@@@@@@@@@@@@@@@@@@@@---------------
        2.048us   20.0%  30.0%  |@@@@@@@@@@+++++
        4.096us      0%  20.0%  |++++++++++
        8.192us      0%     0%  |

        With one run on each side there is no spread, so any of these changes may be noise.
        To measure it, give several runs on each side, or trace with --interval.
    "#]]
    .assert_eq(&diff(&before, &after, "").unwrap());
}

#[test]
fn a_change_has_the_same_members_in_json_and_csv() {
    let (before, after) = (run(calls(&[("read", 200)])), run(calls(&[("read", 260)])));
    expect![[r#"
        {"type":"comparison","format_version":1,"spread":null,"before":{"runs":1,"intervals":0,"elapsed_ns":1000000000,"faults":0,"lost":{"records":0,"aggregations":0,"variables":0,"stacks":0,"probes":0}},"after":{"runs":1,"intervals":0,"elapsed_ns":1000000000,"faults":0,"lost":{"records":0,"aggregations":0,"variables":0,"stacks":0,"probes":0}}}
        {"type":"change","name":"calls","key_names":[],"keys":[],"figure":"count","unit":null,"per_second":false,"before":200,"after":260,"percent":30,"before_stddev":null,"after_stddev":null,"estimate":false,"only":null,"verdict":"unmeasured","fails":false}
        {"type":"change","name":"calls","key_names":["call"],"keys":["read"],"figure":"count","unit":null,"per_second":false,"before":200,"after":260,"percent":30,"before_stddev":null,"after_stddev":null,"estimate":false,"only":null,"verdict":"unmeasured","fails":false}
        {"type":"outcome","figures":2,"changed":0,"fails":false}
    "#]].assert_eq(&diff(&before, &after, "--format json").unwrap());
    expect![[r#"
        name,call,figure,unit,per_second,before,after,percent,before_stddev,after_stddev,estimate,only,verdict,fails
        calls,,count,,false,200,260,30,,,false,,unmeasured,false
        calls,read,count,,false,200,260,30,,,false,,unmeasured,false
    "#]].assert_eq(&diff(&before, &after, "--format csv").unwrap());
}

/// The program has been rebuilt, under another name.
fn profiles() -> (String, String) {
    let before = [
        ("a`main+0x1;a`parse+0x5", 100),
        ("a`main+0x9;a`zip+0x2", 200),
        ("a`main;a`log", 40),
    ];
    let after = [
        ("b`main+0x3;b`parse+0x8", 100),
        ("b`main+0xb;b`zip+0x4", 300),
    ];
    (
        runs(0..2, |_| samples(&before)),
        runs(0..3, |_| samples(&after)),
    )
}

#[test]
fn a_profile_is_compared_by_function() {
    let (before, after) = profiles();
    expect![[r#"
        Before: 2 runs of 1s
        After:  3 runs of 1s

        @samples, in each function itself
        FUNCTION  BEFORE  SPREAD  AFTER  SPREAD       CHANGE
        (all)        340     ±0%    400     ±0%       +17.6%  changed
        zip          200     ±0%    300     ±0%       +50.0%  changed
        log           40     ±0%      -       -  only before  changed
        parse        100     ±0%    100     ±0%           0%  within spread

        @samples, with all that each function calls
        FUNCTION  BEFORE  SPREAD  AFTER  SPREAD  CHANGE
        main         340     ±0%    400     ±0%  +17.6%  changed

        Of 9 figures, 6 changed by more than the spread between runs.
    "#]]
    .assert_eq(&diff(&before, &after, "").unwrap());
}

#[test]
fn folded_weights_are_for_equal_numbers_of_runs() {
    let (before, after) = profiles();
    let folded = diff(&before, &after, "--format folded").unwrap();
    assert_eq!(
        folded,
        "main;log 120 0\nmain;parse 300 300\nmain;zip 600 900\n"
    );
}

#[test]
fn a_flame_graph_is_red_where_it_grew_and_blue_where_it_has_gone() {
    let (before, after) = profiles();
    let svg = diff(&before, &after, "--format svg").unwrap();
    let fill = |title: &str| {
        let frame = svg.split(&format!("<title>{title}")).nth(1)?;
        frame.split("fill=\"").nth(1)?.split('"').next()
    };
    assert_eq!(
        ["zip (+50.0%)", "parse (0%)", "log (gone)"].map(fill),
        ["rgb(245,85,70)", "rgb(220,220,220)", "rgb(85,145,245)"].map(Some)
    );
}

/// As `walltime` has them: two profiles, each with its count, and a part of the second.
fn waits() -> String {
    let stack = json!([["vmlinux`__schedule", "vmlinux`do_wait"]]);
    let names = [
        ("runnable_ns", "sum"),
        ("waits", "count"),
        ("blocked_ns", "sum"),
        ("sleeps", "count"),
        ("idle_ns", "sum"),
    ];
    let lines = names.map(|(name, function)| {
        aggregation(
            name,
            function,
            &["user"],
            vec![(stack.clone(), json!(5000))],
        )
    });
    intervals([(SECOND, lines.into())])
}

#[test]
fn each_wait_is_folded_once_by_diff_and_by_merge() {
    let (blocked, runnable) = (
        "[blocked];do_wait;__schedule 5",
        "[runnable];do_wait;__schedule 5",
    );
    let folded = diff(&waits(), &waits(), "--format folded").unwrap();
    assert_eq!(folded, format!("{blocked} 5\n{runnable} 5\n"));
    assert_eq!(
        crate::merge::merge(Format::Folded, &waits()),
        format!("{blocked}\n{runnable}\n")
    );
}

#[test]
fn a_wait_is_charged_to_the_schedulers_caller() {
    let own = "[do_wait] self 5000 5000";
    assert!(brief(&waits(), &waits(), "").contains(own));
}

#[test]
fn a_flame_graph_needs_stacks() {
    let table = run(calls(&[("read", 1)]));
    assert!(
        error(&table, &table, "--format svg").contains("needs a count() or sum() with stack()")
    );
}

#[test]
fn traced_text_stays_text() {
    let name = "=<script>\u{1b}[2J\u{9b},\u{202e}";
    let file = |count| {
        intervals([(
            SECOND,
            vec![calls(&[(name, count)]), samples(&[(name, count)])],
        )])
    };
    let printed = |format| {
        diff(
            &file(100),
            &file(200),
            &format!("--fail-above count=1% --format {format}"),
        )
        .unwrap()
    };
    for format in ["text", "json", "csv", "svg", "folded"] {
        let text = printed(format);
        assert!(
            text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{text}"
        );
    }
    assert!(printed("csv").contains("calls,\"'=<script>"));
    assert!(printed("svg").contains("=&lt;script&gt;"));
}
