//! HdrHistogram's interval log: a line for each key of each `hdr()` aggregation in each interval.

use std::io;
use std::time::Duration;

use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use tracer_common::buckets::Buckets;

use crate::display;
use crate::escape::Escape;
use crate::model::{Joined, Order, Outline, Report, Schema, Summary, Value, hdr_histogram};
use crate::page::{Page, put};
use crate::sink::{Coverage, Descriptor, Sink, require};

pub const FORMAT: Descriptor = Descriptor {
    suits: |outline| require(count_hdr(outline) > 0, "an hdr() aggregation"),
    open,
    coverage: Coverage::Disjoint,
    times: false,
};

const LEGEND: &str =
    r#""StartTimestamp","Interval_Length","Interval_Max","Interval_Compressed_Histogram""#;

struct HdrLog {
    start_ns: u64,
    /// Whether tags must tell aggregations apart.
    several: bool,
    serializer: V2DeflateSerializer,
}

fn is_hdr(schema: &Schema) -> bool {
    schema.buckets() == Some(Buckets::Hdr)
}

fn count_hdr(outline: &Outline) -> usize {
    outline.aggregations.iter().filter(|it| is_hdr(it)).count()
}

fn open(outline: &Outline, page: &mut Page) -> anyhow::Result<Box<dyn Sink>> {
    let mut serializer = V2DeflateSerializer::new();
    IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(outline.start)
        .with_base_time(outline.start)
        .begin_log_with(&mut page.bytes, &mut serializer)?;
    put!(&mut page.bytes, "{LEGEND}\n");
    Ok(Box::new(HdrLog {
        start_ns: outline.start_ns,
        several: count_hdr(outline) > 1,
        serializer,
    }))
}

impl HdrLog {
    /// The parts joined by `/`. A tag cannot hold commas or spaces, so those are percent-encoded,
    /// along with whatever else could make two keys look alike.
    fn tag(&self, schema: &Schema, key: &[Value]) -> String {
        let name = self
            .several
            .then(|| Value::Text(schema.name.as_bytes().into()));
        let encoded = |value: &Value| {
            let mut text = Vec::new();
            display::value::inline(&mut text, Escape::Nothing, value);
            let encode = |&byte: &u8| match byte {
                b'!'..=b'~' if !b",/%\"".contains(&byte) => char::from(byte).to_string(),
                _ => format!("%{byte:02X}"),
            };
            text.iter().map(encode).collect::<String>()
        };
        name.iter()
            .chain(key)
            .map(encoded)
            .collect::<Vec<_>>()
            .join("/")
    }
}

impl Sink for HdrLog {
    fn report(&mut self, page: &mut Page, report: &Report) -> io::Result<()> {
        let order = Order {
            by_key: true,
            ..Order::default()
        };
        for &aggregation in report
            .aggregations
            .iter()
            .filter(|each| is_hdr(&each.schema))
        {
            let start = Duration::from_nanos(aggregation.start_ns.saturating_sub(self.start_ns));
            let length = Duration::from_nanos(report.end_ns.saturating_sub(aggregation.start_ns));
            for (key, cells) in Joined::new(&[aggregation], order).rows() {
                let tag = self.tag(&aggregation.schema, key);
                let negatives = cells[0].bucket(0);
                if negatives != 0 {
                    put!(
                        &mut page.bytes,
                        "#[The next line counts {negatives} negative values as 0]\n"
                    );
                }
                // With no settings, a writer starts with no header.
                IntervalLogWriterBuilder::new()
                    .begin_log_with(&mut page.bytes, &mut self.serializer)?
                    .write_histogram(
                        &hdr_histogram(cells[0]),
                        start,
                        length,
                        Tag::new(&tag).filter(|tag| !tag.is_empty()),
                    )
                    .map_err(io::Error::other)?;
                page.spill()?;
            }
        }
        Ok(())
    }

    fn finish(&mut self, page: &mut Page, summary: &Summary) -> io::Result<()> {
        if let Some(caveat) = summary.caveat() {
            put!(&mut page.bytes, "#[{caveat}]\n");
        }
        Ok(())
    }
}
