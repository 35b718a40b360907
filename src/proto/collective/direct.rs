//! The shortcut for a blocking collective in a flat group on one node: the opening, with no schedule and no operation.
//!
//! It takes no message until all have come, and then reads each where it lies. Whatever is unusual it leaves to a run.

use super::{group::Group, opening, run::HeadStart, shape::Shape};
use crate::{
    buffer::{Area, Extent, Operands, Reducer, Span},
    proto::Tagged,
    wire::{Header, Kind},
};

/// The links that have rings and are active, by peer index. Any other declines.
pub(crate) trait Rings {
    /// True if the frame is in the ring.
    fn write(&mut self, index: u32, header: Header, payload: Span<'_>) -> bool;

    /// Watches the ring for a moment. Gives the header of its first frame, if that is whole.
    fn await_header(&mut self, index: u32) -> Option<Header>;

    /// Takes the first frame, unless `take` declines it.
    fn take(&mut self, index: u32, take: impl FnOnce(Span<'_>) -> bool) -> bool;
}

/// `None` if the collective is done.
#[inline(always)]
pub(super) fn open(
    group: &Group,
    tagged: &mut Tagged,
    rings: &mut impl Rings,
    shape: &Shape,
    operands: &Operands,
) -> Option<HeadStart> {
    let Some(placement) = group.placement.as_ref().filter(|it| it.is_flat && shape.size > 1) else {
        return Some(HeadStart::NONE);
    };
    let (is_short, tag) = (opening::is_short(shape, placement), shape.signature.to_tag(group.members.id));
    let index_of = |rank: u32| group.members.peers[rank as usize].id().index;
    let carried = |extent: Option<Extent>| extent.filter(|_| is_short).unwrap_or(Extent::EMPTY);
    for (rank, sent) in shape.others().zip(0..) {
        let (index, bytes) = (index_of(rank), operands.span(carried(shape.outgoing(rank))));
        if !tagged.send_reserved_directly(index, tag, bytes.len(), |header| rings.write(index, header, bytes)) {
            return Some(HeadStart::Sent(sent));
        }
    }
    // While the others' messages are on their way.
    let (to, from) = (carried(shape.incoming(shape.rank)), carried(shape.outgoing(shape.rank)));
    if to != from && !shape.kind.reduces() {
        operands.room(to).fill(operands.span(from));
    }
    let all_sent = Some(HeadStart::Sent(shape.size - 1));
    for rank in shape.others() {
        let expected = Header::envelope(Kind::Eager, carried(shape.incoming(rank)).len, tag);
        if !await_message(tagged, rings, index_of(rank), expected) {
            return all_sent;
        }
    }
    let mut sums = Sums::new(shape, operands, is_short && shape.kind.reduces() && shape.output.len > 0);
    for rank in shape.others() {
        let (index, into) = (index_of(rank), carried(shape.incoming(rank)));
        let take = |payload: Span<'_>| {
            match &mut sums {
                Some(sums) => sums.add(rank, payload),
                None => _ = operands.room(into).fill(payload),
            }
            tagged.book_reserved(index, tag, into.len)
        };
        // Only a peer that breaks the protocol gets this far and fails, which the run will find too.
        if !rings.take(index, take) {
            return all_sent;
        }
    }
    sums.into_iter().for_each(Sums::finish);
    (!is_short).then_some(HeadStart::Agreed)
}

/// True once the ring's first frame has this header. A grant of each kind of credit may come before it.
#[inline(always)]
fn await_message(tagged: &mut Tagged, rings: &mut impl Rings, index: u32, expected: Header) -> bool {
    for _ in 0..3 {
        match rings.await_header(index) {
            Some(header) if header.with_mark(0).0 == expected.0 => return true,
            Some(header) if tagged.take_grant(index, header) => rings.take(index, |_| true),
            _ => break,
        };
    }
    false
}

/// Combines the ranks' shares in their order, as a run does, so that both give the same bits.
struct Sums<'a> {
    shape: &'a Shape,
    operands: &'a Operands,
    reducer: Reducer,
    own: Extent,
    /// Where the partial result is. Ranks 0 and 1 start with their own share, as the first two may change places.
    so_far: Extent,
}

impl<'a> Sums<'a> {
    #[inline(always)]
    fn new(shape: &'a Shape, operands: &'a Operands, is_needed: bool) -> Option<Self> {
        let own = shape.outgoing(shape.rank).filter(|_| is_needed)?;
        Some(Self { shape, operands, reducer: shape.reducer(), own, so_far: own })
    }

    #[inline(always)]
    fn add(&mut self, rank: u32, share: Span<'_>) {
        if rank == 0 && self.shape.rank > 1 {
            self.so_far = Extent::whole(Area::Scratch, self.own.len);
            self.operands.room(self.so_far).fill(share);
        } else {
            self.combine(rank.max(1), share);
        }
        if rank > 0 && rank + 1 == self.shape.rank {
            self.combine(rank + 1, self.operands.span(self.own));
        }
    }

    #[inline(always)]
    fn combine(&mut self, place: u32, share: Span<'_>) {
        let is_last = place + 1 == self.shape.size;
        let to = if is_last { self.shape.output } else { Extent::whole(Area::Scratch, self.own.len) };
        self.reducer.combine(self.operands.room(to), self.operands.span(self.so_far), share);
        self.so_far = to;
    }

    #[inline(always)]
    fn finish(self) {
        if self.shape.is_average() {
            Reducer::divide(self.shape.element, self.operands.room(self.shape.output), self.shape.size);
        }
    }
}
