//! Histories that a live test cannot arrange at will.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::value::IntType;

use super::tally::Detail;
use super::threads::Threads;
use super::walk::{Hop, Piece, Walk};
use super::{KINDS, Kind};
use crate::analysis::row::{Shapes, number_column, text_value};
use crate::model::{Outline, RecordLayout, Value};

/// Takes rows such as `slept=1 time_ns=9 cause=lock`, one a line.
fn history(rows: &str, bytes: u64) -> Threads {
    let mut threads = Threads::new(bytes);
    for line in rows.lines().filter(|line| !line.trim().is_empty()) {
        let fields = Vec::from_iter(line.split_whitespace().filter_map(|it| it.split_once('=')));
        let value = |text: &str| {
            text.parse()
                .map_or_else(|_| text_value(text), |it| Value::Int(it, IntType::U64))
        };
        let mut outline = Outline::new(String::new(), String::new());
        outline.layouts.push(RecordLayout {
            columns: fields.iter().map(|it| number_column(it.0)).collect(),
            has_printf: false,
        });
        let (shapes, values) = (
            Shapes::new(&outline, KINDS),
            Vec::from_iter(fields.iter().map(|it| value(it.1))),
        );
        match shapes.read(0, &values).unwrap() {
            (Kind::Thread, row) => threads.found(row),
            (Kind::Birth, row) => threads.born(row),
            (Kind::Slept, row) => threads.slept(row),
            (Kind::Waited, row) => threads.waited(row),
            (Kind::Sample, row) => threads.sampled(row),
            (_, row) => threads.exited(row),
        }
    }
    threads
}

/// The pieces of thread 1's time, in order.
fn pieces(threads: &Threads, times: [u64; 2]) -> Vec<([u64; 2], String)> {
    let mut all = Vec::new();
    let mut take = |_: &[Hop], piece: Piece| {
        let detail =
            Detail::of(&piece.about).map(|it| it.named(&mut |_, bits| Value::Pointer(bits)).0);
        let detail = String::from_utf8_lossy(detail.as_deref().unwrap_or_default()).into_owned();
        all.push((
            piece.times,
            format!("{} {} {detail}", piece.thread.tid, piece.cause.name()),
        ));
    };
    let live = &threads.live[&1];
    Walk::new(&threads.history, &threads.live, &mut take).run(&live.thread, live.latest, times);
    all.sort();
    all
}

fn explain(rows: &str, times: [u64; 2]) -> String {
    let line = |([from, to], text): ([u64; 2], String)| format!("{from}-{to} {}", text.trim_end());
    let found = "thread=1 pid=1 partial=1\nthread=2 pid=1 partial=1\nthread=3 pid=1 partial=1\n";
    Vec::from_iter(
        pieces(&history(&format!("{found}{rows}"), 1 << 20), times)
            .into_iter()
            .map(line),
    )
    .join("; ")
}

#[test]
fn a_thread_that_takes_a_lock_at_the_last_moment_is_blamed_for_only_that() {
    let rows = "
        slept=2 switches=1 time_ns=80 duration_ns=75 cause=timer ended_by=timer
        waited=2 switches=1 time_ns=80
        slept=4 pid=1 partial=1 time_ns=80 duration_ns=80 cause=lock space=1 address=8 ended_by=thread waker=2 waker_switches=1
        slept=1 switches=1 time_ns=90 duration_ns=80 cause=lock space=1 address=8 ended_by=thread waker=3
        waited=1 switches=1 time_ns=95 duration_ns=5 cpu=1";
    assert_eq!(
        explain(rows, [0, 100]),
        "0-10 1 running; 10-80 2 timer; 80-90 3 running; 90-95 1 runnable; 95-100 1 running"
    );
}

