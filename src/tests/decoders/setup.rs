//! The messages of a control connection.

use proptest::{collection::vec, prelude::*, sample::Index, sample::select};

use super::{address::address, any_text, is_harmless, plain_text};
use crate::{
    Refusal, RouteKind,
    address::Identity,
    peer::Profile,
    wire::setup::{Intro, PREFIX_LEN, SegmentOffer, Setup, Ticket, Verdict, body_len},
};

fn refusal() -> impl Strategy<Value = Refusal> {
    (select(&RouteKind::BY_PREFERENCE[..]), any::<bool>(), plain_text())
        .prop_map(|(kind, surprising, reason)| Refusal::new(kind, reason, surprising))
}

fn setup() -> impl Strategy<Value = Setup> {
    let identity = || any::<[u8; 16]>().prop_map(Identity);
    let bytes = || vec(any::<u8>(), ..100);
    let unknown = (6..=u8::MAX).prop_map(Ticket::Unknown);
    let plain = prop::sample::select(&[Ticket::Key, Ticket::SameUser, Ticket::Encryption, Ticket::Certificate][..]);
    let ticket = prop_oneof![identity().prop_map(Ticket::Secret), plain, unknown];
    let verdict = select(&[Verdict::Refused, Verdict::TryAgain, Verdict::NotHere, Verdict::Exhausted][..]);
    prop_oneof![
        (any::<(u8, u8, [u8; 16])>(), identity(), ticket).prop_map(|((oldest, newest, nonce), identity, ticket)| {
            Setup::Hello { oldest, newest, identity, nonce, ticket }
        }),
        (any::<(u8, [u8; 16])>(), identity()).prop_map(|((version, nonce), identity)| Setup::Challenge {
            version,
            identity,
            nonce
        }),
        (any::<[u8; 32]>(), bytes()).prop_map(|(mac, intro)| Setup::Proof { mac, intro }),
        (verdict, plain_text()).prop_map(|(verdict, reason)| Setup::Reject { verdict, reason }),
        (select(&RouteKind::BY_PREFERENCE[..]), bytes()).prop_map(|(kind, details)| Setup::Offer { kind, details }),
        refusal().prop_map(Setup::Refuse),
        Just(Setup::Accept),
        address().prop_map(Setup::Redirect),
        (any::<[u8; 16]>(), any::<[u8; 16]>(), any::<u64>()).prop_map(|(identity, token, key)| Setup::Fetch {
            identity: Identity(identity),
            token,
            key
        }),
        (any::<[u8; 16]>(), bytes()).prop_map(|(token, description)| Setup::Region { token, description }),
    ]
}

fn intro() -> impl Strategy<Value = Intro> {
    let texts = [plain_text(), plain_text(), plain_text()];
    (texts, any::<(u32, u8, [bool; 4], [u64; 2], [(u64, u64); 2])>(), vec(refusal(), ..4)).prop_map(
        |(
            [host, name, boot_id],
            (
                pid,
                transports,
                [wants_checksum, has_barrier, has_reserved_credit, is_extended],
                credit,
                [cookie, memory],
            ),
            refusals,
        )| Intro {
            profile: Profile { host, pid, name },
            boot_id,
            transports,
            wants_checksum,
            has_barrier,
            has_reserved_credit,
            is_extended,
            credit_bytes: credit[0],
            credit_envelopes: credit[1],
            cookie,
            refusals,
            memory,
            ..Intro::default()
        },
    )
}

fn segment_offer() -> impl Strategy<Value = SegmentOffer> {
    (any::<([u64; 3], u128)>(), plain_text(), plain_text()).prop_map(
        |(([len, device, owner], nonce), directory, name)| SegmentOffer { len, nonce, directory, name, device, owner },
    )
}

/// The message with another body, and a prefix that agrees with it.
fn with_body(message: &[u8], body: &[u8]) -> Vec<u8> {
    [&message[..PREFIX_LEN - 2], &(body.len() as u16).to_le_bytes(), body].concat()
}

