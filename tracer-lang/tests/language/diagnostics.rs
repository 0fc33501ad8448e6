//! How an error looks.

use expect_test::{Expect, expect};
use tracer_lang::{SourceKind, Sources, Style};

use crate::{compile, config, one_liner, source};

fn shows(sources: &Sources, expected: Expect) {
    let error = compile(sources, &config(&[])).unwrap_err();
    expected.assert_eq(&sources.render(&error, Style::default()));
}

fn script(text: &str) -> Sources {
    Sources::new(vec![source(text, SourceKind::Script)])
}

#[test]
fn an_error_shows_its_line_a_caret_and_the_fix() {
    shows(
        &one_liner("io:::start { @ = sum(args[0]->b_count); }"),
        expect![[r#"
            error: `bufinfo_t` has no member `b_count`
              |
            1 | io:::start { @ = sum(args[0]->b_count); }
              |                               ^^^^^^^ did you mean `b_bcount`?"#]],
    );
}

#[test]
fn a_pragma_turns_on_tags() {
    shows(
        &script("#pragma D option errtags\r\nBEGIN {\r\n  x = 1 +\r\n"),
        expect![[r#"
            error: [D_SYNTAX] expected an expression, but the program ends here
             --> test.d:3:10
              |
            3 |   x = 1 +
              |          ^"#]],
    );
}

#[test]
fn lines_are_numbered_as_before_the_preprocessor() {
    shows(
        &script("# 1 \"<stdin>\"\n# 40 \"other.h\" 1\n\nint a[0];\n"),
        expect![[r#"
            error: an array's length must be a positive constant
              --> other.h:41:7
               |
            41 | int a[0];
               |       ^"#]],
    );
}

#[test]
fn only_the_nearby_part_of_a_long_line_is_shown() {
    let padding = "x = \"é\"; ".repeat(10_000);
    shows(
        &one_liner(&format!("BEGIN {{ {padding} y = zzz; {padding} }}")),
        expect![[r#"
            error: unknown name `zzz`
              |
            1 | ...é"; x = "é"; x = "é"; x = "é"; x = "é"; x = "é"; x = "é"; x = "é"; x = "é"; x = "é";  y = zzz; x = "é"; x = "é"; x = "é"; x = "é";...
              |                                                                                              ^^^"#]],
    );
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let sources = one_liner("#error \x1b[2J\n");
    let error = compile(&sources, &config(&[])).unwrap_err();
    assert!(!sources.render(&error, Style::default()).contains('\x1b'));
}
