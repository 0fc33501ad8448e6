//! Programs that are too large or too deep get an error that names the limit.

use crate::{compile, config, one_liner, with_stack};

fn error(program: &str) -> Option<String> {
    compile(&one_liner(program), &config(&[]))
        .err()
        .map(|error| error.message)
}

#[track_caller]
fn refused(program: &str, limit: &str) {
    let message = error(program).expect("an error");
    assert!(message.contains(&format!("limit of {limit}")), "{message}");
}

fn nest(open: &str, inner: &str, close: &str, levels: usize) -> String {
    format!("{}{inner}{}", open.repeat(levels), close.repeat(levels))
}

fn numbered(count: usize, line: impl Fn(usize, usize) -> String) -> String {
    (1..=count).map(|n| line(n, n - 1)).collect()
}

#[test]
fn nesting_is_limited() {
    with_stack(|| {
        let forms = [
            ("(", ")"),
            ("!", ""),
            ("(int)", ""),
            ("a[", "]"),
            ("x = ", ""),
            ("pid ? 1 : ", ""),
            ("if (pid) ", ""),
        ];
        for (open, close) in forms {
            assert_eq!(
                error(&format!("BEGIN {{ {} }}", nest(open, "pid", close, 256))),
                None,
                "{open}"
            );
            refused(
                &format!("BEGIN {{ {} }}", nest(open, "pid", close, 50_000)),
                "256 levels",
            );
        }
        refused(&nest("struct {", "int x;", "} s;", 50_000), "256 levels");
        refused(
            &format!("int {};", nest("(*", "x", ")", 50_000)),
            "256 levels",
        );
        refused(
            &format!(
                "typedef int t0; {}",
                numbered(300, |n, m| format!("typedef t{m} *t{n};"))
            ),
            "256 levels",
        );
    });
}

#[test]
fn chains_are_limited() {
    with_stack(|| {
        assert_eq!(
            error(&format!("BEGIN {{ x = pid{} }}", " + pid".repeat(2000))),
            None
        );
        refused(
            &format!("BEGIN {{ x = pid{} }}", " + pid".repeat(100_000)),
            "2048 operations",
        );
        let inlines = numbered(5000, |n, m| format!("inline int i{n} = i{m};"));
        refused(
            &format!("inline int i0 = pid; {inlines} BEGIN {{ i5000 }}"),
            "2048 operations",
        );
        let variables = numbered(5000, |n, m| format!("self->v{m} = self->v{n};"));
        refused(&format!("BEGIN {{ {variables} }}"), "2048 operations");
        refused(
            "struct s { int a; }; translator struct s <int i> { a = xlate<struct s>(i).a; };",
            "2048 operations",
        );
    });
}

#[test]
fn exponential_growth_is_limited() {
    with_stack(|| {
        let inlines = numbered(60, |n, m| format!("inline int i{n} = i{m} + i{m};"));
        assert_eq!(
            error(&format!("inline int i0 = 1; {inlines} BEGIN {{ i60 }}")),
            None
        );
        refused(
            &format!("inline int i0 = pid; {inlines} BEGIN {{ i60 }}"),
            "400000 operations",
        );
        let unions = numbered(60, |n, m| format!("union u{n} {{ union u{m} a, b; }};"));
        refused(
            &format!("union u0 {{ int i; }}; {unions} BEGIN {{ print((union u60 *)0) }}"),
            "400000 operations",
        );
    });
}

#[test]
fn sizes_are_limited() {
    refused(&format!("BEGIN {{}}{}", " ".repeat(1 << 20)), "1 MiB");
    refused(
        &format!("BEGIN {{ {} }}", "x".repeat(513)),
        "512 characters",
    );
    refused(
        &format!("BEGIN {{ @[1{}] = count() }}", ", 1".repeat(32)),
        "32 keys",
    );
    refused("int a[65536][65536];", "1 GiB");
    refused(r#"BEGIN { printf("%99999999999d", 1) }"#, "65535");
}

#[test]
fn a_mebibyte_of_clauses_compiles() {
    let clauses = numbered(12_000, |n, _| {
        format!("io:::start /pid == {n}/ {{ v{n} = args[0]->b_bcount; @a{n} = count() }}\n")
    });
    let compiled = compile(&one_liner(&clauses), &config(&[])).unwrap();
    assert_eq!(compiled.matches, [12_000]);
}
