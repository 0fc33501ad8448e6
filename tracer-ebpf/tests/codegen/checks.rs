//! What the compiler concludes about a script, and what it refuses.

use tracer_common::manifest::Trigger;
use tracer_ebpf::Object;

use crate::case::Case;

fn object(text: &str) -> Object {
    Case::new("check", text).compile("6.12").unwrap().0
}

#[test]
fn a_filter_is_heeded_only_by_code_that_consults_it() {
    for (text, threads, device) in [
        ("syscall:::entry /selected/ {}", true, false),
        ("io:::start /args[0]->b_selected/ {}", true, true),
        ("io:::done /args[0]->b_selected/ {}", true, true),
        ("io:::wait-done /args[0]->b_selected/ {}", true, true),
        ("syscall:::entry { self->selected = 1; }", false, false),
        ("syscall:::entry /0 && selected/ {}", false, false),
        (
            "io:::done { trace(args[0]->b_owner); trace(args[0]->b_duplicate); }",
            false,
            false,
        ),
        ("db4242:::query-start {}", false, false),
    ] {
        for case in [
            Case::new("check", text),
            Case::new("check", text).filtered(),
        ] {
            let heeds = case.compile("6.12").unwrap().0.heeds;
            assert_eq!((heeds.threads, heeds.device), (threads, device), "{text}");
        }
    }
}

#[test]
fn cpc_knows_the_cache_events() {
    let hooks = object("cpc:::L1-dcache-load-misses-all-10000 {}")
        .manifest
        .hooks;
    let Trigger::Counter(counter) = &hooks[1].trigger else {
        panic!("{hooks:?}");
    };
    assert_eq!(
        (counter.kind, counter.config, counter.period),
        (3, 0x10000, 10_000)
    );
}