fn mangled(mut bytes: Vec<u8>, changes: &[(Index, u8)]) -> Vec<u8> {
    changes.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
    bytes
}

fn texts_of(intro: &Intro) -> impl Iterator<Item = &String> {
    let reasons = intro.refusals.iter().map(|refusal| &refusal.reason);
    [&intro.profile.host, &intro.profile.name, &intro.boot_id].into_iter().chain(reasons)
}

proptest! {
    #![proptest_config(super::cases(500))]

    #[test]
    fn a_message_reads_back_with_or_without_later_fields(setup in setup(), later in vec(any::<u8>(), ..3)) {
        let message = setup.encode();
        prop_assert_eq!(body_len(message.first_chunk().unwrap()), Some(message.len() - PREFIX_LEN));
        let longer = with_body(&message, &[&message[PREFIX_LEN..], &later].concat());
        prop_assert_eq!(Setup::decode(&longer), Some(setup));
    }

    #[test]
    fn a_message_that_is_cut_short_or_runs_on_is_refused(setup in setup(), len: Index) {
        let message = setup.encode();
        let cut = &message[..len.index(message.len())];
        prop_assert_eq!(Setup::decode(cut), None);
        prop_assert_eq!(Setup::decode(&[&message[..], &[0]].concat()), None);
        if let Some(body) = cut.get(PREFIX_LEN..) {
            prop_assert_eq!(Setup::decode(&with_body(&message, body)), None);
        }
    }

    #[test]
    fn a_mangled_message_is_refused_or_harmless(setup in setup(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        let bytes = mangled(setup.encode(), &changes);
        if let Some(setup) = Setup::decode(&bytes) {
            prop_assert!(bytes.starts_with(b"NWIR"));
            if let Setup::Reject { reason, .. } | Setup::Refuse(Refusal { reason, .. }) = &setup {
                prop_assert!(is_harmless(reason));
            }
            prop_assert_eq!(Setup::decode(&setup.encode()), Some(setup));
        }
    }

    #[test]
    fn details_read_back_only_when_whole(intro in intro(), offer in segment_offer(), len: Index, later: u8) {
        let bytes = intro.encode();
        prop_assert_eq!(Intro::decode(&bytes[..len.index(bytes.len())]), None);
        prop_assert_eq!(Intro::decode(&[&bytes[..], &[later]].concat()), Some(intro));
        let bytes = offer.encode();
        prop_assert_eq!(SegmentOffer::decode(&bytes[..len.index(bytes.len())]), None);
        prop_assert_eq!(SegmentOffer::decode(&[&bytes[..], &[later]].concat()), Some(offer));
    }

    #[test]
    fn a_mangled_intro_is_refused_or_harmless(intro in intro(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        let intro = Intro::decode(&mangled(intro.encode(), &changes));
        prop_assert!(intro.iter().flat_map(texts_of).all(|text| is_harmless(text)));
    }

    #[test]
    fn a_mangled_offer_is_refused_or_harmless(offer in segment_offer(), changes in vec(any::<(Index, u8)>(), 1..4)) {
        if let Some(offer) = SegmentOffer::decode(&mangled(offer.encode(), &changes)) {
            prop_assert!(is_harmless(&offer.directory) && is_harmless(&offer.name));
        }
    }
}

proptest! {
    #![proptest_config(super::cases(20))]

    #[test]
    fn an_intro_fits_its_message_however_long_and_odd_its_texts(text in any_text(8), times in ..20_000usize) {
        let text = text.repeat(times);
        let refusals = RouteKind::BY_PREFERENCE.map(|kind| Refusal::new(kind, text.clone(), true)).into();
        let profile = Profile { host: text.clone(), pid: 1, name: text.clone() };
        let intro = Intro { profile, boot_id: text, refusals, ..Intro::default() }.encode();
        let proof = Setup::Proof { mac: [0; 32], intro: intro.clone() };
        prop_assert_eq!(Setup::decode(&proof.encode()), Some(proof));
        prop_assert!(texts_of(&Intro::decode(&intro).unwrap()).all(|text| is_harmless(text)));
    }
}
