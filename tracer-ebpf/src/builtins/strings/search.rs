//! Finding one string, or one character, in another.

use super::{Measured, at_least_zero, clamp, negative};
use crate::build::{Builder, Str};
use crate::ir::{Operand, Width};
use crate::lower::{Lowerer, Value};

#[derive(Clone, Copy)]
enum Direction {
    Forwards,
    Backwards,
}

pub fn index(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, [haystack, needle]) = (l.b, [0, 1].map(|n| Measured::new(l, &arguments[n])));
    let from = arguments
        .get(2)
        .map_or(0.into(), |from| clamp(b, from.number(), haystack.length));
    let range = [from, haystack.length];
    find(b, haystack, needle, range, Direction::Forwards).into()
}

/// The optional argument is the last place where the match may start.
pub fn rindex(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, [haystack, needle]) = (l.b, [0, 1].map(|n| Measured::new(l, &arguments[n])));
    let end = arguments.get(2).map_or(haystack.length, |last| {
        clamp(b, b.add(last.number(), needle.length), haystack.length)
    });
    find(b, haystack, needle, [0.into(), end], Direction::Backwards).into()
}

pub fn strstr(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, [haystack, needle]) = (l.b, [0, 1].map(|n| Measured::new(l, &arguments[n])));
    let range = [0.into(), haystack.length];
    let found = find(b, haystack, needle, range, Direction::Forwards);
    rest(b, haystack, found)
}

pub fn strchr(l: &mut Lowerer, arguments: &[Value]) -> Value {
    from_character(l, arguments, Direction::Forwards)
}

pub fn strrchr(l: &mut Lowerer, arguments: &[Value]) -> Value {
    from_character(l, arguments, Direction::Backwards)
}

/// As in C, the terminator can be found too.
fn from_character(l: &mut Lowerer, arguments: &[Value], direction: Direction) -> Value {
    let (b, haystack) = (l.b, Measured::new(l, &arguments[0]));
    let needle = Measured {
        at: b.scratch(1),
        size: 1,
        length: 1.into(),
    };
    b.store(needle.at, 0, Width::W8, arguments[1].number());
    let range = [0.into(), b.add(haystack.length, 1)];
    rest(b, haystack, find(b, haystack, needle, range, direction))
}

/// The string from `index` on, or NULL if that is -1.
fn rest(b: &Builder, string: Measured, index: Operand) -> Value {
    let missing = negative(b, index);
    let start = b.blend(missing, string.length, index);
    Value::String(Str {
        text: string.slice(b, start, (string.size - 1).into()),
        present: b.add(missing, 1),
    })
}

/// The index of the first or last match that lies wholly in `start..end`, or -1.
fn find(
    b: &Builder,
    haystack: Measured,
    needle: Measured,
    [start, end]: [Operand; 2],
    direction: Direction,
) -> Operand {
    let last = b.sub(end, needle.length);
    let places = at_least_zero(b, b.add(b.sub(last, start), 1));
    let (name, first, step) = match direction {
        Direction::Forwards => ("find_first", start, 1),
        Direction::Backwards => ("find_last", last, -1),
    };
    let arguments = [haystack.address(b, first), places, needle.at, needle.length];
    let distance = b.routine(name, arguments, |[first, places, needle, length]| {
        let found = b.cell(-1);
        let word = |address| b.load_word(b.scratch_at(address, 8), 0);
        // The bits of a word that hold the first of `bytes` bytes.
        let mask = |bytes| {
            let partial = b.sub(b.shl(1, b.and(b.shl(bytes, 3), 63)), 1);
            b.select(Operand::below(bytes, 8), partial, -1)
        };
        let (head, head_mask) = (word(needle), mask(length));
        b.repeat(places, |place| {
            let candidate = b.add(first, b.mul(place.index, step));
            let mismatch = b.and(b.xor(word(candidate), head), head_mask);
            b.goto_if(mismatch.nonzero(), place.next);
            b.set(found, place.index);
            b.goto_if(length.below(9), place.stop);
            b.repeat(b.lshr(b.sub(length, 1), 3), |turn| {
                let offset = b.shl(b.add(turn.index, 1), 3);
                let difference = b.xor(word(b.add(candidate, offset)), word(b.add(needle, offset)));
                let mismatch = b.and(difference, mask(b.sub(length, offset)));
                b.goto_if(mismatch.zero(), turn.next);
                b.set(found, -1);
                b.goto(turn.stop);
            });
            b.goto_if(b.get(found).differs(-1), place.stop);
        });
        b.get(found)
    });
    b.or(b.add(first, b.mul(distance, step)), negative(b, distance))
}
