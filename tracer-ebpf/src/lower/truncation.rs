//! Strings that are longer than `strsize`. As in DTrace they are cut with no mark, so two of them
//! can become one key. Each cut is therefore counted as a loss.

use tracer_common::loss::{Loss, LossKind};

use super::Lowerer;
use crate::build::Text;
use crate::ir::{Helper, Operand, Width};

impl Lowerer<'_> {
    fn cut(&self) -> Loss {
        let most = self.string_size() - 1;
        let fate = format!("[was|were] cut to {most} bytes; raise -x strsize");
        Loss::worded(LossKind::Variables, "string[s]", fate)
    }

    /// Counts a cut if a string takes more bytes, with its terminator, than there is room for.
    pub fn count_if_longer(&self, bytes: Operand) {
        let b = self.b;
        b.tally(&self.cut());
        b.rarely(b.forget(bytes).greater(self.string_size()), || {
            b.lose(&self.cut())
        });
    }

    /// Counts a cut if the string at `from` goes on past the bytes `written` by a copy of it.
    /// `read` is the helper that reads plain bytes of that memory.
    pub fn count_if_cut(&self, read: Helper, from: Operand, written: Operand) {
        let (b, size) = (self.b, self.string_size());
        if self.may_cut {
            return;
        }
        b.tally(&self.cut());
        b.rarely(written.is(size), || {
            // The copy has read this byte too, so its page is there.
            let last = b.with_key(0, |byte| {
                b.call(read, &[byte, 1.into(), b.add(from, size - 1)]);
                b.load_word(byte, 0)
            });
            b.when(last.nonzero(), || b.lose(&self.cut()));
        });
    }

    /// The text, cut to `strsize` if it can be longer.
    pub(super) fn fitted(&self, text: Text) -> Text {
        let (b, size) = (self.b, self.string_size());
        if text.size() <= size {
            return text;
        }
        let at = b.scratch(size + 1);
        self.count_if_longer(b.copy_text(at, size + 1, &text));
        b.store(at, size - 1, Width::W8, 0);
        Text::scratch(at, size)
    }
}
