//! The signatures and notices of collectives.

use proptest::{collection::vec, prelude::*, sample::Index};

use super::is_harmless;
use crate::{
    Tag,
    wire::{
        WHOLE_FRAME,
        collective::{Cause, FEW_LISTED, LOSSES, MOST_LISTED, News, Notice, Signature},
    },
};

fn notice() -> impl Strategy<Value = Notice> {
    let fields = any::<([u64; 3], [u32; 4], [u16; 2], bool, Index, Index)>();
    (fields, vec(any::<u32>(), ..=MOST_LISTED)).prop_map(|(fields, awaited)| {
        let ([group, one, two], [number, sender, rank, other], forms, had_entered, how, kind) = fields;
        let calls = [(rank, Signature { form: forms[0], word: one }), (other, Signature { form: forms[1], word: two })];
        let count = awaited.len() as u32 + u32::from(forms[0] % 2);
        let all = [
            News::RollCall,
            News::Present,
            News::Heard,
            News::Failed(Cause::Lost { rank, how: how.get(&LOSSES).0 }),
            News::Failed(Cause::Mismatch(calls)),
            News::Failed(Cause::Length { from: rank, to: other, sent: one, expected: two }),
            News::Failed(Cause::GaveUp { rank }),
            News::Failed(Cause::Late { rank, had_entered, count, awaited }),
        ];
        Notice { group, number, sender, news: kind.get(&all).clone() }
    })
}

proptest! {
    #![proptest_config(super::cases(500))]

    #[test]
    fn any_signature_reads_back_and_can_be_shown(form: u16, word: u64, group: u64) {
        let (signature, tag) = (Signature { form, word }, Signature { form, word }.to_tag(group));
        prop_assert_eq!((Signature::of_tag(tag), tag.bits), (signature, group));
        prop_assert!(tag.is_for_collectives() && !tag.is_request());
        prop_assert!(is_harmless(&signature.to_string()));
    }

    #[test]
    fn a_notice_reads_back_from_one_frame_and_can_do_without_credit(notice in notice()) {
        let (tag, payload) = notice.encode(MOST_LISTED);
        prop_assert!(tag.is_for_collectives() && tag.is_request());
        prop_assert!(payload.len() <= WHOLE_FRAME && notice.encode(FEW_LISTED).1.len() <= 32);
        prop_assert_eq!(Notice::decode(tag, &payload), Some(notice));
    }

    #[test]
    fn any_bytes_with_the_verb_of_a_failure_are_a_failure(
        verb in prop_oneof![64..72u8, any::<u8>()],
        data: u64,
        payload in prop_oneof![vec(any::<u8>(), ..40), vec(any::<u8>(), ..2 * WHOLE_FRAME)],
    ) {
        let tag = Tag { bits: 1, data, space: 0xd000_0000 | u32::from(verb), flags: Tag::RESERVED | Tag::HAS_DATA };
        let notice = Notice::decode(tag, &payload);
        prop_assert_eq!(notice.is_some(), (64..=96).contains(&verb));
        if let Some(notice) = notice {
            prop_assert_eq!(matches!(notice.news, News::Failed(_)), (66..96).contains(&verb));
            // It is passed on as it was understood.
            let (tag, payload) = notice.encode(usize::MAX);
            prop_assert!(tag.data == data && payload.len() <= WHOLE_FRAME);
            prop_assert_eq!(Notice::decode(tag, &payload), Some(notice));
        }
    }
}
