use std::io::Read;
use std::sync::Arc;
use std::time::SystemTime;

use expect_test::expect;
use prost::Message;
use tracer_common::aggregation::AggFunction;
use tracer_common::frame::Frame;
use tracer_common::options::Options;
use tracer_common::value::{Handle, Repr, Unit};

use super::pprof::File;
use crate::model::{Aggregation, Cell, Column, Layout, Order, Outline, Report, Schema, Value};
use crate::{Format, Page, Style, Summary};

/// A process name, kernel frames, user frames, and a weight. Frames are innermost first.
type Row<'a> = (&'a str, &'a [&'a str], &'a [&'a str], i64);

const ROWS: &[Row] = &[
    ("app", &[], &["hash", "parse", "parse", "main"], 120),
    ("app", &["copy", "sys_read"], &["read", "main"], 50),
    ("app", &[], &["main"], 30),
];

fn stack(module: &str, names: &[&str]) -> Value<'static> {
    let frame = |(name, offset): (&&str, u64)| Frame {
        module: Some(module.into()),
        function: Some(Arc::from(*name)),
        ..Frame::unnamed(offset)
    };
    Value::Stack(names.iter().zip(1..).map(frame).map(Arc::new).collect())
}

fn aggregation(name: &str, function: AggFunction, rows: &[Row]) -> Aggregation {
    let column = |label: &str, repr| Column::new(label, None, repr);
    let schema = Schema::new(
        name,
        function,
        (function == AggFunction::Sum).then_some(Unit::Nanoseconds),
        vec![
            column("comm", Repr::String { capacity: 16 }),
            column("kernel", Repr::Handle(Handle::KernelStack)),
            column("user", Repr::Handle(Handle::UserStack)),
        ],
    );
    let mut aggregation = Aggregation::new(schema, 0);
    for &(comm, kernel, user, weight) in rows {
        let comm = Value::Text(comm.as_bytes().to_vec().into());
        let cell = Cell::new(weight, weight);
        let key = [comm, stack("vmlinux", kernel), stack("app", user)];
        aggregation.rows.insert(key.into(), cell);
    }
    aggregation
}

fn render(format: Format, aggregations: &[Aggregation]) -> Vec<u8> {
    let outline = Outline {
        host: "db1".into(),
        sample_period_ns: Some(1_000_000),
        start_ns: 0,
        start: SystemTime::UNIX_EPOCH,
        has_tables: true,
        aggregations: aggregations
            .iter()
            .map(|each| each.schema.clone())
            .collect(),
        ..Outline::new("test".into(), "process 7".into())
    };
    let style = Style::new(&Options::default(), false);
    let mut page = Page::new(Box::new(std::io::sink()), style, &Default::default());
    let mut sink = format.open(&outline, &mut page).unwrap();
    let elapsed_ns = 2_000_000_000;
    for aggregation in aggregations {
        let report = Report {
            aggregations: vec![aggregation],
            layout: Layout::Table,
            order: Order::default(),
            end_ns: elapsed_ns,
        };
        sink.report(&mut page, &report).unwrap();
    }
    let summary = Summary {
        elapsed_ns,
        ..Summary::default()
    };
    sink.finish(&mut page, &summary).unwrap();
    page.bytes
}

fn samples(format: Format, rows: &[Row]) -> String {
    let samples = aggregation("samples", AggFunction::Count, rows);
    String::from_utf8(render(format, &[samples])).unwrap()
}

