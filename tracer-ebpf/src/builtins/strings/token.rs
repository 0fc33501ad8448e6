//! `strtok`, which keeps its string from one call to the next.

use tracer_common::state::Fault;

use super::{byte_at, required};
use crate::build::{Builder, Str, Text};
use crate::ir::{Operand, Width};
use crate::lower::{Lowerer, Value};

const CHARACTERS: u32 = 256;
/// What the routine yields if it is asked to go on, and no string was given in this firing.
const NO_STRING: i64 = -1;

/// The constant NULL goes on with the last string, from the delimiter that ended the last token.
pub fn strtok(l: &mut Lowerer, arguments: &[Value]) -> Value {
    let (b, size) = (l.b, l.string_size());
    let goes_on = arguments[0].string().present == Operand::Imm(0);
    let string = if goes_on {
        0.into()
    } else {
        b.text_pointer(&required(l, &arguments[0]))
    };
    let delimiters = b.text_in_scratch(&required(l, &arguments[1]));
    let at = b.scratch(size);
    let found = b.routine(
        "strtok",
        [at, string, delimiters, l.now()],
        |[out, string, delimiters, now]| {
            // A routine's scratch memory persists between calls. The timestamp shows whether it was
            // this firing that filled it.
            let (state, kept) = (b.scratch(16), b.scratch(size));
            let (filled_at, position) = (0, 8);
            b.when(string.nonzero(), || {
                b.read_kernel_string(kept, size, string);
                b.store_word(state, filled_at, now);
                b.store_word(state, position, b.scalar(kept));
            });
            b.return_if(b.load_word(state, filled_at).differs(now), NO_STRING);
            let [start, end] = next_token(b, b.load_word(state, position), delimiters, size);
            b.store_word(state, position, end);
            let length = b.sub(end, start);
            let out = b.scratch_at(out, size);
            b.read_kernel_string(out, b.bound(b.add(length, 1), size), start);
            b.truth(length.nonzero())
        },
    );
    if goes_on {
        l.fault_if(found.is(NO_STRING), Fault::BadAddress, 0);
    }
    Value::String(Str {
        text: Text::scratch(at, size),
        present: found,
    })
}

/// The addresses where the first token at or after `from` starts and ends.
fn next_token(b: &Builder, from: Operand, delimiters: Operand, longest: u32) -> [Operand; 2] {
    let table = b.scratch(CHARACTERS);
    b.zero(table, CHARACTERS);
    b.repeat(longest, |turn| {
        let delimiter = byte_at(b, b.add(delimiters, turn.index));
        b.goto_if(delimiter.zero(), turn.stop);
        b.store(b.add(table, delimiter), 0, Width::W8, 1);
    });
    let (start, end) = (b.cell(from), b.cell(from));
    b.repeat(longest, |turn| {
        let here = b.get(end);
        let character = byte_at(b, here);
        b.goto_if(character.zero(), turn.stop);
        let is_delimiter = b.load(b.add(table, character), 0, Width::W8).nonzero();
        b.when(is_delimiter, || {
            b.goto_if(b.get(start).differs(here), turn.stop);
            b.set(start, b.add(here, 1));
        });
        b.set(end, b.add(here, 1));
    });
    [b.get(start), b.get(end)]
}
