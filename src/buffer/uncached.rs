//! Copies whose stores go straight to memory.

use super::{
    Room, Span,
    copy::{LINE, overlap, stream_lines},
};

impl Room<'_> {
    /// As [`fill`](Self::fill), without first fetching the lines that it overwrites, where the CPU can do that.
    pub fn fill_uncached(self, source: Span<'_>) -> usize {
        let len = self.len.min(source.len);
        if overlap(source.start, self.start, len) {
            return self.fill(source);
        }
        let head = self.start.align_offset(LINE).min(len);
        let lines = (len - head) / LINE;
        // SAFETY: the lines are aligned in the room, and within both ranges.
        let body =
            LINE * unsafe { stream_lines(source.start.wrapping_add(head), self.start.wrapping_add(head), lines) };
        Room { start: self.start.wrapping_add(head + body), len: len - head - body, ..self }
            .fill(source.part(head + body, len));
        self.fill(source.part(0, head));
        len
    }
}
