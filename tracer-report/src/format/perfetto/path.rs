//! An operation on the timeline: a slice on its thread, and its path from thread to thread.

use super::schema::{EventType, TrackEvent};
use super::{Perfetto, annotation, text_of};
use crate::model::causes::{Operation, Who};
use crate::model::{Thread, Value};

impl Perfetto {
    fn lane(&mut self, out: &mut Vec<u8>, who: &Who, name: &str, times: [u64; 2]) -> u64 {
        let thread = Thread {
            pid: who.pid,
            tid: who.tid,
            name: &who.comm,
        };
        let own = self.tracks.of_thread(out, thread, 0);
        self.tracks.lane(out, own, name.into(), times)
    }

    pub(super) fn write_operation(&mut self, out: &mut Vec<u8>, operation: &Operation) {
        let end_ns = operation.start_ns + operation.latency_ns;
        let track = self.lane(
            out,
            &operation.who,
            "operations",
            [operation.start_ns, end_ns],
        );
        TrackEvent::named(text_of(&operation.name)).write_slice(
            out,
            track,
            operation.start_ns,
            end_ns,
        );

        let mut stretches = Vec::from_iter(&operation.stretches);
        stretches.sort_by_key(|it| it.start_ns);
        let mut last: Option<(u32, u64)> = None;
        for stretch in stretches {
            let times = [stretch.start_ns, stretch.end_ns];
            let (lane, title) = match stretch.what {
                Ok(cause) => ("critical path", cause.name().to_owned()),
                Err(wait) => ("waits", format!("for {}", wait.object())),
            };
            let track = self.lane(out, &stretch.who, lane, times);
            let mut event = TrackEvent::named(title.into());
            if !stretch.detail.is_empty() {
                event
                    .debug_annotations
                    .push(annotation("detail", &Value::Text((*stretch.detail).into())));
            }
            // An arrow shows each move of the path to another thread.
            if stretch.what.is_ok()
                && let Some((_, from)) = last
                    .replace((stretch.who.tid, track))
                    .filter(|it| it.0 != stretch.who.tid)
            {
                self.last_flow += 1;
                let origin = TrackEvent {
                    flow_id: Some(self.last_flow),
                    ..TrackEvent::named(format!("to {}", stretch.who.tid).into())
                };
                origin.write(out, EventType::Instant, from, stretch.start_ns);
                event.terminating_flow_id = Some(self.last_flow);
            }
            event.write_slice(out, track, stretch.start_ns, stretch.end_ns);
        }
    }
}