#[test]
fn a_thread_that_waits_after_its_exit_gives_unknown() {
    let rows = "
        exited=2 time_ns=40
        slept=1 switches=1 time_ns=90 duration_ns=80 cause=pipe ended_by=thread waker=2 waker_switches=1 waker_exiting=1
        waited=1 switches=1 time_ns=90";
    let exiting =
        "40-90 2 unknown the thread had exited, and its waits after that are not reported";
    assert_eq!(
        explain(rows, [10, 90]),
        format!("10-40 2 running; {exiting}")
    );
}

#[test]
fn missing_rows_are_not_taken_for_running() {
    let rows = "
        waited=2 switches=1 time_ns=20
        slept=1 switches=1 time_ns=90 duration_ns=80 cause=futex ended_by=thread waker=2 waker_switches=5
        waited=1 switches=1 time_ns=90";
    assert_eq!(
        explain(rows, [10, 90]),
        "10-20 2 running; 20-90 2 unknown records of this thread were lost"
    );
}

#[test]
fn a_child_is_followed_to_its_birth_and_its_sibling_gets_nothing() {
    let rows = "
        birth=5 pid=5 tid=1 time_ns=10
        birth=6 pid=6 tid=1 time_ns=11
        exited=6 time_ns=50
        slept=1 switches=1 time_ns=50 duration_ns=38 cause=child ended_by=thread waker=6 waker_exiting=1
        waited=1 switches=1 time_ns=50
        exited=5 time_ns=90
        slept=1 switches=2 time_ns=90 duration_ns=39 cause=child ended_by=thread waker=5 waker_exiting=1
        waited=1 switches=2 time_ns=90";
    assert_eq!(
        explain(rows, [0, 100]),
        "0-10 1 running; 10-90 5 running; 90-100 1 running"
    );
}

#[test]
fn a_child_that_is_told_to_stop_is_followed_only_from_then() {
    let rows = "
        birth=5 pid=5 tid=1 time_ns=10
        slept=5 switches=1 time_ns=80 duration_ns=70 cause=timer ended_by=thread waker=1
        waited=5 switches=1 time_ns=80
        exited=5 time_ns=90
        slept=1 switches=1 time_ns=90 duration_ns=5 cause=child ended_by=thread waker=5 waker_exiting=1
        waited=1 switches=1 time_ns=90";
    assert_eq!(explain(rows, [0, 90]), "0-80 1 running; 80-90 5 running");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    /// Even rows that no kernel would send.
    #[test]
    fn every_moment_is_in_one_piece(
        steps in prop::collection::vec((0..6usize, 1..5u32, 1..5u32, 0..20u64, 0..60u64, 0..4usize, 0..3u64), 0..80),
        bytes in prop::sample::select(&[1024, 1 << 20][..]),
        from in 0..200u64,
    ) {
        let (mut rows, mut now, mut switches) = ("thread=1 pid=1 partial=1\n".to_owned(), 0, 0);
        for (kind, tid, other, pause, length, how, number) in steps {
            (now, switches) = (now + pause, switches + number % 2);
            let (kind, tid) = (["slept", "slept", "waited", "sample", "exited", "birth"][kind], tid + u32::from(kind == 5));
            let (cause, by) = [("lock", "thread"), ("futex", "timer"), ("child", "thread"), ("disk", "disk")][how];
            rows += &format!(
                "{kind}={tid} pid={} tid={other} time_ns={now} duration_ns={} switches={switches} cause={cause} ended_by={by} \
                 waker={other} waker_exiting={number} address=8 owner={other} partial={} throttled_ns={number} ends_process=1\n",
                tid % 2 + 1, if kind.starts_with(['w']) || kind == "slept" { length } else { 0 }, number & 2,
            );
        }
        let (threads, to) = (history(&rows, bytes), now.max(from) + 1);
        let mut reached = from;
        for ([start, end], _) in pieces(&threads, [from, to]) {
            prop_assert_eq!(start, reached);
            reached = end;
        }
        prop_assert_eq!(reached, to);
    }
}
