//! Notices as lines of JSON.

use serde_json::{Value, json};
use tracer_report::model::Outline;
use tracer_report::notice::{Notice, Notices, Topic};
use tracer_report::{Format, Summary};

/// The lines between the header and the summary.
fn lines(send: impl FnOnce(&Notices), closing: Vec<Notice>) -> Vec<Value> {
    let outline = Outline::new("test".into(), "a test".into());
    let text = crate::printed(Format::Json, &outline, |output| {
        send(&output.page.notices);
        output.finish(Summary::default(), closing).unwrap();
    });
    let parse = |line| serde_json::from_str::<Value>(line).unwrap();
    let mut lines: Vec<_> = text.lines().map(parse).collect();
    assert_eq!(lines.pop().unwrap()["type"], "summary");
    lines.split_off(1)
}

#[test]
fn notices_come_before_the_summary_and_have_no_colours() {
    let send = |notices: &Notices| notices.send(Topic::Fault, "\x1b[1;31mbad\x1b[0m\nline");
    assert_eq!(
        lines(send, vec![Notice::new(Topic::Loss, "3 records dropped")]),
        [
            json!({"type": "notice", "topic": "fault", "message": "bad\nline"}),
            json!({"type": "notice", "topic": "loss", "message": "3 records dropped"}),
        ]
    );
}
