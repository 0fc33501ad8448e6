//! Perfetto traces: records as slices and instants on their threads' tracks. Events are written
//! as they come, and what is remembered between them has a fixed limit.

mod calls;
mod schema;
mod tracks;

use std::io;

use self::calls::Calls;
use self::schema::{DebugAnnotation, Kind, TrackDescriptor, TrackEvent};
use self::tracks::Tracks;
use super::escape::Escape;
use super::model::{Firing, Item, ItemKind, Outline, Report, Thread, Value};
use super::{Coverage, Descriptor, Page, Renderer, Summary, text};

/// The track that tells of losses.
const NOTICES: u64 = 1 << 61;

pub(super) const FORMAT: Descriptor = Descriptor {
    suits: |outline| match outline.has_records {
        true => Ok(()),
        false => Err("a clause that records something"),
    },
    open,
    coverage: Coverage::AsScripted,
    times: true,
};

fn open(outline: &Outline, page: &mut Page) -> io::Result<Box<dyn Renderer>> {
    if page.style.terminal {
        return Err(io::Error::other(
            "a Perfetto trace is not text: name a file with `-o trace.pftrace`",
        ));
    }
    Ok(Box::new(Perfetto {
        start_ns: outline.start_ns,
        ..Perfetto::default()
    }))
}

#[derive(Default)]
struct Perfetto {
    start_ns: u64,
    latest_ns: u64,
    tracks: Tracks,
    calls: Calls,
    last_flow: u64,
    /// Of the present record: its rows, its other values, and what it prints.
    rows: Vec<Fields>,
    loose: Fields,
    printed: Vec<u8>,
}

#[derive(Default)]
struct Fields(Vec<DebugAnnotation>);

impl Fields {
    fn add(&mut self, item: &Item) {
        let labels = item.columns.iter().map(|column| &column.label);
        let fields = labels.zip(item.values);
        (self.0).extend(fields.map(|(label, value)| annotation(label, value)));
    }

    fn get(&self, label: &str) -> Option<&DebugAnnotation> {
        self.0.iter().find(|field| field.name == label)
    }

    fn number<N: TryFrom<u64>>(&self, label: &str) -> Option<N> {
        let field = self.get(label)?;
        let signed = || field.int_value?.try_into().ok();
        field.uint_value.or_else(signed)?.try_into().ok()
    }

    fn text(&self, label: &str) -> Option<&[u8]> {
        self.get(label)?.string_value.as_deref()
    }

    fn take_text(&mut self, label: &str) -> Option<Vec<u8>> {
        let is_it = |field: &DebugAnnotation| field.name == label && field.string_value.is_some();
        self.0.remove(self.0.iter().position(is_it)?).string_value
    }

    /// The thread that these three columns name. Its process is by default that of `near`.
    fn thread<'a>(&'a self, [tid, pid, name]: [&str; 3], near: Thread<'a>) -> Option<Thread<'a>> {
        let tid = self.number(tid)?;
        let own_name = if tid == near.tid { near.name } else { b"" };
        Some(Thread {
            tid,
            pid: self.number(pid).unwrap_or(near.pid),
            name: self.text(name).unwrap_or(own_name),
        })
    }
}

fn text_of(traced: &[u8]) -> Vec<u8> {
    let mut text = Vec::new();
    Escape::OneLine.write(&mut text, traced);
    text
}

fn annotation(label: &str, value: &Value) -> DebugAnnotation {
    let mut field = DebugAnnotation {
        name: label.into(),
        ..DebugAnnotation::default()
    };
    match *value {
        Value::Int(number, ty) if ty.signed => field.int_value = Some(number),
        Value::Int(number, _) => field.uint_value = Some(number as u64),
        Value::Pointer(address) => field.pointer_value = Some(address),
        Value::Float(bits) => field.double_value = Some(f64::from_bits(bits)),
        _ => text::value::inline(
            field.string_value.insert(Vec::new()),
            Escape::OneLine,
            value,
        ),
    }
    field
}

