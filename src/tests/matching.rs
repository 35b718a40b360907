//! The matcher's two queues, against lists that are searched from the front.

use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use crate::{
    Filter, Tag,
    proto::matching::{Key, Posted, UnexpectedQueue, Want},
};

type Envelope = (u32, Tag);
type Wish = (Option<u32>, Filter);

fn accepts((source, filter): Wish, (sender, tag): Envelope) -> bool {
    source.is_none_or(|source| source == sender)
        && filter.tag.bits & filter.bits_mask == tag.bits & filter.bits_mask
        && filter.tag.space & filter.space_mask == tag.space & filter.space_mask
        && filter.tag.flags & Tag::RESERVED == tag.flags & Tag::RESERVED
}

/// Few enough values to collide often, with those at the edges of their fields.
fn envelope() -> impl Strategy<Value = Envelope> {
    let flags = select(&[0, 0, 0, Tag::HAS_DATA, Tag::HAS_DATA, Tag::RESERVED][..]);
    let tag = (select(&[0, 1, u64::MAX][..]), select(&[0, 0, 0, u32::MAX][..]), flags, any::<u64>());
    (select(&[0, 1, (1 << 30) - 2][..]), tag.prop_map(|(bits, space, flags, data)| Tag { bits, data, space, flags }))
}

fn wish() -> impl Strategy<Value = Wish> {
    let masks =
        (select(&[u64::MAX, u64::MAX, u64::MAX, 1, 0][..]), select(&[u32::MAX, u32::MAX, u32::MAX, 1 << 31, 0][..]));
    (envelope(), any::<bool>(), masks).prop_map(|((source, tag), directed, (bits_mask, space_mask))| {
        (directed.then_some(source), Filter { tag, bits_mask, space_mask })
    })
}

/// The lowest that is not in use, so that slots are reused as they are in an endpoint.
fn free_slot<T>(list: &[(T, u32)]) -> u32 {
    (0..).find(|&slot| list.iter().all(|&(_, used)| used != slot)).unwrap()
}

proptest! {
    #![proptest_config(super::decoders::cases(100))]

    #[test]
    fn a_message_gets_the_oldest_receive_that_accepts_it(
        steps in vec((0..10, wish(), envelope(), any::<Index>()), ..150),
    ) {
        let (mut posted, mut naive) = (Posted::default(), Vec::<(Wish, u32)>::new());
        for (action, wish, envelope, index) in steps {
            match action {
                0..5 => {
                    let slot = free_slot(&naive);
                    posted.push(Want::new(wish.0, wish.1), slot);
                    naive.push((wish, slot));
                }
                5 if !naive.is_empty() => posted.remove(naive.remove(index.index(naive.len())).1),
                _ => {
                    let place = naive.iter().position(|&(wish, _)| accepts(wish, envelope));
                    let expected = place.map(|place| naive.remove(place).1);
                    prop_assert_eq!(posted.take(Key::new(envelope.0, envelope.1)), expected);
                }
            }
            prop_assert_eq!(posted.is_empty(), naive.is_empty());
        }
    }

    #[test]
    fn a_receive_gets_the_oldest_message_that_it_accepts(steps in vec((0..10, wish(), envelope()), ..150)) {
        let (mut unexpected, mut naive) = (UnexpectedQueue::default(), Vec::<(Envelope, u32)>::new());
        for (action, wish, (sender, tag)) in steps {
            let (found, place) = match action {
                0..5 => {
                    let slot = free_slot(&naive);
                    unexpected.push(Key::new(sender, tag), slot);
                    naive.push(((sender, tag), slot));
                    (None, None)
                }
                5 => {
                    let is_it = |&(other, slot): &_| accepts((Some(sender), tag.into()), other) && slot % 2 == 0;
                    (unexpected.find_where(Key::new(sender, tag), |slot| slot % 2 == 0), naive.iter().position(is_it))
                }
                _ => {
                    let place = naive.iter().position(|&(envelope, _)| accepts(wish, envelope));
                    (unexpected.find(&Want::new(wish.0, wish.1)), place)
                }
            };
            prop_assert_eq!(found, place.map(|place| naive[place].1));
            let is_probe = action == 6;
            if let Some(place) = place.filter(|_| !is_probe) {
                unexpected.remove(naive.remove(place).1);
            }
            prop_assert_eq!(unexpected.is_empty(), naive.is_empty());
        }
    }
}
