//! The part of the [frames](super::frames) target in which the endpoint has a group with the bad peer.

use super::{
    assert_printable,
    frames::{BAD, GOOD, SlowLink},
    input::{Input, pattern},
};
use crate::{
    ElementKind, Reduction, Route, RouteKind, Tag,
    buffer::{Buffer, Operands},
    proto::{
        OpId, Owner, Tagged,
        collective::{Arguments, Collectives, Context, HeadStart, Host, Members, Shape},
    },
    wire::{
        self, Header,
        collective::{Kind, Signature},
    },
};

impl Host for SlowLink {
    type Link = Self;

    fn link(&mut self, index: u32) -> &mut Self {
        assert_eq!(index, BAD);
        self
    }

    fn has_rings(&self, _: u32) -> bool {
        false
    }

    fn dial(&mut self, _: u32) {
        unreachable!("the peer has connected");
    }
}

pub(super) struct Pair {
    collectives: Collectives,
    members: Members,
    /// The latest collective's.
    signature: Signature,
    started: Vec<OpId>,
}

impl Pair {
    pub fn new(tagged: &mut Tagged) -> Self {
        let route = Route::new(RouteKind::Tcp, String::new(), Vec::new());
        tagged.peer(BAD).0.route.get_or_init(|| route);
        let (mut collectives, peers) = (Collectives::default(), [BAD, GOOD].map(|index| tagged.peer(index).clone()));
        let members =
            collectives.make_group(&mut Context::new(tagged, &mut SlowLink::default()), (peers.into(), 1), None, 0);
        Self { collectives, members: members.unwrap(), signature: Signature { form: 0, word: 0 }, started: Vec::new() }
    }

    /// Starts a collective, or cancels one, or lets its deadline pass.
    pub fn act(&mut self, tagged: &mut Tagged, link: &mut SlowLink, input: &mut Input<'_>) {
        let cx = &mut Context::new(tagged, link);
        match (input.below(8), input.pick(&self.started)) {
            (0, Some(id)) => self.collectives.cancel(cx, id),
            (1, Some(id)) => drop(self.collectives.deadline_passed(cx, id)),
            _ => {
                let kinds = [Kind::Broadcast, Kind::Reduce, Kind::Allreduce, Kind::Allgather, Kind::Alltoall];
                let (kind, element, reduction) = (kinds[input.below(kinds.len())], ElementKind::U16, Reduction::Sum);
                let root = if kind.has_root() { input.below(2) } else { 0 };
                let arguments = Arguments { kind, element, reduction, root, counts: None, input_counts: None };
                let mut buffer = Buffer::from(pattern(0, input.size() / 4 * 4).to_vec());
                let shape = Shape::new(arguments, (1, 2), buffer.len(), None).unwrap();
                let data = std::ptr::slice_from_raw_parts_mut(buffer.room_at(0, usize::MAX).as_ptr(), buffer.len());
                // SAFETY: the operation keeps the buffer, whose vector does not move, until it has ended.
                let operands = unsafe { Operands::new(data, &[], None) };
                self.signature = shape.signature;
                let task = (shape, operands, HeadStart::NONE);
                self.started.push(self.collectives.begin(cx, &self.members, task, (buffer, Owner::KEEP)));
            }
        }
    }

    /// A message of a collective or a notice, which is often right in all but one thing.
    pub fn any_frame(&self, input: &mut Input<'_>) -> (Header, Vec<u8>) {
        let tag = self.signature.to_tag(if input.byte() < 250 { self.members.id } else { input.number() });
        let (tag, payload) = match input.below(8) {
            0 => (Tag { space: tag.space ^ input.size() as u32, data: tag.data ^ input.number(), ..tag }, Vec::new()),
            1 | 2 => {
                let space = Tag::REQUEST_SPACES | tag.space & !0xffff | u32::from(input.byte() ^ 64);
                let fields = Vec::from_iter((0..input.below(10)).flat_map(|_| (input.number() as u32).to_le_bytes()));
                (Tag { space, data: input.number(), ..tag }, fields)
            }
            _ => (tag, pattern(0, input.size()).to_vec()),
        };
        (Header::envelope(wire::Kind::Eager, payload.len(), tag), payload)
    }

    pub fn serve(&mut self, tagged: &mut Tagged, link: &mut SlowLink) {
        self.collectives.serve(&mut Context::new(tagged, link));
    }

    pub fn review(&mut self, tagged: &mut Tagged, link: &mut SlowLink, index: u32) {
        self.collectives.review_peer(&mut Context::new(tagged, link), index);
    }

    /// Both peers have ended.
    pub fn finish(&mut self, tagged: &mut Tagged) {
        for &id in &self.started {
            tagged
                .ops
                .collect_result(id)
                .expect("a collective never ended")
                .err()
                .into_iter()
                .for_each(assert_printable);
        }
    }
}

#[cfg(test)]
mod tests {
    /// A short run with no fuzzer, so that the target cannot go stale. It asserts by itself.
    #[test]
    fn the_frames_target_holds_for_random_bytes() {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(0), [0; 600]);
        for _ in 0..std::env::var("PROPTEST_CASES").map_or(2000, |cases| cases.parse().unwrap()) {
            rng.fill(&mut bytes);
            super::super::frames(&bytes);
        }
    }
}