impl Perfetto {
    fn event(&mut self, out: &mut Vec<u8>, firing: &Firing, mut fields: Fields) {
        let (probe, now) = (firing.probe, firing.time_ns);
        let (title, group) = (fields.take_text("slice"), fields.take_text("track"));
        let current = firing.thread.unwrap_or(Thread {
            pid: 0,
            tid: 0,
            name: b"",
        });
        let thread = fields.thread(["tid", "pid", "comm"], current);
        let thread = thread.unwrap_or(current);
        let own = self.tracks.of_thread(out, thread, firing.cpu);
        let duration = fields.number::<u64>("duration_ns");
        let length = duration.unwrap_or(0);
        let start = (fields.number("start_ns")).unwrap_or(now.saturating_sub(length));
        let end = start.saturating_add(length);

        let waker = fields.thread(["waker", "waker_pid", "waker_comm"], thread);
        let flow = waker.filter(|waker| waker.tid != 0).map(|waker| {
            self.last_flow += 1;
            let origin = TrackEvent {
                flow_id: Some(self.last_flow),
                ..TrackEvent::named(format!("wake {}", thread.tid).into())
            };
            let track = self.tracks.of_thread(out, waker, firing.cpu);
            origin.write(out, Kind::Instant, track, start);
            self.last_flow
        });

        let plain = title.is_none() && group.is_none() && duration.is_none();
        let is_call = matches!(&*probe.name, "entry" | "return") && !probe.function.is_empty();
        let name = title.unwrap_or_else(|| match &*probe.function {
            "" => text_of(probe.name.as_bytes()),
            function if is_call => text_of(function.as_bytes()),
            function => text_of(format!("{function}:{}", probe.name).as_bytes()),
        });
        let event = TrackEvent {
            debug_annotations: fields.0,
            terminating_flow_id: flow,
            ..TrackEvent::named(name)
        };
        let group = group.or_else(|| duration.map(|_| text_of(probe.provider.as_bytes())));
        let track = group.map_or(own, |name| self.tracks.lane(out, own, name, [start, end]));
        match &*probe.name {
            "entry" if plain && is_call => self.calls.enter(out, track, firing, event),
            "return" if plain && is_call => self.calls.leave(out, track, firing, event),
            _ if duration.is_some() => event.write_slice(out, track, start, end),
            _ => event.write(out, Kind::Instant, track, start),
        }
    }
}

impl Renderer for Perfetto {
    fn item(&mut self, page: &mut Page, item: &Item) {
        match item.kind {
            ItemKind::Row => {
                let mut row = Fields::default();
                row.add(item);
                self.rows.push(row);
            }
            ItemKind::Trace => self.loose.add(item),
            ItemKind::Printf(_) | ItemKind::Print(_) => {
                text::item(&mut self.printed, page.style.embedded(), item);
            }
        }
    }

    fn end_record(&mut self, page: &mut Page, firing: &Firing) {
        self.latest_ns = self.latest_ns.max(firing.time_ns);
        let mut loose = std::mem::take(&mut self.loose);
        if !self.printed.is_empty() {
            let text = Value::Text(self.printed.trim_ascii_end().into());
            loose.0.push(annotation("text", &text));
            self.printed.clear();
        }
        let loose = (!loose.0.is_empty() || firing.contents.bare).then_some(loose);
        for fields in std::mem::take(&mut self.rows).into_iter().chain(loose) {
            self.event(&mut page.bytes, firing, fields);
        }
    }

    fn report(&mut self, _: &mut Page, _: &Report) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, page: &mut Page, summary: &Summary) -> io::Result<()> {
        let out = &mut page.bytes;
        let end_ns = self.latest_ns.max(self.start_ns + summary.elapsed_ns);
        self.calls.finish(out, end_ns);
        if let Some(caveat) = summary.caveat() {
            let track = TrackDescriptor {
                uuid: NOTICES,
                name: "tracer".into(),
                ..TrackDescriptor::default()
            };
            track.write(out);
            TrackEvent::named(caveat.into()).write_slice(out, NOTICES, self.start_ns, end_ns);
        }
        Ok(())
    }
}
