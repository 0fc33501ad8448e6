//! Mutated programs never cause a panic, and those that compile make a well-formed tree.
//! `TRACER_FUZZ_ITERATIONS` and `TRACER_FUZZ_SEED` make a longer or a different run.

use std::panic::catch_unwind;

use tracer_lang::Style;

use crate::{compile, config, one_liner, print, with_stack};

/// The programs in these files are the seeds.
const TESTS: [&str; 4] = [
    include_str!("actions.rs"),
    include_str!("declarations.rs"),
    include_str!("expressions.rs"),
    include_str!("syntax.rs"),
];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self
            .0
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Words, and single characters of any other kind.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c| !is_word(c)).unwrap_or(text.len());
        let (piece, rest) = text.split_at(word.max(first.len_utf8()));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

fn seeds() -> Vec<Vec<&'static str>> {
    let quoted = |line: &'static str| {
        let line = line.trim();
        let raw = line
            .strip_prefix("r#\"")
            .and_then(|rest| rest.strip_suffix("\"#,"));
        raw.or_else(|| line.strip_prefix('"')?.strip_suffix("\","))
    };
    TESTS
        .iter()
        .flat_map(|file| file.lines())
        .filter_map(quoted)
        .map(pieces)
        .collect()
}

fn mutant(random: &mut Random, seeds: &[Vec<&'static str>]) -> String {
    let mut program = random.pick(seeds).clone();
    for _ in 0..=random.below(3) {
        let (donor, at) = (random.pick(seeds), random.below(program.len() + 1));
        let (from, end) = (
            random.below(donor.len()),
            program.len().min(at + random.below(6)),
        );
        match random.below(6) {
            0 => drop(program.drain(at..end)),
            1 => drop(program.splice(
                at..end,
                donor[from..].iter().copied().take(random.below(12)),
            )),
            2 => program.extend(donor),
            // Swapping one word for another keeps the syntax, and so reaches the checker.
            _ => {
                let word = donor[from..]
                    .iter()
                    .find(|piece| piece.starts_with(is_word));
                let victim = program[at..]
                    .iter_mut()
                    .find(|piece| piece.starts_with(is_word));
                if let (Some(word), Some(victim)) = (word, victim) {
                    *victim = word;
                }
            }
        }
    }
    program.concat().replace("\\n", "\n")
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[test]
fn mutants_compile_or_get_an_error() {
    with_stack(|| {
        let (seeds, iterations) = (seeds(), setting("TRACER_FUZZ_ITERATIONS", 4000));
        let mut random = Random(setting("TRACER_FUZZ_SEED", 1));
        let mut accepted = 0;
        for _ in 0..iterations {
            let text = mutant(&mut random, &seeds);
            let sources = one_liner(&text);
            let outcome = catch_unwind(|| match compile(&sources, &config(&[])) {
                Ok(compiled) => Ok(print::program(&compiled.program)),
                Err(error) => Err(sources.render(&error, Style::default())),
            });
            accepted += u64::from(outcome.unwrap_or_else(|_| panic!("on: {text}")).is_ok());
        }
        assert!(
            accepted > iterations / 50,
            "only {accepted} mutants reached the end of the checker"
        );
    });
}