#[test]
fn a_table_of_samples_is_a_flat_profile_in_which_recursion_counts_once() {
    expect![[r#"
        Profile of process 7 on db1

        200 samples, one for each 1ms on a CPU: about 200ms

         SHARE  SAMPLES  COMM
        100.0%      200  app

         SELF   TOTAL  SAMPLES  LIBRARY  FUNCTION
        60.0%   60.0%      120  app      hash
        25.0%   25.0%       50  vmlinux  copy
        15.0%  100.0%       30  app      main
         0.0%   60.0%        0  app      parse
         0.0%   25.0%        0  app      read
         0.0%   25.0%        0  vmlinux  sys_read
    "#]]
    .assert_eq(&samples(Format::Text, ROWS));
}

#[test]
fn the_graph_has_callers_above_and_callees_below() {
    expect![[r#"
        Profile of process 7 on db1, for 2s

        200 samples, one for each 1ms on a CPU: about 200ms

         TOTAL   SELF  SAMPLES  LIBRARY  FUNCTION

        100.0%  15.0%      200  app      main
         60.0%             120  app        calls parse
         25.0%              50  app        calls read

         60.0%             120  app        from parse
         60.0%  60.0%      120  app      hash

         60.0%             120  app        from main
         60.0%             120  app        from parse
         60.0%   0.0%      120  app      parse
         60.0%             120  app        calls hash
         60.0%             120  app        calls parse

         25.0%              50  vmlinux    from sys_read
         25.0%  25.0%       50  vmlinux  copy

         25.0%              50  app        from main
         25.0%   0.0%       50  app      read
         25.0%              50  vmlinux    calls sys_read

         25.0%              50  app        from read
         25.0%   0.0%       50  vmlinux  sys_read
         25.0%              50  vmlinux    calls copy
    "#]]
    .assert_eq(&samples(Format::Graph, ROWS));
}

#[test]
fn few_samples_earn_a_warning() {
    expect![[r#"
        Profile of process 7 on db1, for 2s

        80 samples, one for each 1ms on a CPU: about 80ms
        Warning: too few samples (80) to trust their shares; trace for longer or sample faster

         SELF   TOTAL  SAMPLES  LIBRARY
        62.5%   62.5%       50  vmlinux
        37.5%  100.0%       30  app
    "#]]
    .assert_eq(&samples(Format::Libraries, &ROWS[1..]));
}

#[test]
fn folded_times_are_microseconds_and_several_profiles_are_told_apart() {
    let time = |name, weight| {
        aggregation(
            name,
            AggFunction::Sum,
            &[("app", &["schedule"], &["main"], weight)],
        )
    };
    let folded = render(
        Format::Folded,
        &[time("blocked_ns", 2_000_400), time("runnable_ns", 1_600)],
    );
    assert_eq!(
        String::from_utf8(folded).unwrap(),
        "app;[blocked];main;schedule 2000\napp;[runnable];main;schedule 2\n"
    );
}

#[test]
fn hostile_names_stay_one_frame() {
    let rows: &[Row] = &[("# a;b\n", &[], &["<script> 5"], 3)];
    assert_eq!(samples(Format::Folded, rows), "_# a:b\\n;<script>_5 3\n");
    let picture = samples(Format::Svg, rows);
    assert!(picture.contains("&lt;script&gt;_5 (3 samples, 100.00%)"));
    assert!(picture.contains("process 7 on db1, for 2s; too few samples (3)"));
}

#[test]
fn an_empty_flame_graph_is_no_error() {
    assert!(samples(Format::Svg, &[]).contains("</svg>"));
}

#[test]
fn pprof_has_samples_and_cpu_time() {
    let packed = render(
        Format::Pprof,
        &[aggregation("samples", AggFunction::Count, ROWS)],
    );
    let mut bytes = Vec::new();
    let mut gzip = flate2::read::GzDecoder::new(&packed[..]);
    gzip.read_to_end(&mut bytes).unwrap();
    let file = File::decode(&bytes[..]).unwrap();
    let types = file.sample_type.iter().flat_map(|ty| [ty.name, ty.unit]);
    let types: Vec<_> = types.map(|at| &file.string_table[at as usize]).collect();
    assert_eq!(types, ["samples", "count", "cpu", "nanoseconds"]);
    let total = |at: usize| file.sample.iter().map(|each| each.value[at]).sum::<i64>();
    assert_eq!([total(0), total(1)], [200, 200_000_000]);
}
