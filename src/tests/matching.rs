//! The matcher's two queues, against lists that are searched from the front, and the growth of their work.

use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use crate::{
    Filter, Tag,
    proto::matching::{Key, MOST_INDEXES, Posted, STEPS, UnexpectedQueue, Want},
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

/// There are more masks than indexes.
fn wish() -> impl Strategy<Value = Wish> {
    let bits_masks = select(&[u64::MAX, u64::MAX, u64::MAX, 1, 2, 1 << 63, 0][..]);
    let masks = (bits_masks, select(&[u32::MAX, u32::MAX, u32::MAX, 1 << 31, 0][..]));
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
    fn a_receive_gets_the_oldest_message_that_it_accepts(
        steps in vec((0..12, wish(), envelope(), 0..4_usize), ..300),
    ) {
        let (mut unexpected, mut naive) = (UnexpectedQueue::default(), Vec::<(Envelope, u32)>::new());
        // Names recur, as they may from a faulty peer.
        let name_of = |slot: u32| (slot % 5 != 4).then_some(u64::from(slot % 5));
        for (action, wish, (sender, tag), number) in steps {
            let want = Want::new(wish.0, wish.1);
            if number == 0 {
                unexpected.shrink();
            }
            let (found, place) = match action {
                0..5 => {
                    let slot = free_slot(&naive);
                    unexpected.push(Key::new(sender, tag), slot);
                    naive.push(((sender, tag), slot));
                    (None, None)
                }
                5 => {
                    let is_it = |&((other, _), slot): &_| (other, name_of(slot)) == (sender, Some(number as u64));
                    (unexpected.find_named(sender, number as u64, name_of), naive.iter().position(is_it))
                }
                6 => {
                    let mut senders = std::collections::HashSet::new();
                    let accepted = naive.iter().filter(|&&(envelope, _)| accepts(wish, envelope)).enumerate();
                    let expected = accepted.filter(|&(place, &((sender, _), _))| {
                        (senders.insert(sender) && wish.0.is_none()) || place < number
                    });
                    unexpected.index_for_candidates(&want);
                    let found = Vec::from_iter(unexpected.candidates(&want, number));
                    prop_assert_eq!(found, Vec::from_iter(expected.map(|(_, &(_, slot))| slot)));
                    (None, None)
                }
                _ => (unexpected.find(&want), naive.iter().position(|&(envelope, _)| accepts(wish, envelope))),
            };
            prop_assert_eq!(found, place.map(|place| naive[place].1));
            let is_probe = action == 7;
            if let Some(place) = place.filter(|_| !is_probe) {
                unexpected.remove(naive.remove(place).1);
            }
            prop_assert_eq!(unexpected.is_empty(), naive.is_empty());
        }
    }
}

fn steps_of(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}

/// Ten times the work may take a little more than ten times the steps.
#[track_caller]
fn assert_linear(work: impl Fn(u32)) {
    let [few, many] = [400, 4000].map(|count| steps_of(|| work(count)));
    assert!(few > 0 && many <= 11 * few, "the steps grow from {few} to {many}");
}

fn key(source: u32, number: u32) -> Key {
    Key::new(source, Tag::new(number.into()).in_space(5))
}

/// Accepts only that number, by one of `masks` different masks.
fn masked_want(source: u32, number: u32, masks: u32) -> Want {
    let mask = u64::from(number % masks) << 32 | u64::from(u32::MAX);
    Want::new(Some(source), Filter::masked(Tag::new(number.into()).in_space(5), mask))
}

fn holding(keys: impl Iterator<Item = Key>) -> UnexpectedQueue {
    let mut unexpected = UnexpectedQueue::default();
    keys.zip(0..).for_each(|(key, slot)| unexpected.push(key, slot));
    unexpected
}

fn take(unexpected: &mut UnexpectedQueue, want: Want) -> Option<u32> {
    unexpected.find(&want).inspect(|&slot| unexpected.remove(slot))
}

#[test]
fn traffic_in_order_touches_no_index() {
    let steps = steps_of(|| {
        let (mut posted, mut unexpected) = (Posted::default(), holding((0..100).map(|number| key(1, number))));
        (0..100).for_each(|number| posted.push(masked_want(1, number, 7), number));
        for number in 0..100 {
            assert_eq!(posted.take(key(1, number)), Some(number));
            assert_eq!(take(&mut unexpected, masked_want(1, number, 7)), Some(number));
        }
    });
    assert_eq!(steps, 0);
}

#[test]
fn masked_receives_match_in_any_order_at_a_constant_cost() {
    for masks in [1, 40] {
        assert_linear(|count| {
            let mut posted = Posted::default();
            (0..count).for_each(|number| posted.push(masked_want(1, number, masks), number));
            (0..count).rev().for_each(|number| assert_eq!(posted.take(key(1, number)), Some(number)));
        });
    }
}

#[test]
fn receives_with_a_mask_each_cost_nothing_to_older_ones() {
    assert_linear(|count| {
        let mut posted = Posted::default();
        (0..count).for_each(|number| posted.push(masked_want(1, number, count), number));
        assert_eq!(posted.take(key(2, 0)), None);
        (0..count).for_each(|number| assert_eq!(posted.take(key(1, number)), Some(number)));
    });
}

#[test]
fn masks_that_were_once_in_use_cost_nothing() {
    assert_linear(|count| {
        let (mut posted, mut unexpected) = (Posted::default(), holding((0..count).map(|number| key(1, number))));
        (0..count).for_each(|number| posted.push(masked_want(1, number, count), number));
        (1..count).for_each(|number| posted.remove(number));
        (0..count).for_each(|_| assert_eq!(posted.take(key(2, 0)), None));
        // These fill the table of indexes, so the mask that follows must win a place.
        for number in 1..=MOST_INDEXES as u32 {
            assert_eq!(unexpected.find(&masked_want(1, number, count)), Some(number));
        }
        (0..count).rev().for_each(|number| assert_eq!(take(&mut unexpected, masked_want(1, number, 1)), Some(number)));
    });
}

#[test]
fn masked_searches_find_messages_in_any_order_at_a_constant_cost() {
    for masks in [1, MOST_INDEXES as u32] {
        assert_linear(|count| {
            let mut unexpected = holding((0..count).map(|number| key(1, number)));
            for number in (0..count).rev() {
                assert_eq!(take(&mut unexpected, masked_want(1, number, masks)), Some(number));
            }
        });
    }
}

#[test]
fn more_masks_than_indexes_cost_no_more_than_a_plain_search() {
    let count = 1000;
    let mut unexpected = holding((0..count).map(|number| key(1, number)));
    let steps = steps_of(|| {
        for number in (0..count).rev() {
            assert_eq!(take(&mut unexpected, masked_want(1, number, 2 * MOST_INDEXES as u32)), Some(number));
        }
    });
    assert!(steps <= (count * count / 2) as usize, "{steps} steps");
}

#[test]
fn one_senders_messages_are_found_among_anothers_at_a_constant_cost() {
    assert_linear(|count| {
        let mut unexpected = holding((0..count).map(|number| key(number % 2, number)));
        let from_second = Want::new(Some(1), Filter::ANY);
        assert!(std::iter::from_fn(|| take(&mut unexpected, from_second)).eq((1..count).step_by(2)));
        for number in 0..count {
            unexpected.push(key(1, number), 1);
            assert_eq!(take(&mut unexpected, from_second), Some(1));
        }
    });
}

#[test]
fn messages_with_one_tag_are_withdrawn_at_a_constant_cost() {
    assert_linear(|count| {
        let mut unexpected = holding((0..count).map(|_| key(1, 0)));
        for number in (0..count).rev() {
            assert_eq!(unexpected.find_named(1, number.into(), |slot| Some(slot.into())), Some(number));
            unexpected.remove(number);
        }
    });
}

#[test]
fn a_slow_senders_messages_are_passed_over_at_a_constant_cost() {
    assert_linear(|count| {
        let mut unexpected = holding((0..2 * count).map(|number| key(number / count, number)));
        let want = Want::new(None, Filter::space(5));
        for number in count..2 * count {
            unexpected.index_for_candidates(&want);
            assert!(unexpected.candidates(&want, 2).eq([0, 1, number]));
            unexpected.remove(number);
        }
    });
}

#[test]
fn one_sources_receives_are_found_among_others_at_a_constant_cost() {
    assert_linear(|count| {
        let mut posted = Posted::default();
        posted.push(Want::new(None, Filter::space(6)), 2 * count);
        (0..count).for_each(|source| posted.push(masked_want(source, 0, 1), source));
        for source in 0..count {
            posted.push(masked_want(source, 1, 2), count + source);
            assert_eq!(posted.naming(source), [source, count + source]);
            assert_eq!(posted.take(key(source, 0)), Some(source));
            posted.shrink();
            assert_eq!(posted.naming(source), [count + source]);
        }
    });
}
